"""Reading update results back from the device, and writing `metrics.jsonl`."""

import json
import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from trainloom.engine.learner import UpdateResult
from trainloom.engine.loader import BatchLoader
from trainloom.engine.reporter import Reporter, Scores
from trainloom.errors import TrainloomError, abridge
from trainloom.storage import files


@dataclass
class RunningTotals:
    """Sums since the last line. They are checkpointed, so a resumed run logs the same."""

    sums: dict[str, float] = field(default_factory=dict)
    applied: int = 0
    skipped: int = 0
    skipped_in_a_row: int = 0


@dataclass
class _Timing:
    start: float = field(default_factory=time.perf_counter)
    steps: int = 0
    examples: int = 0
    length: float = 0.0
    data_seconds: float = 0.0


class MetricsLog:
    def __init__(
        self, path: Path, loader: BatchLoader, totals: RunningTotals, reporter: Reporter
    ) -> None:
        self.path, self.loader, self.totals, self.reporter = path, loader, totals, reporter
        self.config = loader.recipe.config
        self._pending: list[UpdateResult] = []
        self._timing = _Timing()

    def rewind(self, step: int) -> None:
        """Drop the lines past `step`, which the run is about to write again."""
        if self.loader.rank == 0:
            rewind(self.path, step)

    def add(self, result: UpdateResult, data_seconds: float) -> None:
        self._pending.append(result)
        batch = self.loader.plan.batch(result.step)
        self._timing.steps += 1
        self._timing.examples += len(batch)
        self._timing.length += float(self.loader.split.lengths[batch].sum())
        self._timing.data_seconds += data_seconds

    def flush(self) -> None:
        """Add pending results to the totals. Only here does the host wait for the device."""
        pending, self._pending = self._pending, []
        totals = self.totals
        rows = torch.stack([result.values for result in pending]).tolist() if pending else []
        for result, (*losses, norm, loss_scale) in zip(pending, rows, strict=True):
            if math.isfinite(sum(losses) + norm):
                named = {f"loss/{name}": v for name, v in zip(result.terms, losses, strict=True)}
                for key, value in {"loss": sum(losses), **named, "grad_norm": norm}.items():
                    totals.sums[key] = totals.sums.get(key, 0.0) + value
                totals.applied += 1
                totals.skipped_in_a_row = 0
                continue
            totals.skipped += 1
            if not math.isfinite(sum(losses)):
                self._report_skip(result.step, "loss")
            elif loss_scale == 1:  # at a higher scale it is a routine fp16 overflow
                self._report_skip(result.step, "gradient")

    def line(self, step: int, lr_factor: float) -> dict[str, Any]:
        """Means since the last line. Times are seconds for one update."""
        self.flush()
        totals, timing, optim = self.totals, self._timing, self.config.optim
        elapsed = time.perf_counter() - timing.start
        self.totals = RunningTotals(skipped_in_a_row=totals.skipped_in_a_row)
        return {
            "step": step,
            "epoch": round(step / self.loader.plan.steps_per_epoch, 4),
            "loss": math.nan,
            **{key: total / totals.applied for key, total in totals.sums.items()},
            "lr": optim.lr * lr_factor,
            **{f"lr/{path}": lr * lr_factor for path, lr in optim.lr_by_module.items()},
            "skipped_updates": totals.skipped,
            "throughput": round(timing.length / elapsed, 3),
            "examples_per_second": round(timing.examples / elapsed, 3),
            "data_seconds": round(timing.data_seconds / timing.steps, 6),
            "model_seconds": round((elapsed - timing.data_seconds) / timing.steps, 6),
        }

    def write(self, line: dict[str, Any], scores: Scores | None) -> dict[str, Any]:
        """Append the line with its validation scores, and return it."""
        if scores:
            line = line | {f"valid/{name}": value for name, value in scores.metrics.items()}
            line |= {"valid/samples": scores.samples, "valid/outliers": scores.outliers}
            line |= {"valid/remarks": scores.remarks} if scores.remarks else {}
            line |= {"valid/baselines": scores.baselines} if scores.baselines else {}
        if self.loader.rank == 0:
            with files.writing(self.path), self.path.open("ab") as file:
                file.write(files.to_json(line).encode(errors="backslashreplace") + b"\n")
        return line

    def replace_scores(self, step: int, scores: Scores) -> None:
        """In a fork's last line, which its parent wrote."""
        if self.loader.rank == 0:
            line = rewind(self.path, step)
            line = {key: x for key, x in line.items() if not key.startswith("valid/")}
            rewind(self.path, step - 1)
            self.write(line if line.get("step") == step else {"step": step}, scores)

    def restart_clock(self) -> None:
        """Exclude the time since the last line, such as validation, from the throughput."""
        self._timing = _Timing()

    def _report_skip(self, step: int, quantity: str) -> None:
        names = abridge(map(self.loader.split.name, self.loader.plan.batch(step).tolist()), 64)
        self.reporter.warn(
            f"Skipped step {step + 1}: its {quantity} is not finite. Examples: {names}"
        )
        self.totals.skipped_in_a_row += 1
        if self.totals.skipped_in_a_row >= self.config.optim.max_skipped:
            raise TrainloomError(
                f"Stopped at step {step + 1} after {self.totals.skipped_in_a_row} non-finite "
                "updates in a row. The last good checkpoint is kept. Check the examples named "
                "above, or fork it with --from and a lower --optim.lr."
            )


def rewind(path: Path, step: int) -> dict[str, Any]:
    """Cut a metrics file after `step`, or at a line left unfinished. Returns its last line."""
    with files.writing(path), path.open("a+b") as file:
        file.seek(0)
        end, last = 0, b"{}"
        for line in file:
            try:
                if not line.endswith(b"\n") or json.loads(line)["step"] > step:
                    break
            except (ValueError, KeyError, TypeError, RecursionError):
                break
            end, last = end + len(line), line
        file.truncate(end)
    return dict(json.loads(last))
