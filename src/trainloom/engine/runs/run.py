"""The run folder: who may write to it, and what is recorded before step one."""

import contextlib
import dataclasses
import json
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import msgspec
import numpy as np

from trainloom.engine.config import settings
from trainloom.engine.config.schema import Config, PositiveInt
from trainloom.engine.data.assets import Assets, StoredAssets
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError
from trainloom.storage import files, hub, locks, outputs
from trainloom.storage.hub import pins
from trainloom.version import __version__


class _Settings(TypedDict):
    recipe: str
    preset: str
    steps: PositiveInt


class _Record(TypedDict, total=False):
    settings: _Settings
    hub: pins.Pins
    deadline: float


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
        self.rounds = folder / "rounds"
        self.samples = folder / "samples"
        self.parent = folder / "parent.json"
        self.summary = folder / "summary.json"
        self.report = folder / "report.html"
        self.tensorboard = folder / "tensorboard"
        self.wandb = folder / "wandb.json"
        self._lock = folder / ".lock"
        self.lock_lost: Callable[[], bool] = lambda: False

    @classmethod
    def around(cls, path: Path) -> "Run | None":
        """The run that `path`, a checkpoint or a run folder, belongs to."""
        runs = (cls(path), cls(path.resolve().parent.parent)) if path.is_dir() else ()
        return next((run for run in runs if run.stored_settings()), None)

    @classmethod
    def to_fork(cls, path: Path) -> "Run":
        if not (run := cls.around(path)):
            raise TrainloomError(
                f"--from {path} is not a checkpoint inside a run. Give RUN/checkpoints/step-N, "
                "or use --init to start from a model's weights."
            )
        return run

    def samples_at(self, step: int) -> Path:
        return files.at_step(self.samples, step)

    def stored_settings(self) -> dict[str, Any] | None:
        """None until the run has begun."""
        if not self.record.exists():
            return None
        record = files.read_record(self.record, _Record)
        if "settings" not in record and not record.get("starting"):
            raise files.CorruptFile(f"{self.record} is damaged or not Trainloom's.")
        return record.get("settings")

    def stored_deadline(self) -> float | None:
        """In seconds, if the run keeps to a --budget. One that repeats a config.yaml does not."""
        return files.read_record(self.record, _Record).get("deadline")

    def stored_pins(self) -> pins.Pins:
        """The commits of the Hub names that the run has begun with."""
        record = files.read_record(self.record, _Record)
        if "hub" in record:
            return msgspec.convert(record["hub"], pins.Pins)
        values = settings.as_flags(record["settings"]).values()
        names = filter(hub.is_hub_name, (item for value in values for item in value.split(",")))
        return pins.Pins(legacy=sorted({str(hub.HubName.parse(name)) for name in names}))

    def stored_assets(self) -> Assets:
        paths = sorted(self.assets.glob("*"))
        return StoredAssets({path.name: path.read_bytes() for path in paths if path.is_file()})

    def stored_digests(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        try:
            with self.digests.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                return {name: stored[name].astype(np.uint64).ravel() for name in names}
        except Exception:  # a damaged archive can raise nearly anything
            raise files.CorruptFile(
                f"{self.digests} is missing or damaged. Copy it again, "
                f"or keep the weights with --init {self.folder} and another --out."
            ) from None

    def require_run_or_empty(self) -> None:
        if not outputs.is_run(self.folder):
            outputs.require_unowned(self.folder)
        if self.folder.exists() and not self.folder.is_dir():
            raise TrainloomError(f"{self.folder} is a file. Give --out a folder.")
        if not self.record.exists() and self._contents():
            raise TrainloomError(
                f"{self.folder} holds other files and is not a run. "
                "Give --out a new or empty folder."
            )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the run's lock. A command that fails before the run begins leaves no folder."""
        self.require_run_or_empty()
        existed = self.folder.exists()
        with files.writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with locks.acquire_or_fail(self._lock) as self.lock_lost:
                yield
        except locks.LockHeld:
            raise TrainloomError(
                f"Another command is training in {self.folder}. "
                "Wait for it or stop it, or give another --out."
            ) from None
        finally:
            if not existed and not self.lock_lost():
                with contextlib.suppress(OSError):
                    self.folder.rmdir()

    def require_lock(self) -> None:
        if self.lock_lost():
            raise TrainloomError(
                f"The lock on {self.folder} is gone: the folder was deleted, or another command "
                "took it while this one was suspended. This one stops without saving."
            )

    def await_record(self, timeout: float) -> None:
        """On other ranks: wait for rank 0's `run.json`, which a network disk may show late."""
        deadline = time.monotonic() + min(timeout, 90)
        while not self.record.exists():
            if time.monotonic() > deadline:
                raise TrainloomError(
                    f"{socket.gethostname()} does not see the {self.folder} that rank 0 writes to. "
                    "Put --out on a filesystem that all machines share."
                )
            time.sleep(0.2)

    def begin(
        self,
        assets: Mapping[str, bytes],
        digests: Mapping[str, np.ndarray],
        skipped: Sequence[Skipped],
    ) -> None:
        """Store what resuming must never derive again. `store_settings` then commits it."""
        # Marks the folder as a run, in case this command dies midway.
        files.write_record(self.record, {"starting": True})
        for leftover in (self.checkpoints, self.metrics, self.parent, self.skipped):
            if leftover.exists():  # from an earlier command that died here
                files.remove(leftover)
        files.write_folder(self.assets, assets)
        with files.atomically(self.digests) as draft:
            np.savez(draft, allow_pickle=False, **digests)
        if skipped:
            lines = [json.dumps(vars(example), ensure_ascii=False) + "\n" for example in skipped]
            files.write_bytes(self.skipped, "".join(lines).encode(errors="backslashreplace"))

    def store_settings(self, config: Config, deadline: float | None = None) -> None:
        record: dict[str, Any] = {"trainloom": __version__, "settings": dataclasses.asdict(config)}
        record |= {} if deadline is None else {"deadline": deadline}
        if pins.current().commits:
            record["hub"] = dataclasses.asdict(pins.current())
        files.write_record(self.record, record)
        files.write_bytes(self.config, settings.to_yaml(config).encode())

    def _contents(self) -> list[Path]:
        ignored = (self._lock.name, files.TEMPORARY, ".DS_Store")
        return [path for path in self.folder.glob("*") if not path.name.startswith(ignored)]
