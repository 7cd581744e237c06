"""Finding the speech in a stream of samples, and cutting it into phrases at its pauses."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

FRAMES_PER_SECOND = 100  # loudness frames
MIN_PAUSE, LONG_PAUSE = 0.12, 1.5  # seconds. A long one always ends a phrase.
LIVE_PAUSE = 0.6  # seconds that end a phrase of a live stream
CONTEXT_SECONDS = 90  # of audio, over which the silence threshold is estimated
SILENT_DB, MAX_RANGE_DB, MIN_RANGE_DB = -85, 60, 8
BAND_EDGES = (150, 600, 1100, 1700, 2500, 3500, 5000)  # hertz
STEADY_DB = 6  # in no band does steady noise rise this far above its median
MIN_STEADY_SECONDS = 1.5  # a shorter sound may be one drawn-out word

Span = tuple[int, int]


def is_steady(samples: np.ndarray, rate: int) -> bool:
    """True of silence, hiss and hum. Speech comes and goes, also where such noise is louder."""
    if len(samples) < MIN_STEADY_SECONDS * rate:
        return False
    size = rate // 25
    frames = sliding_window_view(samples, size)[:: size // 2]
    power = np.abs(np.fft.rfft(frames * np.hanning(size).astype(np.float32))) ** 2 / size**2
    edges = [edge * size // rate for edge in BAND_EDGES if edge < rate / 2]
    bands = sliding_window_view(np.add.reduceat(power, edges, 1), 5, 0).mean(2)  # over 0.1 s
    floor = max(bands.max() * 10 ** (-MAX_RANGE_DB / 10), 10 ** (SILENT_DB / 10) / 10)
    levels = 10 * np.log10(bands + floor)
    # Digital silence beside hiss is no change that speech makes.
    sounding = levels[bands.sum(1) > floor]
    if len(sounding) * (size // 2) < MIN_STEADY_SECONDS * rate and len(sounding) < len(levels):
        return not len(sounding)
    return bool((sounding.max(0) - np.median(sounding, 0)).max() < STEADY_DB)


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
        for start, end in _phrase_spans(levels, _threshold(levels), target, limit, LONG_PAUSE):
            if start >= done:
                done = start
                break
            yield (offset + start * hop) / rate, buffer[start * hop : end * hop]
            done = max(done, end)
        buffer, offset = buffer[done * hop :], offset + done * hop


def split_live(
    blocks: Iterable[np.ndarray], rate: int, limit: float
) -> Iterator[tuple[float, np.ndarray]]:
    """Like `split_at_pauses`, but each phrase comes as soon as a pause has followed it."""
    hop, pause = rate // FRAMES_PER_SECOND, round(LIVE_PAUSE * FRAMES_PER_SECOND)
    buffer, past_levels, offset = np.zeros(0, np.float32), np.zeros(0), 0
    for block in itertools.chain(blocks, [None]):
        if not len(buffer := buffer if block is None else np.append(buffer, block)):
            continue
        levels, done = _levels(buffer, hop), 0
        threshold = _threshold(np.append(past_levels, levels))
        spans = _phrase_spans(levels, threshold, limit, limit, LIVE_PAUSE)
        if block is not None and (levels[-pause:] > threshold).any():
            spans = spans[:-1]  # the last goes on
        elif not spans:
            done = max(len(levels) - pause, 0)
        for start, done in spans:
            yield (offset + start * hop) / rate, buffer[start * hop : done * hop]
        past_levels = np.append(past_levels, levels[:done])[-CONTEXT_SECONDS * FRAMES_PER_SECOND :]
        buffer, offset = buffer[done * hop :], offset + done * hop


def _levels(samples: np.ndarray, hop: int) -> np.ndarray:
    """Each frame's loudness in decibels, smoothed over 50 ms."""
    power = np.pad(samples, (0, -len(samples) % hop + hop), "edge").reshape(-1, hop).var(axis=1)
    return 10 * np.log10(np.convolve(power, np.full(5, 0.2))[2:-2] + 1e-12)


def _threshold(levels: np.ndarray) -> float:
    """The loudness that divides sound from pause. If all frames are alike, all are sound."""
    quiet = np.percentile(levels, 10)
    if not len(louder := levels[levels > max(quiet + MIN_RANGE_DB, SILENT_DB)]):
        return SILENT_DB
    loud = np.percentile(louder, 90)
    floor = max(quiet, loud - MAX_RANGE_DB)
    return float(max(floor + (loud - floor) / 4, SILENT_DB))


def _phrase_spans(
    levels: np.ndarray, threshold: float, target: float, limit: float, long_pause: float
) -> list[Span]:
    """In frames. The arguments are in seconds."""
    target, limit = target * FRAMES_PER_SECOND, limit * FRAMES_PER_SECOND
    edges = np.flatnonzero(np.diff(levels > threshold, prepend=False, append=False))
    starts, ends = edges[0::2], edges[1::2]
    gaps = starts[1:] - ends[:-1]

    spans, stack = [], [(0, len(starts) - 1)] if len(starts) else []
    margin = round(min(0.25 * FRAMES_PER_SECOND, target / 8))
    while stack:
        first, last = stack.pop()
        cut = first + int(gaps[first:last].argmax()) if last > first else None
        min_gap = MIN_PAUSE if ends[last] - starts[first] > target else long_pause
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
