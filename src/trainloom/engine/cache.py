"""Where prepared data lives, and the hashes that name it."""

import json
import os
from pathlib import Path
from typing import Any

import platformdirs
import xxhash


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
