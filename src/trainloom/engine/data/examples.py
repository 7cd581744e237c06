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
    why: str  # the cause, and how to fix it


class Examples(ABC):
    """The usable examples of one data set."""

    lengths: np.ndarray  # positive, in the recipe's unit
    digests: np.ndarray  # uint64 hashes of each example's content, whatever its path or date
    groups: np.ndarray  # uint64 hashes; examples that share one are held out together
    skipped: Sequence[Skipped] = ()
    valid: "Examples | None" = None  # with training data: the set's own validation split
    reserved: Sequence[int] = ()  # and the groups in its validation and test splits

    def __len__(self) -> int:
        return len(self.lengths)

    @abstractmethod
    def __getitem__(self, index: int) -> Any: ...

    @abstractmethod
    def name(self, index: int) -> str:
        """The example's location, for messages."""

    def prefetch(self, indices: Sequence[int]) -> None:
        """These examples are loaded next. Ones that come over a network can be fetched together."""
        return


class Split:
    """A subset of the examples of several data sets, indexed as one."""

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

    def prefetch(self, indices: Sequence[int]) -> None:
        located = list(map(self._locate, indices))
        for examples in {id(owner): owner for owner, _ in located}.values():
            examples.prefetch([row for owner, row in located if owner is examples])

    def column(self, name: str) -> np.ndarray:
        """One of the arrays of `Examples`, for this split."""
        values: np.ndarray = np.concatenate([getattr(examples, name) for examples in self.sets])
        return values[self._rows]

    @property
    def sources(self) -> np.ndarray:
        """Which data set each example comes from."""
        counts = np.diff(self._rows.searchsorted(self._starts.astype(np.uint32)))
        return np.repeat(np.arange(len(self.sets), dtype=np.uint16), counts)

    def chosen(self) -> list[np.ndarray]:
        """For each data set, whether each of its examples is in this split."""
        mask = np.zeros(self._starts[-1], bool)
        mask[self._rows] = True
        return np.split(mask, self._starts[1:-1])

    def subset(self, indices: np.ndarray) -> "Split":
        """These examples, in the order that they have here."""
        return Split(self.sets, self._rows[np.sort(indices)])

    def _locate(self, index: int) -> tuple[Examples, int]:
        row = int(self._rows[index])
        source = int(self._starts.searchsorted(row, side="right")) - 1
        return self.sets[source], row - int(self._starts[source])


def hold_out(sets: Sequence[Examples], config: ValidationConfig) -> np.ndarray:
    """A mask of validation examples, by content hash. A set with its own split adds none.

    An example's split does not depend on the seed, on the order of the data or, below
    `max_examples`, on the other examples. Training always keeps at least one group of each set.
    """
    sizes = [len(examples) for examples in sets]
    eligible = np.repeat([examples.valid is None for examples in sets], sizes)
    if not eligible.any():
        return eligible
    share = min(config.share, config.max_examples / np.count_nonzero(eligible))
    groups = np.concatenate([examples.groups for examples in sets])
    held = (groups < np.uint64(share * 2**64)) & eligible
    if share and not held.any():
        held = groups == groups[eligible].min()
    for examples, held_in_set in zip(sets, np.split(held, np.cumsum(sizes)), strict=False):
        if held_in_set.all():
            held &= groups != examples.groups.max()
    return held
