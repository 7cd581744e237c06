"""Reading the outcomes of updates back from the device, and keeping `metrics.jsonl`."""

import json
import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from trainloom.engine.learner import UpdateResult
from trainloom.engine.loader import BatchLoader
from trainloom.engine.optim.schedules import lr_factor
from trainloom.engine.reporter import Reporter, Scores
from trainloom.errors import TrainloomError, abridge
from trainloom.storage import files


@dataclass
class RunningTotals:
    """The updates since the last line. Checkpoints hold it, so a resumed run writes the same."""

    sums: dict[str, float] = field(default_factory=dict)
    applied: int = 0
    skipped: int = 0
    skipped_in_a_row: int = 0


@dataclass
class _Pace:
    start: float = field(default_factory=time.perf_counter)
    steps: int = 0
    examples: int = 0
    length: float = 0.0
    data_seconds: float = 0.0


class MetricsLog:
    def __init__(
        self, path: Path, steps: BatchLoader, tally: RunningTotals, reporter: Reporter
    ) -> None:
        self.path, self.steps, self.tally, self.reporter = path, steps, tally, reporter
        self.config = steps.recipe.config
        self._pending: list[UpdateResult] = []
        self._pace = _Pace()

    def rewind(self, step: int) -> None:
        """Drop the lines past `step`, which the run is about to write again."""
        if self.steps.rank == 0:
            rewind(self.path, step)

    def add(self, outcome: UpdateResult, data_seconds: float) -> None:
        self._pending.append(outcome)
        batch = self.steps.plan.batch(outcome.step)
        self._pace.steps += 1
        self._pace.examples += len(batch)
        self._pace.length += float(self.steps.split.lengths[batch].sum())
        self._pace.data_seconds += data_seconds

    def settle(self) -> None:
        """Bring the tally up to date. This is the one place where the host waits for the device."""
        pending, self._pending, tally = self._pending, [], self.tally
        rows = torch.stack([outcome.values for outcome in pending]).tolist() if pending else []
        for outcome, (*losses, norm, loss_scale) in zip(pending, rows, strict=True):
            if math.isfinite(sum(losses) + norm):
                named = {f"loss/{name}": v for name, v in zip(outcome.terms, losses, strict=True)}
                for key, value in {"loss": sum(losses), **named, "grad_norm": norm}.items():
                    tally.sums[key] = tally.sums.get(key, 0.0) + value
                tally.applied, tally.skipped_in_a_row = tally.applied + 1, 0
                continue
            tally.skipped += 1
            if not math.isfinite(sum(losses)):
                self._report_skip(outcome.step, "loss")
            elif loss_scale == 1:  # at a higher scale it is fp16 finding its range
                self._report_skip(outcome.step, "gradient")

    def line(self, step: int) -> dict[str, Any]:
        """Means since the last line. Times are seconds for one update."""
        self.settle()
        tally, pace, optim = self.tally, self._pace, self.config.optim
        elapsed, factor = time.perf_counter() - pace.start, lr_factor(self.config, step - 1)
        self.tally = RunningTotals(skipped_in_a_row=tally.skipped_in_a_row)
        return {
            "step": step,
            "epoch": round(step / self.steps.plan.steps_per_epoch, 4),
            "loss": math.nan,
            **{key: total / tally.applied for key, total in tally.sums.items()},
            "lr": optim.lr * factor,
            **{f"lr/{path}": lr * factor for path, lr in optim.lr_by_module.items()},
            "skipped_updates": tally.skipped,
            "throughput": round(pace.length / elapsed, 3),
            "examples_per_second": round(pace.examples / elapsed, 3),
            "data_seconds": round(pace.data_seconds / pace.steps, 6),
            "model_seconds": round((elapsed - pace.data_seconds) / pace.steps, 6),
        }

    def write(self, line: dict[str, Any], scores: Scores | None) -> dict[str, Any]:
        """Returns the whole line."""
        if scores:
            line = line | {f"valid/{name}": value for name, value in scores.metrics.items()}
            line |= {"valid/samples": scores.samples, "valid/outliers": scores.outliers}
            line |= {"valid/remarks": scores.remarks} if scores.remarks else {}
        if self.steps.rank == 0:
            with files.writing(self.path), self.path.open("ab") as file:
                file.write(files.to_json(line).encode(errors="backslashreplace") + b"\n")
        return line

    def restart_clock(self) -> None:
        """What comes between a line and the next update is no part of the throughput."""
        self._pace = _Pace()

    def _report_skip(self, step: int, what: str) -> None:
        names = abridge(map(self.steps.split.name, self.steps.plan.batch(step).tolist()), 64)
        self.reporter.warn(f"Skipped step {step + 1}: its {what} is not finite. Examples: {names}")
        self.tally.skipped_in_a_row += 1
        if self.tally.skipped_in_a_row >= self.config.optim.max_skipped:
            raise TrainloomError(
                f"Stopped at step {step + 1} after {self.tally.skipped_in_a_row} non-finite "
                "updates in a row. The last good checkpoint is kept. Check the examples named "
                "above, or fork it with --from and a lower --optim.lr."
            )


def rewind(path: Path, step: int) -> None:
    """Cut a metrics file after `step`, or at a line that a kill left unfinished."""
    with files.writing(path), path.open("a+b") as file:
        file.seek(0)
        end = 0
        for line in file:
            try:
                if not line.endswith(b"\n") or json.loads(line)["step"] > step:
                    break
            except ValueError:
                break
            end += len(line)
        file.truncate(end)
