"""`--from`: starting a new run at another run's checkpoint."""

import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict

import torch
from torch import Tensor, nn

from trainloom.engine.learner import Learner
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs import checkpoint
from trainloom.engine.runs.checkpoint import Checkpoint
from trainloom.engine.runs.metrics_log import rewind
from trainloom.engine.runs.run import Run
from trainloom.engine.runs.saved_model import finished_record
from trainloom.engine.runs.state import model_entries
from trainloom.errors import TrainloomError
from trainloom.storage import files, tensors

Tensors = dict[str, Tensor]


class _Parent(TypedDict):
    step: int


def open_parent(path: Path, reporter: Reporter) -> tuple[Run, Checkpoint]:
    """A run folder stands for its newest valid checkpoint."""
    run = Run.to_fork(path)
    if run.folder != path:
        return run, Checkpoint.open(path)
    if newest := checkpoint.newest_valid(run.checkpoints, reporter):
        if (kept := finished_record(run, newest.state["step"]).get("kept_step")) is not None:
            reporter.warn(
                f"The fork goes on from the last step, and the model of {path} is that of step "
                f"{kept:,}. For that, give --from {files.at_step(run.checkpoints, kept)} "
                f"--schedule.start {kept}."
            )
        return run, newest
    raise TrainloomError(f"--from {path} has no checkpoint. Use --init to start from its model.")


def with_new_rows(stored: Tensors, learner: Learner, build: Callable[[], nn.Module]) -> Tensors:
    """Where a fork has more letters, speakers or labels: their fresh rows, with zero moments.

    Empty if no tensor grows.
    """
    names = {
        name
        for name, entry in model_entries(learner).items()
        if (old := stored.get(f"model/{name}")) is not None
        and old.shape[1:] == entry.shape[1:]
        and old.shape[:1] < entry.shape[:1]
    }
    if not names:
        return {}
    fresh, grown = build().state_dict(), dict(stored)
    for key, tensor in stored.items():
        kind, name, *_ = key.split("/")
        if name in names and tensor.ndim:
            rows = fresh[name][len(tensor) :].to(tensor.dtype)
            grown[key] = torch.cat(
                [tensor, torch.zeros_like(rows) if kind == "optimizer" else rows]
            )
    return grown


def copy_history(parent: Checkpoint, grown: Tensors, state: dict[str, Any], run: Run) -> None:
    """Give the fork a checkpoint and metrics of its own, so that it outlives its parent."""
    source, step = Run.to_fork(parent.folder), state["step"]
    with files.atomically(files.at_step(run.checkpoints, step)) as draft:
        draft.mkdir()
        parts = parent.parts
        if grown:
            tensors.save(grown, path := draft / "tensors-00000.safetensors")
            parts = {path.name: checkpoint.checksum(path)}
        for name in () if grown else parts:
            shutil.copyfile(parent.folder / name, draft / name)
        checkpoint.seal(draft, state, parts)
    if source.metrics.exists():
        with files.atomically(run.metrics) as draft:
            rewind(shutil.copyfile(source.metrics, draft), step)
    was_finished = step == (source.stored_settings() or {})["steps"]
    record = {"run": str(source.folder.resolve()), "step": step, "finished": was_finished}
    files.write_record(run.parent, record)


def given_step(run: Run) -> int | None:
    """The step at which a fork was given a model to improve on, rather than a run to branch off."""
    with contextlib.suppress(TrainloomError):
        record = files.read_record(run.parent, _Parent)
        start = (run.stored_settings() or {}).get("schedule", {}).get("start")
        if record.get("finished") or start == record["step"]:
            return int(record["step"])
    return None
