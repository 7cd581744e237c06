"""`--from`: starting a new run at another run's checkpoint."""

import shutil
from pathlib import Path
from typing import Any

from trainloom.engine.reporter import Reporter
from trainloom.engine.runs import checkpoint
from trainloom.engine.runs.checkpoint import Checkpoint
from trainloom.engine.runs.metrics_log import rewind
from trainloom.engine.runs.run import Run
from trainloom.errors import TrainloomError
from trainloom.storage import files


def open_parent(path: Path, reporter: Reporter) -> tuple[Run, Checkpoint]:
    """A run folder stands for its newest valid checkpoint."""
    run = Run.to_fork(path)
    if run.folder != path:
        return run, Checkpoint.open(path)
    if newest := checkpoint.newest_valid(run.checkpoints, reporter):
        return run, newest
    raise TrainloomError(f"--from {path} has no checkpoint. Use --init to start from its model.")


def copy_history(parent: Checkpoint, state: dict[str, Any], run: Run) -> None:
    """Give the fork a checkpoint and metrics of its own, so that it outlives its parent."""
    source, step = Run.to_fork(parent.folder), state["step"]
    with files.atomically(files.at_step(run.checkpoints, step)) as draft:
        draft.mkdir()
        for name in parent.parts:
            shutil.copyfile(parent.folder / name, draft / name)
        checkpoint.seal(draft, state, parent.parts)
    if source.metrics.exists():
        with files.atomically(run.metrics) as draft:
            rewind(shutil.copyfile(source.metrics, draft), step)
    files.write_record(run.parent, {"run": str(source.folder.resolve()), "step": step})
