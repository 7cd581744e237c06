"""Monotonic alignment search (Kim et al., 2020): the best way to share frames among tokens.

Scores are (frames, tokens) log likelihoods, with at least as many frames as tokens. The path starts
on the first token, ends on the last, and gives each one a frame or more.
"""

import numpy as np
from numba import prange
from torch import Tensor

from trainloom.ops.jit import compiled, inlined, kernel
from trainloom.ops.simd import LANES, fma, load, maximum, splat, store

Array = np.ndarray
TASKS = 16  # that threads share. Each takes every 16th sequence, with one buffer.
_PLACES = np.arange(LANES, dtype=np.float32)


def durations(scores: Tensor, frames: Array, tokens: Array, pull: float = 0.0) -> Array:
    """The frames of each token. Sequences lie end to end, flattened. A GPU waits for this once.

    `pull` weighs a Gaussian prior around the diagonal, as wide as a binomial one.
    """
    result = np.zeros(tokens.sum(), np.int64)
    _search(scores.detach().float().cpu().numpy(), frames, tokens, np.float32(pull), result)
    return result


def durations_reference(scores: Array) -> Array:
    frames, tokens = scores.shape
    best = np.full((frames, tokens + 1), -np.inf, np.float32)  # with a column before the first
    best[0, 1] = scores[0, 0]
    for frame in range(1, frames):
        best[frame, 1:] = scores[frame] + np.maximum(best[frame - 1, 1:], best[frame - 1, :-1])
    path = [tokens]
    for row in best[-2::-1]:
        path.append(path[-1] - (row[path[-1]] < row[path[-1] - 1]))
    return np.bincount(path, minlength=tokens + 1)[1:]


@kernel
def _search(flat: Array, frames: Array, tokens: Array, pull: float, result: Array) -> None:
    starts, firsts, most_cells = _layout(frames, tokens)
    for task in prange(TASKS):
        best = np.empty(most_cells, np.float32)
        for at in range(np.int64(task), len(frames), TASKS):
            width, token = (
                _fill(flat, starts[at], frames[at], tokens[at], pull, best),
                tokens[at] - 1,
            )
            for t in range(frames[at] - 1, 0, -1):
                result[np.uint64(firsts[at] + token)] += 1
                left = np.uint64((t - 1) * width + token)
                # Where the scores are NaN, only `token == t` brings the path home.
                token -= (token == t) | (best[left + np.uint64(1)] < best[left])
            result[firsts[at]] += 1


@inlined
def _layout(frames: Array, tokens: Array) -> tuple[Array, Array, int]:
    cells = frames * tokens
    return cells.cumsum() - cells, tokens.cumsum() - tokens, frames.max() * (tokens.max() + LANES)


@inlined
def _fill(flat: Array, start: int, frames: int, tokens: int, pull: float, best: Array) -> int:
    """Each cell's best score, in rows of the returned width, which start with one of -inf.

    Lanes past a row's end hold rubbish. It only moves further right, so it reaches no real cell.
    """
    width, weight = 1 + tokens + -tokens % LANES, splat(-2 * pull / tokens)
    best[:width], slope = -np.inf, tokens / frames
    best[1] = flat[start]
    for t in range(1, frames):
        best[t * width] = -np.inf
        for token in range(0, tokens, LANES):
            at, above = start + t * tokens + token, (t - 1) * width + token
            scores = load(flat, at) if at + LANES <= len(flat) else load(_padded(flat[at:]), 0)
            away = load(_PLACES, 0) + splat(token + 0.5 - (t + 0.5) * slope)
            before = maximum(load(best, above), load(best, above + 1))
            store(best, above + width + 1, before + fma(weight * away, away, scores))
    return width


@compiled
def _padded(scores: Array) -> Array:
    return np.append(scores, _PLACES)
