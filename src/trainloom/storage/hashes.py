"""Hashes of files' content, remembered so that an untouched file is never read again."""

import itertools
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from trainloom.cores import usable_cores
from trainloom.storage.cache import entry, file_digest
from trainloom.storage.pieces import Pieces, groups_of

ABSENT, UNREADABLE = 0, 1  # in place of a hash
PIECE_FILES = 4096
_RECORD = np.dtype([("key", np.uint64), ("content", np.uint64)])
_STATUS = np.dtype((np.int64, 3))


def statuses(paths: Iterable[str]) -> np.ndarray:
    """(files, 3): the size, and the times of modification and change in ns. -1 if it is absent."""
    return np.fromiter(map(_status, paths), _STATUS)


def content_digests(paths: Sequence[str], scope: object = None) -> np.ndarray:
    """Each file's hash. Calls with one `scope`, by default the paths, share what they learn."""
    keys = np.fromiter(map(_signature, paths), np.uint64, len(paths))
    scope = scope or list(map(os.path.abspath, paths))
    pieces = Pieces(entry("hashes", scope), _RECORD)
    found = pieces.find(keys)
    wanted = (found.piece_numbers < 0) | (found.records["content"] == UNREADABLE)
    if not (groups := groups_of(keys, wanted, range(0, len(keys) + PIECE_FILES, PIECE_FILES))):
        return found.records["content"].copy()

    def build(piece: Path, rows: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        records = np.zeros(len(rows), _RECORD)
        names = [paths[row] for row in rows.tolist()]
        size = -(-len(names) // 64)  # a task for each file would cost more than a short clip's hash
        chunks = (names[first : first + size] for first in range(0, len(names), size))
        hashed = pool.map(lambda chunk: list(map(content_of, chunk)), chunks)
        records["content"] = np.fromiter(itertools.chain.from_iterable(hashed), np.uint64)
        has_changed = np.fromiter(map(_signature, names), np.uint64) != keys[rows]
        records["content"][has_changed] = UNREADABLE  # so that it is tried again
        return records, {}

    with ThreadPoolExecutor(min(8, usable_cores())) as pool:
        pieces.add(keys, found, groups, build)
    return pieces.find(keys).records["content"].copy()


def content_of(path: str | Path) -> int:
    if not os.path.isfile(path):
        return ABSENT
    try:
        return file_digest(path)
    except OSError:
        return UNREADABLE


def _status(path: str) -> tuple[int, int, int]:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return -1, -1, -1
    return status.st_size, status.st_mtime_ns % 2**63, status.st_ctime_ns % 2**63


def _signature(path: str) -> int:
    absolute = path if os.path.isabs(path) else os.path.abspath(path)
    return xxhash.xxh3_64_intdigest(f"{absolute}{_status(path)}".encode(errors="surrogatepass"))
