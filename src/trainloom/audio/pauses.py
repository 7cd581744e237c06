"""Cutting a stream of samples into phrases, at its pauses."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

FRAMES_PER_SECOND = 100  # loudness frames
MIN_PAUSE, LONG_PAUSE = 0.12, 1.5  # seconds. A long one always ends a phrase.
CONTEXT_SECONDS = 90  # of audio, over which the silence threshold is estimated
SILENT_DB, MAX_RANGE_DB, MIN_RANGE_DB = -85, 60, 8

Span = tuple[int, int]


def split_at_pauses(
    blocks: Iterable[np.ndarray], rate: int, target: float, limit: float
) -> Iterator[tuple[float, np.ndarray]]:
    """Each phrase's start in seconds, and its samples. Most of each pause is left out.

    A phrase is cut at its longest pauses until it lasts at most `target` seconds. Past `limit`
    it is cut even where there is no pause.
    """
    hop = rate // FRAMES_PER_SECOND
    buffer = np.zeros(0, np.float32)
    offset = 0
    for block in itertools.chain(blocks, [None]):
        buffer = buffer if block is None else np.append(buffer, block)
        if block is not None and len(buffer) < (CONTEXT_SECONDS + limit) * rate:
            continue
        levels = _levels(buffer, hop)
        # A phrase that starts near the end may go on in the next block.
        done = len(levels) - (0 if block is None else round((limit + 1) * FRAMES_PER_SECOND))
        for start, end in _phrase_spans(
            levels, target * FRAMES_PER_SECOND, limit * FRAMES_PER_SECOND
        ):
            if start >= done:
                done = start
                break
            yield (offset + start * hop) / rate, buffer[start * hop : end * hop]
            done = max(done, end)
        buffer, offset = buffer[done * hop :], offset + done * hop


def _levels(samples: np.ndarray, hop: int) -> np.ndarray:
    """Each frame's loudness in decibels, smoothed over 50 ms."""
    power = np.pad(samples, (0, -len(samples) % hop + hop), "edge").reshape(-1, hop).var(axis=1)
    return 10 * np.log10(np.convolve(power, np.full(5, 0.2))[2:-2] + 1e-12)


def _phrase_spans(levels: np.ndarray, target: float, limit: float) -> list[Span]:
    if not len(audible := levels[levels > SILENT_DB]):
        return []
    loud = np.percentile(audible, 95)
    floor = max(np.percentile(levels, 10), loud - MAX_RANGE_DB)
    threshold = (
        SILENT_DB if loud - floor < MIN_RANGE_DB else max(floor + (loud - floor) / 4, SILENT_DB)
    )
    edges = np.flatnonzero(np.diff(levels > threshold, prepend=False, append=False))
    starts, ends = edges[0::2], edges[1::2]
    gaps = starts[1:] - ends[:-1]

    spans, stack = [], [(0, len(starts) - 1)]
    margin = round(min(0.25 * FRAMES_PER_SECOND, target / 8))
    while stack:
        first, last = stack.pop()
        cut = first + int(gaps[first:last].argmax()) if last > first else None
        min_gap = MIN_PAUSE if ends[last] - starts[first] > target else LONG_PAUSE
        if cut is not None and gaps[cut] >= min_gap * FRAMES_PER_SECOND:
            stack += [(cut + 1, last), (first, cut)]
            continue
        before = gaps[first - 1] // 2 if first else starts[0]
        after = gaps[last] // 2 if last < len(gaps) else len(levels) - ends[-1]
        span = int(starts[first] - min(before, margin)), int(ends[last] + min(after, margin))
        spans += _split_overlong(span, levels, limit)
    return spans


def _split_overlong(span: Span, levels: np.ndarray, limit: float) -> list[Span]:
    """Splits a span that is over `limit` at the quietest frame of its middle half."""
    start, end = span
    if end - start <= limit:
        return [span]
    quarter = (end - start) // 4
    cut = start + quarter + int(levels[start + quarter : end - quarter].argmin())
    return _split_overlong((start, cut), levels, limit) + _split_overlong((cut, end), levels, limit)
