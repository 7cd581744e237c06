"""Where prepared data lives, the hashes that name it, and its small checksummed files."""

import functools
import json
import os
import shutil
from pathlib import Path
from typing import Any, Literal

import platformdirs
import xxhash
from rich.filesize import decimal

from trainloom.errors import TrainloomError
from trainloom.storage import files, holds, messages

# The cache's folders. `trainloom cache` touches nothing else, since the place is the user's choice.
Kind = Literal[
    "clips",
    "codecs",
    "durations",
    "episodes",
    "hashes",
    "heard",
    "hub",
    "listings",
    "phrases",
    "pictures",
    "remote",
    "shards",
    "text",
    "tokens",
    "unpacked",  # which only earlier versions write
]
_CHECKSUM_BYTES = 8


def cache_folder() -> Path:
    chosen = os.environ.get("TRAINLOOM_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("trainloom")


def entry(kind: Kind, *key: Any) -> Path:
    """The path of a cache entry, without a suffix. All files with this stem belong to it."""
    return cache_folder().absolute() / kind / f"{digest(*key):016x}"


def digest(*values: Any) -> int:
    """A 64-bit hash of JSON values, the same on every machine."""
    return xxhash.xxh3_64_intdigest(json.dumps(values).encode())


def file_digest(path: str | Path) -> int:
    state = xxhash.xxh3_64()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 18):
            state.update(block)
    return state.intdigest()


@functools.cache
def source_digest() -> int:
    """Of Trainloom's own code, for entries that depend on too much of it to carry a version."""
    return digest(*map(file_digest, sorted(Path(__file__).parents[1].rglob("*.py"))))


def write_checked(path: Path, content: bytes) -> None:
    """It is not synced, since the checksum shows what a power cut has done."""
    with files.atomically(path, synced=False) as draft:
        draft.write_bytes(xxhash.xxh3_64_digest(content) + content)


def read_checked(path: Path) -> bytes | None:
    """What `write_checked` wrote, or None. A damaged file is reported and deleted."""
    try:
        stored = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stored[:_CHECKSUM_BYTES] == xxhash.xxh3_64_digest(content := stored[_CHECKSUM_BYTES:]):
        return content
    report_damage(path)
    files.delete(path)
    return None


def write_memo(entry: Path, value: Any) -> None:
    holds.use(entry)
    write_checked(entry.with_suffix(".memo"), json.dumps(value).encode())


def read_memo(entry: Path) -> Any:
    """The JSON value that `write_memo` stored, or None."""
    holds.use(entry)
    content = read_checked(entry.with_suffix(".memo"))
    return json.loads(content) if content else None


def report_damage(path: Path) -> None:
    messages.warn(f"{path} is damaged, and is being made again from your data.")


def require_room(num_bytes: float, what: str, advice: str = "") -> str:
    """Refuses work that would fill the cache's disk. Returns a sentence that states the need."""
    folder = cache_folder().absolute()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    need = f"{what} needs about {decimal(int(num_bytes))} in {folder}"
    if num_bytes > free:
        raise TrainloomError(
            f"{need}, which has {decimal(free)} free. Make room, as with "
            f"`trainloom cache --clean`, or point TRAINLOOM_CACHE at a larger disk.{advice}"
        )
    return f"{need}, of {decimal(free)} free."
