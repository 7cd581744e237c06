"""Long lists of rows, as compressed blocks in memory or in the cache, not as Python objects."""

import itertools
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self, TypeVar, overload

import numpy as np

from trainloom.storage.arrays import Appender, Arrays

T = TypeVar("T")
BLOCK_ROWS = 64


class Records(Sequence[T]):
    """Rows are JSON values, unless a subclass converts them. Reading in order is the fastest."""

    def __init__(self, rows: Iterable[T] = ()) -> None:
        self._blocks: list[bytes] | _StoredBlocks = []
        self._tail: list[Any] = []  # rows that do not fill a block yet
        self._last_read: tuple[int, list[Any]] = -1, []
        for row in rows:
            self.append(row)

    @classmethod
    def of(cls, rows: Iterable[T]) -> Self:
        return rows if isinstance(rows, cls) else cls(rows)

    @staticmethod
    def pack(row: T) -> Any:
        return row

    @staticmethod
    def unpack(value: Any) -> T:
        return value

    def append(self, row: T) -> None:
        self._tail.append(self.pack(row))
        if len(self._tail) == BLOCK_ROWS:
            assert isinstance(self._blocks, list)
            self._blocks.append(_compress(self._tail))
            self._tail = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_read": (-1, [])}

    def __len__(self) -> int:
        return len(self._blocks) * BLOCK_ROWS + len(self._tail)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        number, position = divmod(range(len(self))[index], BLOCK_ROWS)
        if number == len(self._blocks):
            return self.unpack(self._tail[position])
        last_number, values = self._last_read
        if last_number != number:
            self._last_read = number, (values := _decompress(self._blocks[number]))
        return self.unpack(values[position])

    def __iter__(self) -> Iterator[T]:
        for number in range(len(self._blocks)):
            yield from map(self.unpack, _decompress(self._blocks[number]))
        yield from map(self.unpack, self._tail)

    def save(self, out: Appender, name: str) -> None:
        blocks = [*(self._blocks[n] for n in range(len(self._blocks))), _compress(self._tail)]
        for block in blocks:
            out.add(name, np.frombuffer(block, np.uint8))
        out.add(f"{name} offsets", np.cumsum([0, *map(len, blocks)]))

    @classmethod
    def stored(cls, arrays: Arrays, name: str) -> Self:
        """What `save` wrote. It stays on the disk, so ranks and workers share it."""
        records = cls()
        records._blocks = blocks = _StoredBlocks(arrays, name)
        records._tail = _decompress(blocks[len(blocks)])
        return records


class _StoredBlocks:
    def __init__(self, arrays: Arrays, name: str) -> None:
        self._arrays, self._name = arrays, name
        self._count = len(arrays[f"{name} offsets"]) - 2  # the tail follows them

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> bytes:
        start, end = self._arrays[f"{self._name} offsets"][number : number + 2].tolist()
        return self._arrays.read_bytes(self._name, start, end)


class Subset(Sequence[T]):
    """The rows of a sequence at the ascending indices that `arrays` has under `name`."""

    def __init__(self, rows: Sequence[T], arrays: Arrays, name: str) -> None:
        self._rows, self._arrays, self._name = rows, arrays, name

    def __len__(self) -> int:
        return len(self._arrays[self._name])

    def __getitem__(self, index: Any) -> Any:
        return self._rows[int(self._arrays[self._name][index])]

    def __iter__(self) -> Iterator[T]:
        chosen = np.zeros(len(self._rows), bool)
        chosen[self._arrays[self._name]] = True
        return itertools.compress(self._rows, chosen)


def _compress(values: list[Any]) -> bytes:
    # A file's name may hold any bytes, which Python shows as lone surrogates.
    return zlib.compress(json.dumps(values, ensure_ascii=False).encode(errors="surrogatepass"), 1)


def _decompress(block: bytes) -> list[Any]:
    return json.loads(zlib.decompress(block).decode(errors="surrogatepass"))
