"""Which symbol each audio frame belongs to, by a hidden Markov model with a state per symbol.

It sees only token ids, so it serves any codec, and ready tokens too. It is fitted from a flat start
by stochastic EM. A frame may cover several short symbols, of which all but one get no frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from trainloom.errors import TrainloomError
from trainloom.ops.jit import compiled

ALIGNER = "aligner.safetensors"
MAX_JUMP = 4  # symbols from one frame to the next
ITERATIONS = 30
PRIOR_FRAMES = 200  # of all symbols' tokens, mixed into each symbol's own
SHARPNESS = 3.0  # the power of the posterior from which a fitted aligner draws


@dataclass(frozen=True)
class Aligner:
    emissions: np.ndarray  # (symbols, tokens): how much likelier a token is than on average
    jumps: np.ndarray  # (symbols, MAX_JUMP + 1): probabilities

    @classmethod
    def fit(
        cls, pairs: Sequence[tuple[np.ndarray, np.ndarray]], symbols: int, tokens: int
    ) -> "Aligner":
        """`pairs` hold each clip's symbol ids, and a token for each of its frames."""
        rng = np.random.default_rng(0)
        paths = [np.arange(len(frames)) * len(ids) // len(frames) for ids, frames in pairs]
        for _ in range(ITERATIONS):
            counts, jumps = np.zeros((symbols, tokens)), np.ones((symbols, MAX_JUMP + 1))
            for (ids, frames), path in zip(pairs, paths, strict=True):
                np.add.at(counts, (ids[path], frames), 1)
                np.add.at(jumps, (ids[path[:-1]], np.diff(path).clip(max=MAX_JUMP)), 1)
            overall = (counts.sum(0) + 1) / (counts.sum() + tokens)
            totals = counts.sum(1, keepdims=True) + PRIOR_FRAMES
            emissions = (counts / overall + PRIOR_FRAMES) / totals
            aligner = cls(emissions.astype("f"), (jumps / jumps.sum(1, keepdims=True)).astype("f"))
            paths = [aligner.path(ids, frames, rng, 1) for ids, frames in pairs]
        return aligner

    @classmethod
    def from_bytes(cls, content: bytes) -> "Aligner":
        try:
            return cls(**safetensors.numpy.load(content))
        except (safetensors.SafetensorError, TypeError):
            raise TrainloomError(f"The model's {ALIGNER} is damaged. Copy it again.") from None

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(vars(self))

    def path(
        self,
        ids: np.ndarray,
        frames: np.ndarray,
        rng: np.random.Generator,
        sharpness: float = SHARPNESS,
    ) -> np.ndarray:
        """Each frame's index in `ids`. It never falls, and its ends are near those of `ids`."""
        if len(ids) > MAX_JUMP * len(frames):
            return np.arange(len(frames)) * len(ids) // len(frames)
        likelihoods = self.emissions[ids[None], frames[:, None]] ** np.float32(sharpness)
        jumps = self.jumps[ids] ** np.float32(sharpness)
        return _draw_path(likelihoods, jumps, rng.random(len(frames)))


@compiled
def _draw_path(likelihoods: np.ndarray, jumps: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Forward filtering, then backward sampling."""
    frames, states = likelihoods.shape
    forward = np.zeros((frames, states))
    for frame in range(frames):
        row = forward[frame]
        # Only states that the start can reach, and that can reach the end.
        for state in range(
            max(states - MAX_JUMP * (frames - frame), 0), min(MAX_JUMP * (frame + 1), states)
        ):
            total = 1e-250 if frame else 1e-2**state
            for jump in range(min(state, MAX_JUMP) + 1 if frame else 0):
                total += forward[frame - 1, state - jump] * jumps[state - jump, jump]
            row[state] = total * likelihoods[frame, state]
        row /= row.sum()
    path, weights = np.empty(frames, np.int64), np.empty(MAX_JUMP + 1)
    state = states - 1
    for frame in range(frames - 1, -1, -1):
        total = 0.0
        for jump in range(MAX_JUMP + 1):
            if jump <= state:
                chance = 1e-2**jump if frame == frames - 1 else jumps[state - jump, jump]
                total += forward[frame, state - jump] * chance
            weights[jump] = total
        state -= np.searchsorted(weights, (1 - uniforms[frame]) * total)
        path[frame] = state
    return path
