"""A data set in a store, as a folder in the cache that readers take like any other.

Files that a reader streams are not downloaded. A small pointer file stands in for each.
"""

import dataclasses
import json
import posixpath
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from trainloom.errors import TrainloomError, pluralize
from trainloom.storage import files, holds, locks, remote, watch
from trainloom.storage.cache import entry, read_memo, report_damage, require_room, write_memo
from trainloom.storage.hashes import statuses
from trainloom.storage.remote import RemoteFile

DOWNLOADS = 16  # at once
_POINTER = b"Trainloom streams this file from a store.\n"


class Messages(Protocol):
    def note(self, text: str) -> None: ...
    def warn(self, text: str) -> None: ...


class Pointer(NamedTuple):
    url: str
    size: int
    version: str


def read_pointer(path: Path) -> Pointer | None:
    try:
        with path.open("rb") as file:
            return Pointer(*json.load(file)) if file.read(len(_POINTER)) == _POINTER else None
    except (OSError, ValueError, TypeError):
        return None


def local_folder(url: str) -> Path:
    """It has the URL's own name, which may be that of a split."""
    name = posixpath.basename(url := url.rstrip("/"))
    return entry("remote", url) / (name if remote.stays_inside(name) else "data")


def copy_of(
    url: str,
    list_files: Callable[[], Mapping[str, RemoteFile]],
    is_streamed: Callable[[str], bool],
    messages: Messages,
) -> Path:
    """The folder, brought up to date. If the store is down, a complete earlier copy serves."""
    folder = local_folder(url)
    holds.use(memo := folder.parent)
    with locks.acquire(memo.with_suffix(".lock")):
        earlier = read_memo(memo) or {"files": {}, "is_complete": False}
        copied: dict[str, Any] = earlier["files"]  # by name: the remote and the local version
        on_disk = statuses(str(folder / name) for name in copied).tolist()
        altered = [
            name for name, now in zip(copied, on_disk, strict=True) if copied[name][1] != now
        ]
        try:
            listed = list_files()
        except remote.Unreachable as error:
            if altered or not earlier["is_complete"]:
                raise
            messages.warn(f"Using the copy of {url} that is in the cache. {error}")
            return folder
        if not listed:
            raise TrainloomError(f"{url} does not exist, or is empty. Check the URL.")
        versions = {
            name: [file.size, file.version, is_streamed(name)] for name, file in listed.items()
        }
        for name in altered:
            if (folder / name).exists():
                report_damage(folder / name)
            del copied[name]
        for name in [name for name in copied if copied[name][0] != versions.get(name)]:
            files.delete(folder / name)
            del copied[name]
        if wanted := {name: file for name, file in listed.items() if name not in copied}:
            _state_need(url, [wanted[name] for name in wanted if not is_streamed(name)], messages)
        if wanted or len(copied) != len(on_disk) or not earlier["is_complete"]:
            _update(folder, wanted, versions, copied)
    return folder


def _state_need(url: str, downloads: list[RemoteFile], messages: Messages) -> None:
    if downloads:
        what = f"Downloading {pluralize(len(downloads), 'file')} of {url}"
        advice = " Speech in tar shards is streamed, and needs no copy."
        messages.note(require_room(sum(file.size for file in downloads), what, advice))


def _update(
    folder: Path, wanted: Mapping[str, RemoteFile], versions: dict[str, Any], copied: dict[str, Any]
) -> None:
    """Progress is saved now and then, so that a killed command does not start again."""

    def fetch(name: str) -> list[int]:
        if versions[name][2]:
            files.write_bytes(
                folder / name, _POINTER + json.dumps(dataclasses.astuple(wanted[name])).encode()
            )
        else:
            remote.download(wanted[name].url, folder / name)
        return statuses([str(folder / name)])[0].tolist()

    def save() -> float:
        write_memo(folder.parent, {"files": copied, "is_complete": len(copied) == len(versions)})
        return time.monotonic()

    for path in list(folder.rglob("*")):  # what a killed command left, and the store has not
        if path.is_file() and path.relative_to(folder).as_posix() not in copied:
            files.delete(path)
    pool, saved_at = ThreadPoolExecutor(DOWNLOADS), save()
    try:
        for name, status in zip(wanted, pool.map(fetch, wanted), strict=True):
            copied[name] = versions[name], status
            saved_at = save() if time.monotonic() > saved_at + 20 else saved_at
    finally:
        pool.shutdown(cancel_futures=True)
        save()
    time.sleep(watch.TICK_SECONDS)  # or the files would seem to have changed while they were read
