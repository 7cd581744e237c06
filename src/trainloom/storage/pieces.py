"""A table in the cache from 64-bit keys to records, which grows by immutable pieces.

A record is found by its key, whichever piece holds it. So when rows of a corpus are added, deleted
or reordered, only the new keys need work, and a killed command loses one piece at most.
"""

import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from trainloom.storage import holds, locks
from trainloom.storage.cache import read_checked, write_checked
from trainloom.storage.jobs import divided

TABLE = ".table"
# Takes a piece's entry and the rows of its keys. Gives their records, and the piece's metadata.
Build = Callable[[Path, np.ndarray], tuple[np.ndarray, dict[str, Any]]]


class Found(NamedTuple):
    pieces: list[Path]  # entries
    metadata: list[dict[str, Any]]  # of each piece
    piece_numbers: np.ndarray  # for each key, or -1
    records: np.ndarray  # for each key, or zeros


@dataclass(frozen=True)
class Pieces:
    prefix: Path  # an entry, which each piece's own name is added to
    dtype: np.dtype[Any]  # of a record. Its field "key" is filled in.

    def find(self, keys: np.ndarray) -> Found:
        """Of several records for a key, that of the latest generation."""
        unique, inverse = np.unique(keys, return_inverse=True)
        records = np.zeros(len(unique), self.dtype)
        numbers, generations = np.full((2, len(unique)), -1, np.int32)
        pieces, all_metadata = list[Path](), list[dict[str, Any]]()
        paths = self.prefix.parent.glob(f"{self.prefix.name}-*{TABLE}") if len(keys) else ()
        for path in sorted(paths):
            if not (content := read_checked(path)):
                continue
            header, _, body = content.partition(b"\n")
            metadata, table = json.loads(header), np.frombuffer(body, self.dtype)
            rows = unique.searchsorted(table["key"]).clip(max=len(unique) - 1)
            newer = (unique[rows] == table["key"]) & (generations[rows] < metadata["generation"])
            if len(rows := rows[newer]):
                records[rows], numbers[rows] = table[newer], len(pieces)
                generations[rows] = metadata["generation"]
                pieces.append(path.with_suffix(""))
                all_metadata.append(metadata)
        holds.use(*pieces)
        return Found(pieces, all_metadata, numbers[inverse], records[inverse])

    def add(
        self,
        keys: np.ndarray,
        found: Found,
        groups: Sequence[np.ndarray],
        build: Build,
        advance: Callable[[int, str], None] = lambda done, detail: None,
    ) -> None:
        """Builds a piece for each group of rows, sharing the work with other processes."""
        generations = np.array([*(metadata["generation"] for metadata in found.metadata), -1])

        def add_piece(rows: np.ndarray) -> None:
            generation = int(generations[found.piece_numbers[rows]].max()) + 1
            name = xxhash.xxh3_64_hexdigest(keys[rows].tobytes(), generation)
            holds.use(piece := self.prefix.with_name(f"{self.prefix.name}-{name}"))
            if (table := piece.with_suffix(TABLE)).exists():
                return
            with locks.acquire(piece.with_suffix(".lock")):
                if not table.exists():
                    records, metadata = build(piece, rows)
                    records["key"] = keys[rows]
                    header = json.dumps(metadata | {"generation": generation}).encode()
                    write_checked(table, header + b"\n" + records.tobytes())

        divided(add_piece, groups, advance)


def groups_of(keys: np.ndarray, wanted: np.ndarray, bounds: Sequence[int]) -> list[np.ndarray]:
    """The `wanted` rows between each two bounds, each key once.

    The bounds do not move as pieces appear, so a process that starts late forms the same groups.
    """
    if not wanted.any():
        return []
    first = np.sort(np.unique(keys, return_index=True)[1])
    rows = first[wanted[first]]
    edges = rows.searchsorted(bounds).tolist()
    return [rows[start:end] for start, end in itertools.pairwise(edges) if start < end]
