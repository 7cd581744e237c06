"""Where prepared data lives, and the hashes that name it."""

import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import platformdirs
import xxhash

from trainloom.storage import files, locks


def cache_folder() -> Path:
    chosen = os.environ.get("TRAINLOOM_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("trainloom")


def digest(*values: Any) -> int:
    """A 64-bit hash of JSON values, the same on every machine."""
    return xxhash.xxh3_64_intdigest(json.dumps(values).encode())


def file_digest(path: Path) -> int:
    state = xxhash.xxh3_64()
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            state.update(block)
    return state.intdigest()


def read_cached_json(path: Path) -> Any:
    """JSON from the cache, or None if it is absent or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def built_once(path: Path, build: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """A cached file's index. If it is missing, `build` writes both, with the size as "bytes"."""

    def valid_index() -> dict[str, Any] | None:
        index: dict[str, Any] | None = read_cached_json(path.with_suffix(".json"))
        return index if index and path.is_file() and path.stat().st_size == index["bytes"] else None

    if index := valid_index():
        return index
    with locks.acquire(path.with_suffix(".lock")):  # another process may be making it
        files.remove_temporaries(path.parent, path.stem)
        return valid_index() or build()


def content_digests(paths: Sequence[str]) -> list[int | str]:
    """Each file's hash, or why it cannot be read. Untouched files are not read again."""
    cache_file = cache_folder() / "hashes" / f"{digest(*map(_signature, paths)):016x}.json"
    if not (hashes := read_cached_json(cache_file)):
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            hashes = list(pool.map(_content, paths))
        if "unreadable" not in hashes:
            files.write_bytes(cache_file, json.dumps(hashes).encode())
    return hashes


def _signature(path: str) -> tuple[str | int, ...]:
    try:
        stat = os.stat(path)
    except (OSError, ValueError):
        return (path,)
    return os.path.abspath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _content(path: str) -> int | str:
    if not os.path.isfile(path):
        return "absent"
    try:
        return file_digest(Path(path))
    except OSError:
        return "unreadable"
