"""Diagnoses from a run's curves: overfitting, slow data loading and skipped updates."""

from collections.abc import Iterator, Mapping

import numpy as np

from trainloom.engine.report.history import Curve, History
from trainloom.errors import pluralize

OVERFIT_MARGIN = 0.02  # how much worse than the best score, as a fraction of it
OVERFIT_VALIDATIONS = 3  # in a row
MAX_DATA_WAIT = 0.2  # fraction of the time spent waiting for data


def remarks(history: History, metric: str, higher_is_better: bool, start: int) -> Iterator[str]:
    curves = history.curves
    yield from history.validation.get("valid/remarks", ())
    if step := overfits_after(curves, metric, higher_is_better, start):
        yield (
            f"The model overfits: its validation {metric} was best at about step {step:,}, and "
            "only the training loss has improved since. That checkpoint is kept."
        )
    if {"data_seconds", "model_seconds"} <= curves.keys():
        waiting, working = (
            np.median(curves[f"{phase}_seconds"].means) for phase in ("data", "model")
        )
        if waiting > MAX_DATA_WAIT * (waiting + working):
            yield (
                f"The model waits for data {waiting / (waiting + working):.0%} of the time. Raise "
                "--hardware.workers if there are cores to spare, or put TRAINLOOM_CACHE on a "
                "faster disk."
            )
    if "skipped_updates" in curves and (skipped := int(curves["skipped_updates"].sums.sum())):
        yield (
            f"Skipped {pluralize(skipped, 'update')} for not being finite. A few early ones are "
            "usual in fp16. Otherwise lower --optim.lr, or check the examples that `train` named."
        )


def overfits_after(
    curves: Mapping[str, Curve], metric: str, higher_is_better: bool, start: int
) -> int | None:
    """The step of the best score from `start` on, if the later ones are clearly worse."""
    if not {f"valid/{metric}", "loss"} <= curves.keys():
        return None
    scores, training = curves[f"valid/{metric}"], curves["loss"]
    best = _turning_point(scores, -1 if higher_is_better else 1, start)
    # An error rate on a small set is noisy, so the validation loss has to agree.
    if best is None or (
        "valid/loss" in curves and _turning_point(curves["valid/loss"], 1, start) is None
    ):
        return None
    later = training.means[training.steps >= scores.steps[best]]
    halves = np.array_split(later, 2)
    fell = len(later) > 1 and halves[1].mean() < halves[0].mean()
    return int(scores.steps[best]) if fell else None


def _turning_point(curve: Curve, sign: int, start: int) -> int | None:
    """The index of the minimum, if the last values are all clearly above it."""
    first = min(int(curve.steps.searchsorted(start)), len(curve.steps) - 1)
    values = sign * curve.means[first:]
    best = int(values.argmin())
    above = values[-OVERFIT_VALIDATIONS:] > values[best] + OVERFIT_MARGIN * abs(values[best])
    return first + best if above.all() else None
