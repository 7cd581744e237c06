"""Monotonic alignment search (Kim et al., 2020): the most likely assignment of frames to tokens.

Scores are (frames, tokens) log likelihoods, with at least as many frames as tokens. The path starts
on the first token, ends on the last, and gives each token at least one frame.
"""

import numpy as np
from numba import prange
from torch import Tensor

from trainloom.ops.jit import compiled, inlined, kernel
from trainloom.ops.simd import LANES, fma, load, maximum, splat, store

Array = np.ndarray
TASKS = 16  # parallel tasks. Each takes every 16th sequence, and reuses one buffer.
_LANE_INDICES = np.arange(LANES, dtype=np.float32)


def durations(scores: Tensor, frames: Array, tokens: Array, prior_weight: float = 0.0) -> Array:
    """Frames per token, for flattened and concatenated score matrices. Synchronises a GPU once.

    `prior_weight` weights a Gaussian prior around the diagonal, as wide as a binomial one.
    """
    result = np.zeros(tokens.sum(), np.int64)
    _search(scores.detach().float().cpu().numpy(), frames, tokens, np.float32(prior_weight), result)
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
def _search(
    scores: Array, frames: Array, tokens: Array, prior_weight: float, result: Array
) -> None:
    starts, token_starts, max_cells = _layout(frames, tokens)
    for task in prange(TASKS):
        best = np.empty(max_cells, np.float32)
        for i in range(np.int64(task), len(frames), TASKS):
            width = _fill(scores, starts[i], frames[i], tokens[i], prior_weight, best)
            token = tokens[i] - 1
            for t in range(frames[i] - 1, 0, -1):
                result[np.uint64(token_starts[i] + token)] += 1
                left = np.uint64((t - 1) * width + token)
                # With NaN scores, only `token == t` makes the path reach the first token.
                token -= (token == t) | (best[left + np.uint64(1)] < best[left])
            result[token_starts[i]] += 1


@inlined
def _layout(frames: Array, tokens: Array) -> tuple[Array, Array, int]:
    cells = frames * tokens
    return cells.cumsum() - cells, tokens.cumsum() - tokens, frames.max() * (tokens.max() + LANES)


@inlined
def _fill(
    all_scores: Array, start: int, frames: int, tokens: int, prior_weight: float, best: Array
) -> int:
    """Fill `best` with each cell's best score. Returns the row width. Column 0 is -inf.

    Lanes past a row's end hold garbage, which only propagates right and so reaches no real cell.
    """
    width, weight = 1 + tokens + -tokens % LANES, splat(-2 * prior_weight / tokens)
    best[:width], slope = -np.inf, tokens / frames
    best[1] = all_scores[start]
    for t in range(1, frames):
        best[t * width] = -np.inf
        for token in range(0, tokens, LANES):
            i, above = start + t * tokens + token, (t - 1) * width + token
            scores = (
                load(all_scores, i)
                if i + LANES <= len(all_scores)
                else load(_padded(all_scores[i:]), 0)
            )
            distance = load(_LANE_INDICES, 0) + splat(token + 0.5 - (t + 0.5) * slope)
            previous = maximum(load(best, above), load(best, above + 1))
            store(best, above + width + 1, previous + fma(weight * distance, distance, scores))
    return width


@compiled
def _padded(scores: Array) -> Array:
    return np.append(scores, _LANE_INDICES)
