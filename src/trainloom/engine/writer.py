"""Writing checkpoints in the background, one at a time, each rank its own part."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from torch import Tensor

from trainloom.engine import checkpoint, files, state, tensors
from trainloom.engine.learner import Learner
from trainloom.engine.run import Run
from trainloom.errors import TrainloomError


class Writer:
    def __init__(self, run: Run, learner: Learner) -> None:
        self.run, self.learner, self.world = run, learner, learner.world
        self._buffers: dict[str, Tensor] = {}
        self._flight: Future[None] | None = None
        self._part_done = threading.Event()

    def save(self, record: dict[str, Any]) -> None:
        """Returns once the state is copied, so training can go on while it is written."""
        self.wait()
        self.world.doing("copying a checkpoint", order=1)
        wanted = state.entries(self.learner)
        copies = state.copy_out(self.learner, wanted, self._buffers, self.world.size)
        flight = self._flight = Future()
        self._part_done.clear()

        def write() -> None:
            try:
                self._write(record, copies)
                flight.set_result(None)
            except BaseException as error:
                flight.set_exception(error)

        # A daemon, or a rank that has lost the others could never exit.
        threading.Thread(target=write, daemon=True).start()

    def check(self) -> None:
        """Raise the error of a write that has failed."""
        if self._flight and self._flight.done():
            self.wait()

    def wait(self) -> None:
        flight, self._flight = self._flight, None
        if flight:
            self.world.doing("writing a checkpoint", order=-2)
            self._part_done.wait()
            self.world.doing("completing a checkpoint", order=-1 if self.world.leads else 0)
            flight.result()

    def _write(self, record: dict[str, Any], copies: dict[str, Tensor]) -> None:
        final = checkpoint.path_for(self.run.checkpoints, record["step"])
        draft = final.with_name(files.TEMPORARY + final.name)
        part = draft / f"tensors-{self.world.rank:05d}.safetensors"
        try:
            parts = self._together(final, lambda: self._write_part(part, copies))
            self._together(final, lambda: self._commit(draft, final, record, dict(parts)))
        except TrainloomError:
            if self.world.leads and not self.run.lock_lost():
                files.sweep(self.run.checkpoints)  # give the room back
            raise

    def _together(self, path: Path, action: Callable[[], Any]) -> list[Any]:
        """Every rank's result. If one rank fails, all raise its error."""
        try:
            with files.writing(path):
                result = action()
        except TrainloomError as error:
            result = error
        results = self.world.gather(result, background=True)
        for result in results:
            if isinstance(result, TrainloomError):
                raise result
        return results

    def _write_part(self, part: Path, copies: dict[str, Tensor]) -> tuple[str, str]:
        try:
            part.parent.mkdir(parents=True, exist_ok=True)
            tensors.save(copies, part)
            files.sync(part)
            return part.name, checkpoint.checksum(part)
        finally:
            self._part_done.set()

    def _commit(
        self, draft: Path, final: Path, record: dict[str, Any], parts: dict[str, str]
    ) -> None:
        if self.world.leads:
            self.run.require_lock()
            files.sync(self.run.metrics)
            checkpoint.seal(draft, record, parts)
            files.publish(draft, final)
            files.sync(self.run.folder)
            keep = self.learner.config.checkpoint.keep
            checkpoint.prune(self.run.checkpoints, keep, record["best"].get("step"))
