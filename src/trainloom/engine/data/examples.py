"""Data sets as the engine sees them, and their division into training and validation."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainloom.engine.config.schema import ValidationConfig


@dataclass(frozen=True)
class Skipped:
    where: str  # file and line
    why: str  # cause and cure


class Examples(ABC):
    """The usable examples of one data set."""

    lengths: np.ndarray  # positive, in the recipe's unit
    digests: np.ndarray  # uint64 hashes of each example's content, whatever its place or date
    groups: np.ndarray  # uint64 hashes; examples that share one are held out together
    skipped: Sequence[Skipped] = ()
    valid: "Examples | None" = None  # with training data: the set's own validation split
    reserved: Sequence[int] = ()  # and the groups of that and its test split

    def __len__(self) -> int:
        return len(self.lengths)

    @abstractmethod
    def __getitem__(self, index: int) -> Any: ...

    @abstractmethod
    def name(self, index: int) -> str:
        """Where a user finds this example."""


class Split:
    """Chosen examples of several data sets, indexed as one."""

    def __init__(self, sets: Sequence[Examples], chosen: np.ndarray | None = None) -> None:
        self.sets = sets
        self._starts = np.cumsum([0, *map(len, sets)])
        self._rows = np.arange(self._starts[-1], dtype=np.uint32)
        if chosen is not None:
            self._rows = self._rows[chosen]
        self.lengths = self.column("lengths").astype(np.float32, copy=False)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Any:
        examples, row = self._locate(index)
        return examples[row]

    def name(self, index: int) -> str:
        examples, row = self._locate(index)
        return examples.name(row)

    def column(self, name: str) -> np.ndarray:
        """One of the arrays of `Examples`, for this split."""
        whole: np.ndarray = np.concatenate([getattr(examples, name) for examples in self.sets])
        return whole[self._rows]

    @property
    def sources(self) -> np.ndarray:
        """Which data set each example comes from."""
        counts = np.diff(self._rows.searchsorted(self._starts.astype(np.uint32)))
        return np.repeat(np.arange(len(self.sets), dtype=np.uint16), counts)

    def chosen(self) -> list[np.ndarray]:
        """For each data set, whether each of its examples is in this split."""
        every = np.zeros(self._starts[-1], bool)
        every[self._rows] = True
        return np.split(every, self._starts[1:-1])

    def _locate(self, index: int) -> tuple[Examples, int]:
        row = int(self._rows[index])
        source = int(self._starts.searchsorted(row, side="right")) - 1
        return self.sets[source], row - int(self._starts[source])


def hold_out(sets: Sequence[Examples], config: ValidationConfig) -> np.ndarray:
    """Which examples to validate on, by content hash. A set with its own split gives none.

    An example's side does not depend on the seed, on the order of the data or, below
    `max_examples`, on what else is in it. Training always keeps at least one group of each set.
    """
    sizes = [len(examples) for examples in sets]
    open_to = np.repeat([examples.valid is None for examples in sets], sizes)
    if not open_to.any():
        return open_to
    share = min(config.share, config.max_examples / np.count_nonzero(open_to))
    groups = np.concatenate([examples.groups for examples in sets])
    held = (groups < np.uint64(share * 2**64)) & open_to
    if share and not held.any():
        held = groups == groups[open_to].min()
    for examples, own in zip(sets, np.split(held, np.cumsum(sizes)), strict=False):
        if own.all():
            held &= groups != examples.groups.max()
    return held
