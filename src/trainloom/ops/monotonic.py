"""Monotonic alignment search (Kim et al., 2020): the best way to share frames among tokens.

Scores are (frames, tokens) log likelihoods, with at least as many frames as tokens. The path starts
on the first token, ends on the last, and gives each one a frame or more.
"""

import numpy as np
from numba import prange
from torch import Tensor

from trainloom.ops.jit import inlined, kernel

Array = np.ndarray
TASKS = 16  # that threads share. Each takes every 16th sequence, with one set of buffers.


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
    starts, firsts, most_cells, most_tokens = _layout(frames, tokens)
    for task in prange(TASKS):
        moved, best = np.empty(most_cells, np.bool_), np.empty(2 * most_tokens + 2, np.float32)
        for at in range(np.int64(task), len(frames), TASKS):
            _fill(flat[starts[at] :], frames[at], tokens[at], pull, best, moved)
            token = tokens[at] - 1
            for t in range(frames[at] - 1, -1, -1):
                result[firsts[at] + token] += 1
                # Where the scores are NaN, only `token == t` brings the path home.
                token -= (token > 0) & ((token == t) | moved[t * tokens[at] + token])


@inlined
def _layout(frames: Array, tokens: Array) -> tuple[Array, Array, int, int]:
    cells = frames * tokens
    return cells.cumsum() - cells, tokens.cumsum() - tokens, cells.max(), tokens.max()


@inlined
def _fill(scores: Array, frames: int, tokens: int, pull: float, best: Array, moved: Array) -> None:
    """`best` holds two rows in turn, each with a cell before the first token's."""
    best[:], weight, one = -np.inf, np.float32(2 * pull / tokens), np.uint64(1)
    best[1] = scores[0]
    for t in range(1, frames):
        low, high = max(tokens + t - frames, 0), min(t + 1, tokens)
        centre = np.float32((t + 0.5) * tokens / frames - 0.5 - low)
        # Unsigned indices cannot wrap around, which lets the compiler use vectors.
        before, after = (
            np.uint64(~t % 2 * (tokens + 1) + low),
            np.uint64(t % 2 * (tokens + 1) + low),
        )
        row = np.uint64(t * tokens + low)
        for at in range(np.uint64(high - low)):
            away, left, own = (
                np.float32(np.int32(at)) - centre,
                best[before + at],
                best[before + at + one],
            )
            moved[row + at] = own < left
            best[after + at + one] = max(own, left) + scores[row + at] - weight * away * away
