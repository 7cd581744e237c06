"""Monotonic alignment search (Kim et al., 2020): the best way to share frames among tokens.

Scores are (frames, tokens) log likelihoods, with at least as many frames as tokens. The path starts
on the first token, ends on the last, and gives each one a frame or more.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numba import prange
from torch import Tensor

from trainloom.ops.jit import inlined, kernel

Array = np.ndarray


def durations(scores: Sequence[Tensor], pull: float = 0.0) -> Array:
    """The frames of each token, for all sequences end to end. A GPU waits for this once.

    `pull` weighs a Gaussian prior around the diagonal, as wide as a binomial one.
    """
    shapes = np.array([one.shape for one in scores], np.int64)
    flat = torch.cat([one.detach().flatten() for one in scores]).float().cpu().numpy()
    starts = np.append(0, shapes.prod(1).cumsum())
    firsts = np.append(0, shapes[:, 1].cumsum())
    result = np.zeros(firsts[-1], np.int64)
    _search(flat, starts, firsts, np.float32(pull), result)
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


@inlined
def _advance(
    before: Array, row: Array, centre: float, pull: float, after: Array, moved: Array
) -> None:
    """Slices that start at 0 let the compiler use vectors."""
    for at in range(len(row)):
        away = np.float32(at) - centre
        moved[at] = before[at + 1] < before[at]
        after[at] = max(before[at + 1], before[at]) + row[at] - pull * away * away


@kernel
def _search(flat: Array, starts: Array, firsts: Array, pull: float, result: Array) -> None:
    for index in prange(len(starts) - 1):
        tokens = firsts[index + 1] - firsts[index]
        scores = flat[starts[index] : starts[index + 1]].reshape(-1, tokens)
        frames, weight = len(scores), np.float32(2 * pull / tokens)
        moved = np.empty((frames, tokens), np.bool_)
        best = np.full((2, tokens + 1), -np.inf, np.float32)
        best[0, 1] = scores[0, 0]
        for t in range(1, frames):
            low, high = max(tokens + t - frames, 0), min(t + 1, tokens)
            centre = np.float32((t + 0.5) * tokens / frames - 0.5 - low)
            before, after = best[1 - t % 2, low:], best[t % 2, low + 1 :]
            _advance(before, scores[t, low:high], centre, weight, after, moved[t, low:])
        token = tokens - 1
        for t in range(frames - 1, -1, -1):
            result[firsts[index] + token] += 1
            if token and (token == t or moved[t, token]):  # the first test is for NaN
                token -= 1
