"""Writing checkpoints in the background, one at a time, each rank its own part.

Frozen weights have files of their own, which each checkpoint shares with the one before it.
"""

import contextlib
import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from torch import Tensor

from trainloom.engine.learner import Learner
from trainloom.engine.runs import checkpoint, state
from trainloom.engine.runs.run import Run
from trainloom.errors import TrainloomError
from trainloom.storage import files, tensors
from trainloom.storage.cache import digest

Copies = dict[str, dict[str, Tensor]]  # by the stem of their file


class CheckpointWriter:
    def __init__(
        self, run: Run, learner: Learner, on_saved: Callable[[], None] = lambda: None
    ) -> None:
        """Rank 0 calls `on_saved` after each checkpoint, before the next can prune it."""
        self.run, self.learner, self.world = run, learner, learner.world
        self._on_saved = on_saved
        self._buffers = state.host_buffers(learner, self._entries()[0], self.world.size)
        # The first write to new memory is slow, so its pages are faulted in during the first steps.
        self._prefault_thread = threading.Thread(target=self._prefault, daemon=True)
        self._prefault_thread.start()
        self._pending_write: Future[None] | None = None
        self._part_done = threading.Event()

    def save(self, record: dict[str, Any]) -> None:
        """Returns once the state is copied, so training can go on while it is written."""
        self.wait()
        self.world.report_progress("copying a checkpoint", order=1)
        self._prefault_thread.join()
        changing, frozen = self._entries()
        state.copy_into(self.learner, changing, self._buffers)
        stem, copies = f"frozen-{digest(*frozen):016x}", {"tensors": self._buffers}
        earlier = self.world.run_on_main(lambda: self._earlier_files(stem)) if frozen else {}
        if frozen and not earlier:
            copies[stem] = state.copy_out(self.learner, frozen, self.world.size)
        future = self._pending_write = Future()
        self._part_done.clear()

        def write() -> None:
            try:
                self._write(record, copies, earlier)
                future.set_result(None)
            except BaseException as error:
                future.set_exception(error)

        # A daemon, or a rank that has lost the others could never exit.
        threading.Thread(target=write, daemon=True).start()

    def check(self) -> None:
        """Raise the error of a write that has failed."""
        if self._pending_write and self._pending_write.done():
            self.wait()

    def wait(self) -> None:
        future, self._pending_write = self._pending_write, None
        if future:
            self.world.report_progress("writing a checkpoint", order=-2)
            self._part_done.wait()
            self.world.report_progress(
                "completing a checkpoint", order=-1 if self.world.is_main else 0
            )
            future.result()

    def _entries(self) -> tuple[dict[str, state.Entry], dict[str, state.Entry]]:
        """The entries that change during training, and the frozen ones."""
        entries = state.entries(self.learner)
        return entries, {name: entries.pop(name) for name in state.frozen_names(self.learner)}

    def _prefault(self) -> None:
        for buffer in self._buffers.values():
            ctypes.memset(buffer.data_ptr(), 0, buffer.nbytes)  # in one thread, without the GIL

    def _earlier_files(self, stem: str) -> dict[Path, str]:
        """The newest checkpoint's files of these frozen weights, and their checksums."""
        for folder in list(checkpoint.by_step(self.run.checkpoints).values())[-1:]:
            with contextlib.suppress(files.CorruptFile):
                parts = checkpoint.read_state(folder)["files"]
                checksums = {
                    folder / name: checksum
                    for name, checksum in parts.items()
                    if name.startswith(stem)
                }
                return checksums if all(path.is_file() for path in checksums) else {}
        return {}

    def _write(self, record: dict[str, Any], copies: Copies, earlier: dict[Path, str]) -> None:
        final = files.at_step(self.run.checkpoints, record["step"])
        draft = final.with_name(files.TEMPORARY + final.name)
        try:
            written = self._on_all_ranks(final, lambda: self._write_parts(draft, copies, earlier))
            parts = {
                name: checksum for rank_parts in written for name, checksum in rank_parts.items()
            }
            self._on_all_ranks(final, lambda: self._commit(draft, final, record, parts))
        except TrainloomError:
            if self.world.is_main and not self.run.lock_lost():
                files.remove_temporaries(self.run.checkpoints)  # free the disk space
            raise

    def _on_all_ranks(self, path: Path, action: Callable[[], Any]) -> list[Any]:
        """Run `action` on every rank and gather the results. If one fails, all raise its error."""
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

    def _write_parts(self, draft: Path, copies: Copies, earlier: dict[Path, str]) -> dict[str, str]:
        try:
            draft.mkdir(parents=True, exist_ok=True)
            parts = {}
            for stem, named_tensors in copies.items():
                tensors.save(
                    named_tensors, path := draft / f"{stem}-{self.world.rank:05d}.safetensors"
                )
                files.sync(path)
                parts[path.name] = checkpoint.checksum(path)
            for path, checksum in earlier.items() if self.world.is_main else ():
                files.link(path, draft / path.name)
                parts[path.name] = checksum
            return parts
        finally:
            self._part_done.set()

    def _commit(
        self, draft: Path, final: Path, record: dict[str, Any], parts: dict[str, str]
    ) -> None:
        if self.world.is_main:
            self.run.require_lock()
            files.sync(self.run.metrics)
            checkpoint.seal(draft, record, parts)
            files.publish(draft, final)
            files.sync(self.run.folder)
            keep = self.learner.config.checkpoint.keep
            checkpoint.prune(self.run.checkpoints, keep, record["best"].get("step"))
            self._on_saved()
