"""Cutting a stream of samples into phrases, at its pauses."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

PER_SECOND = 100  # loudness readings
SHORTEST_PAUSE, LONG_PAUSE = 0.12, 1.5  # seconds. A long one always ends a phrase.
CONTEXT_SECONDS = 90  # of audio, over which quiet and loud are told apart
SILENT_DB, DEEPEST_DB, FLAT_DB = -85, 60, 8

Span = tuple[int, int]


def split_at_pauses(
    blocks: Iterable[np.ndarray], rate: int, aim: float, limit: float
) -> Iterator[tuple[float, np.ndarray]]:
    """Each phrase's start in seconds, and its samples. Most of each pause is left out.

    A phrase is cut at its longest pauses until it lasts at most `aim` seconds. Past `limit`
    it is cut even where there is no pause.
    """
    hop, waiting, offset = rate // PER_SECOND, np.zeros(0, np.float32), 0
    for block in itertools.chain(blocks, [None]):
        waiting = waiting if block is None else np.append(waiting, block)
        if block is not None and len(waiting) < (CONTEXT_SECONDS + limit) * rate:
            continue
        levels = _levels(waiting, hop)
        # A phrase that starts near the end may go on in the next block.
        done = len(levels) - (0 if block is None else round((limit + 1) * PER_SECOND))
        for start, end in _spans(levels, aim * PER_SECOND, limit * PER_SECOND):
            if start >= done:
                done = start
                break
            yield (offset + start * hop) / rate, waiting[start * hop : end * hop]
            done = max(done, end)
        waiting, offset = waiting[done * hop :], offset + done * hop


def _levels(samples: np.ndarray, hop: int) -> np.ndarray:
    """Decibels, smoothed over 50 ms."""
    power = np.pad(samples, (0, -len(samples) % hop + hop), "edge").reshape(-1, hop).var(axis=1)
    return 10 * np.log10(np.convolve(power, np.full(5, 0.2))[2:-2] + 1e-12)


def _spans(levels: np.ndarray, aim: float, limit: float) -> list[Span]:
    if not len(heard := levels[levels > SILENT_DB]):
        return []
    loud = np.percentile(heard, 95)
    floor = max(np.percentile(levels, 10), loud - DEEPEST_DB)
    threshold = SILENT_DB if loud - floor < FLAT_DB else max(floor + (loud - floor) / 4, SILENT_DB)
    edges = np.flatnonzero(np.diff(levels > threshold, prepend=False, append=False))
    starts, ends = edges[0::2], edges[1::2]
    gaps = starts[1:] - ends[:-1]

    spans, todo = [], [(0, len(starts) - 1)]
    margin = round(min(0.25 * PER_SECOND, aim / 8))
    while todo:
        first, last = todo.pop()
        cut = first + int(gaps[first:last].argmax()) if last > first else None
        needed = SHORTEST_PAUSE if ends[last] - starts[first] > aim else LONG_PAUSE
        if cut is not None and gaps[cut] >= needed * PER_SECOND:
            todo += [(cut + 1, last), (first, cut)]
            continue
        before = gaps[first - 1] // 2 if first else starts[0]
        after = gaps[last] // 2 if last < len(gaps) else len(levels) - ends[-1]
        span = int(starts[first] - min(before, margin)), int(ends[last] + min(after, margin))
        spans += _within(span, levels, limit)
    return spans


def _within(span: Span, levels: np.ndarray, limit: float) -> list[Span]:
    """Cuts at the quietest moment of the middle half."""
    start, end = span
    if end - start <= limit:
        return [span]
    quarter = (end - start) // 4
    cut = start + quarter + int(levels[start + quarter : end - quarter].argmin())
    return _within((start, cut), levels, limit) + _within((cut, end), levels, limit)
