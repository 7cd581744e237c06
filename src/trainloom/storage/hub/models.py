"""A model's files, looked at alike in a local folder and on the Hub."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainloom.errors import TrainloomError
from trainloom.storage.files import read_json
from trainloom.storage.hub.names import is_hub_name
from trainloom.storage.hub.snapshots import Snapshot, resolve


@dataclass(frozen=True)
class ModelFiles:
    name: str
    snapshot: Snapshot | None = None  # None for a path

    def __contains__(self, file: str) -> bool:
        return file in self.snapshot.files if self.snapshot else Path(self.name, file).is_file()

    def top_level(self) -> list[str]:
        if self.snapshot:
            return [file for file in self.snapshot.files if "/" not in file]
        return sorted(path.name for path in Path(self.name).glob("*") if path.is_file())

    def read_json(self, file: str) -> dict[str, Any]:
        if file not in self:
            return {}
        return read_json(self.snapshot.read(file) if self.snapshot else Path(self.name, file))

    def fetch(self, files: Iterable[str]) -> Path:
        """The local folder, with those of `files` that the model has."""
        if not self.snapshot:
            return Path(self.name)
        return self.snapshot.only(file for file in files if file in self).download()


def model_files(name: str) -> ModelFiles:
    """Of a model that is given by its Hub name or by its path."""
    if not is_hub_name(name):
        return ModelFiles(name)
    if not (snapshot := resolve(name, "model")).files:
        raise TrainloomError(f"{name} has no files on the Hub. Check the name of its folder.")
    return ModelFiles(name, snapshot)
