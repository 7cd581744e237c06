"""The CTC forward-backward pass on CPU, in float64 probabilities rescaled at every frame.

That needs no exp or log per state, which is where the usual log-space form spends its time.
"""

import numpy as np
from numba import prange

from trainloom.ops.jit import inlined, kernel

Array = np.ndarray
FLUSH_THRESHOLD = 1e-280  # smaller values become zero, since subnormal arithmetic is slow
MIN_OVERLAP = 1e-200  # below this, paths that matter may have been flushed


@inlined
def _advance(previous: Array, may_skip: Array, emissions: Array, current: Array) -> float:
    """One frame of the recursion. Rows start with two zeros. Returns the factor divided out."""
    states = len(emissions)
    for s in range(states):
        incoming = previous[s + 2] + previous[s + 1] + may_skip[s] * previous[s]
        current[s + 2] = incoming * emissions[s]
    total = current.sum()
    scale = 1.0 / total
    for s in range(states):
        value = current[s + 2] * scale
        current[s + 2] = value if value > FLUSH_THRESHOLD else 0.0
    return float(total)


@inlined
def _may_skip(symbols: Array) -> Array:
    """A path can jump over a blank only between two different labels."""
    allowed = np.zeros(len(symbols))
    for s in range(3, len(symbols), 2):
        allowed[s] = symbols[s] != symbols[s - 2]
    return allowed


@inlined
def _sequence_loss(probs: Array, labels: Array, grad: Array) -> float:
    frames, states = len(probs), 2 * len(labels) + 1
    symbols = np.zeros(states, np.int64)
    for i in range(len(labels)):
        symbols[2 * i + 1] = labels[i]
    emissions = np.empty(states)

    alpha, may_skip, loss = np.zeros((frames + 1, states + 2)), _may_skip(symbols), 0.0
    alpha[0, 2] = 1.0
    for t in range(frames):
        for s in range(states):
            emissions[s] = probs[t, symbols[s]]
        loss -= np.log(_advance(alpha[t], may_skip, emissions, alpha[t + 1]))
    loss -= np.log(alpha[frames, states] + alpha[frames, states + 1])

    # The backward pass is the same recursion over reversed labels and frames.
    symbols = symbols[::-1].copy()
    beta, may_skip = np.zeros((2, states + 2)), _may_skip(symbols)
    beta[frames % 2, 2] = 1.0
    occupancy = np.empty(probs.shape[1])
    for t in range(frames - 1, -1, -1):
        for s in range(states):
            emissions[s] = probs[t, symbols[s]]
        _advance(beta[(t + 1) % 2], may_skip, emissions, beta[t % 2])
        occupancy.fill(0.0)
        for s in range(states):
            occupancy[symbols[s]] += alpha[t + 1, states + 1 - s] * beta[t % 2, s + 2]
        for c in range(len(occupancy)):
            if occupancy[c] > 0.0:
                occupancy[c] /= probs[t, c]  # both passes included this frame's emission
        overlap = occupancy.sum()
        if not overlap > MIN_OVERLAP:
            return np.nan
        for c in range(len(occupancy)):
            grad[t, c] = probs[t, c] - occupancy[c] / overlap
    return loss


@kernel
def forward_backward(
    probs: Array, offsets: Array, labels: Array, label_offsets: Array, loss: Array, grad: Array
) -> None:
    """Write each sequence's loss and its gradient with respect to the logits. NaN is underflow."""
    for i in prange(len(loss)):
        start, end = offsets[i], offsets[i + 1]
        sequence_labels = labels[label_offsets[i] : label_offsets[i + 1]]
        loss[i] = _sequence_loss(probs[start:end], sequence_labels, grad[start:end])
