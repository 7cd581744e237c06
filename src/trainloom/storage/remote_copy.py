"""A data set in a store, as a folder in the cache that readers take like any other.

Files that a reader streams are not downloaded. A small pointer file stands in for each.
"""

import json
import posixpath
import time
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from trainloom.errors import TrainloomError, pluralize
from trainloom.storage import files, holds, locks, messages, remote, watch
from trainloom.storage.cache import entry, read_memo, report_damage, require_room, write_memo
from trainloom.storage.hashes import statuses
from trainloom.storage.remote import RemoteFile

DOWNLOADS = 16  # at once
_SAVE_SECONDS = 20  # the downloading that a killed command loses
_Version = tuple[int, str, bool]  # the size, the store's version, and whether it is streamed
_POINTER = b"Trainloom streams this file from a store.\n"


class Pointer(NamedTuple):
    url: str
    size: int
    version: str


class _Copy(NamedTuple):
    version: _Version
    status: tuple[int, ...]  # of the local file when it was written


@dataclass
class _State:
    copies: dict[str, _Copy] = field(default_factory=dict)
    is_complete: bool = False
    file: str = ""  # if the URL names one


def read_pointer(path: Path) -> Pointer | None:
    try:
        with path.open("rb") as file:
            return Pointer(*json.load(file)) if file.read(len(_POINTER)) == _POINTER else None
    except (OSError, ValueError, TypeError):
        return None


def write_pointer(path: Path, pointer: Pointer) -> None:
    files.write_bytes(path, _POINTER + json.dumps(pointer).encode())


def local_copy(url: str, is_streamed: Callable[[str], bool]) -> Path:
    """The folder or file, up to date. If the store is down, a complete earlier copy serves."""
    remote.check_url(url := url.rstrip("/"))
    holds.use(memo := entry("remote", url))
    name = posixpath.basename(url)  # which may be that of a split
    folder = memo / (name if remote.stays_inside(name) else "data")
    try:
        listed = remote.list_files(url)
    except remote.Unreachable as error:
        if not (state := _read_state(folder)).is_complete or _altered(folder, state):
            raise
        messages.warn(f"Using the copy of {url} that is in the cache. {error}")
        return folder / state.file
    if not listed:
        raise TrainloomError(f"{url} does not exist, or is empty. Check the URL.")
    versions = {
        key: (file.size, file.version or uuid.uuid4().hex, is_streamed(key))
        for key, file in listed.items()
    }

    def is_current(state: _State) -> bool:
        copied = {key: copy.version for key, copy in state.copies.items()}
        return state.is_complete and copied == versions and not _altered(folder, state)

    if not is_current(state := _read_state(folder)):
        with locks.acquire(memo.with_suffix(".lock")):
            if not is_current(state := _read_state(folder)):  # as another process may have made it
                file = name if name in listed and listed[name].url == url else ""
                state = _State(_still_good(folder, state, versions), file=file)
                _update(url, folder, listed, versions, state)
    return folder / state.file


def _read_state(folder: Path) -> _State:
    return msgspec.convert(read_memo(folder.parent) or {}, _State)


def _still_good(folder: Path, state: _State, versions: Mapping[str, _Version]) -> dict[str, _Copy]:
    for name in sorted(altered := _altered(folder, state)):
        report_damage(folder / name)
    return {
        name: copy
        for name, copy in state.copies.items()
        if name not in altered and copy.version == versions.get(name)
    }


def _altered(folder: Path, state: _State) -> set[str]:
    now = map(tuple, statuses(str(folder / name) for name in state.copies).tolist())
    copies = zip(state.copies.items(), now, strict=True)
    return {name for (name, copy), status in copies if copy.status != status}


def _update(
    url: str,
    folder: Path,
    listed: Mapping[str, RemoteFile],
    versions: Mapping[str, _Version],
    state: _State,
) -> None:
    def fetch(name: str) -> _Copy:
        size, version, is_streamed = versions[name]
        if is_streamed:
            write_pointer(folder / name, Pointer(listed[name].url, size, version))
        else:
            remote.download(listed[name].url, folder / name)
        return _Copy(versions[name], tuple(statuses([str(folder / name)])[0].tolist()))

    def save() -> float:
        write_memo(folder.parent, msgspec.to_builtins(state))
        return time.monotonic() + _SAVE_SECONDS

    save_at = save()
    for path in sorted(folder.rglob("*"), reverse=True):  # each folder after its files
        is_listed = path.relative_to(folder).as_posix() in state.copies
        if not (any(path.iterdir()) if path.is_dir() else is_listed):
            files.delete(path)
    wanted = [name for name in listed if name not in state.copies]
    if sizes := [
        size for size, _, is_streamed in map(versions.__getitem__, wanted) if not is_streamed
    ]:
        what = f"Downloading {pluralize(len(sizes), 'file')} of {url}"
        advice = " Speech in tar shards is streamed, and needs no copy."
        messages.note(require_room(sum(sizes), what, advice))
    pool = ThreadPoolExecutor(DOWNLOADS)
    try:
        for name, copy in zip(wanted, pool.map(fetch, wanted), strict=True):
            state.copies[name] = copy
            save_at = save() if time.monotonic() > save_at else save_at
        state.is_complete = True
    finally:
        pool.shutdown(cancel_futures=True)
        save()
    time.sleep(watch.TICK_SECONDS)  # or the files would seem to have changed while they were read
