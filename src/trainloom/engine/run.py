"""The run folder: who may write to it, and what is recorded before step one."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from trainloom import __version__
from trainloom.engine import files, settings
from trainloom.engine.config import Config
from trainloom.engine.data import Skipped
from trainloom.errors import TrainloomError


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.record = folder / "run.json"  # the settings in force; config.yaml is for people
        self.config = folder / "config.yaml"
        self.assets = folder / "assets"
        self.digests = folder / "examples.npz"
        self.skipped = folder / "skipped.jsonl"
        self.metrics = folder / "metrics.jsonl"
        self.checkpoints = folder / "checkpoints"
        self.model = folder / "model"
        self._lock = folder / ".lock"

    def stored_settings(self) -> dict[str, Any] | None:
        """None until the run has begun."""
        return files.read_record(self.record).get("settings") if self.record.exists() else None

    def refuse_foreign(self) -> None:
        if self.folder.exists() and not self.folder.is_dir():
            raise TrainloomError(f"{self.folder} is a file. Give --out a folder.")
        if not self.record.exists() and self._contents():
            raise TrainloomError(
                f"{self.folder} holds other files and is not a run. "
                "Give --out a new or empty folder."
            )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. A command that fails before the run begins leaves no folder."""
        self.refuse_foreign()
        existed = self.folder.exists()
        lock = filelock.FileLock(self._lock, timeout=0)
        with files.writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise TrainloomError(
                    f"Another command is training in {self.folder}. "
                    "Wait for it or stop it, or give another --out."
                ) from None
        try:
            yield
        finally:
            lock.release()
            if not existed and not self._contents():
                with contextlib.suppress(OSError):
                    self._lock.unlink(missing_ok=True)
                    self.folder.rmdir()

    def begin(
        self,
        assets: Mapping[str, bytes],
        digests: Mapping[str, np.ndarray],
        skipped: Sequence[Skipped],
    ) -> None:
        """Store what resuming must never derive again. `store_settings` then commits it."""
        files.write_record(self.record, {})  # marks the folder as ours, should we die midway
        with files.atomically(self.assets) as draft:
            files.write_folder(draft, assets)
        with files.atomically(self.digests) as draft:
            np.savez(draft, allow_pickle=False, **digests)
        if skipped:
            lines = [json.dumps(vars(one), ensure_ascii=False) + "\n" for one in skipped]
            files.write_bytes(self.skipped, "".join(lines).encode(errors="backslashreplace"))

    def store_settings(self, config: Config) -> None:
        record = {"trainloom": __version__, "settings": dataclasses.asdict(config)}
        files.write_record(self.record, record)
        files.write_bytes(self.config, settings.to_yaml(config).encode())

    def _contents(self) -> list[Path]:
        ours = (self._lock.name, files.TEMPORARY, ".DS_Store")
        return [path for path in self.folder.glob("*") if not path.name.startswith(ours)]
