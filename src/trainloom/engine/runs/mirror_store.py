"""A mirror's layout, in which no file is ever changed and a snapshot counts once it is whole.

URL/files/CHECKSUM-NAME             each content once, however many snapshots have it
URL/snapshots/step-00000400.json    the run's files at that step; written last
URL/rounds/1/                       the mirror of a further round
"""

import dataclasses
import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from trainloom.engine.runs import checkpoint
from trainloom.errors import TrainloomError, abridge
from trainloom.storage import files, remote
from trainloom.storage.cache import digest
from trainloom.storage.remote import RemoteFile

KEEP = 2  # steps: the newest, and one to fall back on
_CONTENT = re.compile(r"files/[0-9a-f]{16}-[\w.-]+")
_MANIFEST = re.compile(r"snapshots/step-\d{8,}(-model)?\.json")
_IN_ROUND = re.compile(r"rounds/\d+/(files|snapshots)/")
Listing = Mapping[str, RemoteFile]


class MirrorTaken(TrainloomError):
    """The mirror's URL holds something other than this run."""


@dataclass(frozen=True)
class MirroredFile:
    checksum: str
    size: int


@dataclass(frozen=True)
class Snapshot:
    """All that a run needs to go on from `step`."""

    step: int
    has_model: bool
    settings: dict[str, Any]  # as in run.json
    inputs: str  # a hash of the data's fingerprint and the assets
    files: dict[str, MirroredFile]  # by path in the run folder

    @property
    def progress(self) -> tuple[int, bool]:
        return self.step, self.has_model

    @property
    def key(self) -> str:
        return f"snapshots/step-{self.step:08d}{'-model' * self.has_model}.json"

    def content_key(self, name: str) -> str:
        label = re.sub(r"[^A-Za-z0-9_.-]", "_", PurePosixPath(name).name)[-100:]
        return f"files/{self.files[name].checksum}-{label}"


class MirrorStore:
    def __init__(self, url: str) -> None:
        self.url = url
        self._manifests: dict[RemoteFile, Snapshot | None] = {}
        self._damaged: set[str] = set()  # keys whose content failed its checksum

    def read(self) -> tuple[list[Snapshot], Listing]:
        """The snapshots whose manifests are intact, newest first, and all files."""
        listing = remote.list_files(self.url)
        manifests = [file for key, file in listing.items() if _MANIFEST.fullmatch(key)]
        others = [
            key
            for key in listing
            if not (_CONTENT.fullmatch(key) or _IN_ROUND.match(key) or ".DS_Store" in key)
        ]
        if others and not manifests:
            raise MirrorTaken(
                f"{self.url} holds other files ({abridge(others, 3)}) and is not a mirror. "
                "Give --checkpoint.mirror a new or empty folder."
            )
        known = self._manifests
        self._manifests = {file: known.get(file) or _read_manifest(file) for file in manifests}
        snapshots = filter(None, self._manifests.values())
        return sorted(snapshots, key=lambda snapshot: snapshot.progress, reverse=True), listing

    def damaged_manifests(self) -> list[str]:
        """Their URLs, as of the last `read`."""
        return [file.url for file, snapshot in self._manifests.items() if snapshot is None]

    def missing(self, snapshot: Snapshot, listing: Listing) -> list[str]:
        """The snapshot's files that are absent, cut short or known to be damaged."""
        return [name for name in snapshot.files if not self._has(snapshot, name, listing)]

    def fetch(self, snapshot: Snapshot, name: str, listing: Listing, path: Path) -> bool:
        """Download a file of the snapshot, and return whether it is intact."""
        if self._has(snapshot, name, listing):
            remote.download(listing[key := snapshot.content_key(name)].url, path)
            if checkpoint.checksum(path) == snapshot.files[name].checksum:
                return True
            self._damaged.add(key)
        return False

    def send(
        self, snapshot: Snapshot, folder: Path, listing: Listing, cancelled: Callable[[], bool]
    ) -> None:
        """Upload the files that the mirror lacks."""
        lacking = {snapshot.content_key(name): name for name in self.missing(snapshot, listing)}
        for key, name in lacking.items():
            if cancelled():
                return
            remote.upload(folder / name, remote.join(self.url, key))
            self._damaged.discard(key)

    def commit(self, snapshot: Snapshot, earlier: list[Snapshot], listing: Listing) -> None:
        """Write the manifest, and only then delete what the mirror no longer needs."""
        if missing := self.missing(snapshot, listing):
            raise remote.StoreError(f"{self.url} has lost {abridge(missing, 3)} since its upload.")
        record = dataclasses.asdict(snapshot)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "manifest.json")
            files.write_record(path, {**record, "checksum": f"{digest(record):016x}"})
            remote.upload(path, remote.join(self.url, snapshot.key))
        older = [other for other in earlier if other.step < snapshot.step]
        whole = [other for other in older if not self.missing(other, listing)]
        kept = [snapshot, *whole[: KEEP - 1], *(other for other in earlier if other not in older)]
        # With an older snapshot of this run beside them, damaged manifests are this run's too.
        for key in listing.keys() - {other.key for other in kept} if older else ():
            if _MANIFEST.fullmatch(key):
                remote.delete(listing[key].url)
        in_use = {other.content_key(name) for other in kept for name in other.files}
        for key in listing.keys() - in_use:
            if _CONTENT.fullmatch(key):
                remote.delete(listing[key].url)

    def _has(self, snapshot: Snapshot, name: str, listing: Listing) -> bool:
        key = snapshot.content_key(name)
        is_listed = key in listing and listing[key].size == snapshot.files[name].size
        return is_listed and key not in self._damaged


def _read_manifest(file: RemoteFile) -> Snapshot | None:
    """None if it is damaged."""
    with tempfile.TemporaryDirectory() as folder:
        remote.download(file.url, path := Path(folder, "manifest.json"))
        try:
            record = files.read_record(path)
            is_intact = record.pop("checksum", None) == f"{digest(record):016x}"
            snapshot = msgspec.convert(record, Snapshot)
        except (files.CorruptFile, msgspec.ValidationError):
            return None
        except TrainloomError as error:  # a newer format
            raise TrainloomError(str(error).replace(str(path), file.url)) from None
    names_are_safe = all(remote.stays_inside(name) and name[0] != "." for name in snapshot.files)
    return snapshot if is_intact and names_are_safe and file.url.endswith(snapshot.key) else None
