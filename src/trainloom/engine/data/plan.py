"""The batch plan: which examples make up step s, and who computes which of them.

Examples of one source and similar length form a group. An epoch is a fixed sequence of slots, each
belonging to a group, cut once into batches that respect the size limit whichever members fill them.
Each epoch reassigns the members to the slots and shuffles the batches. So every epoch has the
same number of steps, and any step can be looked up without replaying those before it.
"""

import heapq

import numpy as np

from trainloom.engine.config.schema import BatchConfig
from trainloom.engine.data.randomness import Stream, generator

BUCKET_RATIO = 1.05  # the longest member of a group over the shortest, at most


class Plan:
    def __init__(
        self,
        lengths: np.ndarray,
        sources: np.ndarray,
        config: BatchConfig,
        seed: int,
        weights: tuple[float, ...] = (),
    ) -> None:
        self.lengths, self.config, self.seed = lengths, config, seed
        if config.bucket or config.length is not None or weights:
            self._groups: _Groups | None = _Groups(lengths, sources, config, seed, weights)
            max_lengths = self._groups.max_lengths()
        else:  # one group, which needs no tables: an index of 100 million examples stays small
            self._groups, max_lengths = None, lengths
        self._bounds = _batch_boundaries(max_lengths, config.size, config.length, config.bucket)
        self.steps_per_epoch = len(self._bounds) - 1
        longest = float(lengths.max())
        max_total = (config.size or len(lengths)) * longest
        self.largest_batch = min(max_total, max(config.length or max_total, longest))
        self._epoch: tuple[int, np.ndarray, np.ndarray] | None = None

    def batch(self, step: int) -> np.ndarray:
        """The examples of update `step`, counting from 0."""
        epoch, step_in_epoch = divmod(step, self.steps_per_epoch)
        if self._epoch is None or self._epoch[0] != epoch:
            if self._groups:
                filled = self._groups.fill(epoch)
            else:
                filled = np.arange(len(self.lengths), dtype=np.uint32)
                generator(self.seed, Stream.SHUFFLE, 0, epoch).shuffle(filled)
            order = generator(self.seed, Stream.BATCH_ORDER, epoch).permutation(
                self.steps_per_epoch
            )
            self._epoch = (epoch, filled, order)
        _, filled, order = self._epoch
        return filled[self._bounds[order[step_in_epoch]] : self._bounds[order[step_in_epoch] + 1]]

    def assign_to_ranks(self, batch: np.ndarray, ranks: int) -> list[list[np.ndarray]]:
        """Each rank's micro-batches, as positions in `batch`. A rank may get none."""
        config, lengths = self.config, self.lengths[batch]
        shares: list[list[int]] = [[] for _ in range(ranks)]
        loads = [(0.0, rank) for rank in range(ranks)]
        for position in np.argsort(-lengths, kind="stable").tolist():
            load, rank = loads[0]
            shares[rank].append(position)
            heapq.heapreplace(loads, (load + float(lengths[position]), rank))
        assigned = []
        for share in shares:
            positions = np.array(share[::-1], np.int64)
            bounds = _batch_boundaries(
                lengths[positions], config.micro_size, config.micro_length, config.bucket
            )
            assigned.append(np.split(positions, bounds[1:-1]) if share else [])
        return assigned


class _Groups:
    """The groups, and the sequence of slots that they fill."""

    def __init__(
        self,
        lengths: np.ndarray,
        sources: np.ndarray,
        config: BatchConfig,
        seed: int,
        weights: tuple[float, ...],
    ) -> None:
        self.lengths, self.seed = lengths, seed
        by_length = config.bucket or config.length is not None
        keys = _buckets(lengths) if by_length else np.zeros(len(lengths), np.uint8)
        if weights and (extras := np.bincount(sources)[len(weights) :]).any():
            # A recipe's own additions keep their share of the examples.
            weights = (*weights, *(sum(weights) * extras / (len(sources) - extras.sum())).tolist())
        if weights:
            keys = _compact(keys.astype(np.int32) * len(weights) + sources)
        counts = np.bincount(keys)
        counts = counts[counts > 0]
        self._groups = np.split(_argsort(keys), np.cumsum(counts)[:-1])
        self._quotas = counts
        if weights:
            self._quotas = _quotas(counts, sources[[group[0] for group in self._groups]], weights)
        self._slots = np.repeat(_compact(np.arange(len(counts))), self._quotas)
        if not config.bucket:
            generator(seed, Stream.TEMPLATE).shuffle(self._slots)
        self._slots_by_group = _argsort(self._slots)

    def max_lengths(self) -> np.ndarray:
        """For each slot, the longest example that can fill it."""
        return np.array([self.lengths[group].max() for group in self._groups])[self._slots]

    def fill(self, epoch: int) -> np.ndarray:
        filled = np.empty_like(self._slots_by_group)
        draws = [self._draw(group, epoch) for group in range(len(self._groups))]
        filled[self._slots_by_group] = np.concatenate(draws)
        return filled

    def _draw(self, group: int, epoch: int) -> np.ndarray:
        """The group's members for one epoch: a slice of its endless series of shuffles."""
        members, quota = self._groups[group], int(self._quotas[group])
        first, skip = divmod(epoch * quota, len(members))
        shuffles = [
            generator(self.seed, Stream.SHUFFLE, group, first + repeat).permutation(members)
            for repeat in range(-(-(skip + quota) // len(members)))
        ]
        return np.concatenate(shuffles)[skip : skip + quota]


def _compact(keys: np.ndarray) -> np.ndarray:
    """Cast to the narrowest type: it saves memory, and NumPy sorts up to 16 bits in linear time."""
    return keys.astype(np.min_scalar_type(int(keys.max())))


def _argsort(keys: np.ndarray) -> np.ndarray:
    return np.argsort(keys, kind="stable").astype(np.uint32)


def _buckets(lengths: np.ndarray) -> np.ndarray:
    return _compact(np.log(lengths / lengths.min()) / float(np.log(BUCKET_RATIO)))


def _quotas(counts: np.ndarray, sources: np.ndarray, weights: tuple[float, ...]) -> np.ndarray:
    """Slots for each group, so that sources are drawn by weight and no group is left out."""
    quotas = np.empty_like(counts)
    for source, weight in enumerate(weights):
        in_source = sources == source
        running = (
            np.cumsum(counts[in_source])
            / counts[in_source].sum()
            * counts.sum()
            * weight
            / sum(weights)
        )
        quotas[in_source] = np.diff(np.round(running), prepend=0)
    return np.maximum(quotas, 1)


def _batch_boundaries(
    lengths: np.ndarray, size: int | None, length: float | None, padded: bool
) -> np.ndarray:
    """Boundaries of consecutive batches. An example over the limit gets a batch to itself.

    When `padded`, lengths must rise, and every example costs as much as its batch's longest.
    """
    total = len(lengths)
    size = size or max(total, 1)
    if length is None:
        return np.append(np.arange(0, total, size), total)
    bounds = [total]
    if padded:
        longest = np.maximum.accumulate(lengths)
    else:
        cumulative = np.zeros(total + 1)
        np.cumsum(lengths, dtype=np.float64, out=cumulative[1:])
    while end := bounds[-1]:
        if padded:
            start = end - int(length // float(longest[end - 1]))
        else:
            start = int(cumulative.searchsorted(cumulative[end] - length))
        bounds.append(min(max(start, end - size, 0), end - 1))
    return np.array(bounds[::-1])
