"""Monotonic alignment search against the Cython monotonic-alignment-search package.

Each side gets the same scores in its own layout. The peer is timed at its bare kernel, without the
masking and conversions of its PyTorch wrapper.
"""

import numpy as np
import torch
from monotonic_alignment_search.core import maximum_path_c

from benchmarks.common import machine, race, ratio
from trainloom.ops.monotonic import durations

BATCHES = {"32 sentences": (32, 200, 600), "128 words": (128, 11, 30)}  # clips, tokens, frames


def compare(clips, tokens, frames):
    rng = np.random.default_rng(0)
    fractions = rng.uniform(0.5, 1, clips)
    token_counts, frame_counts = (np.int32(fractions * longest) for longest in (tokens, frames))
    padded = rng.standard_normal((clips, tokens, frames), np.float32)
    flat = [x[:n, :t].T.ravel() for x, n, t in zip(padded, token_counts, frame_counts, strict=True)]
    inputs = torch.from_numpy(np.concatenate(flat)), np.int64(frame_counts), np.int64(token_counts)

    def peer():
        paths = np.zeros(padded.shape, np.int32)
        maximum_path_c(paths, padded.copy(), token_counts, frame_counts)  # it overwrites its scores
        return paths

    expected = [path[:n].sum(1) for path, n in zip(peer(), token_counts, strict=True)]
    assert np.array_equal(durations(*inputs), np.concatenate(expected)), "the paths differ"
    times = race({"peer": peer, "trainloom": lambda: durations(*inputs)}, rounds=40)
    return ratio(times["peer"], times["trainloom"])


if __name__ == "__main__":
    print(machine())
    for name, shape in BATCHES.items():
        print(
            "{0}: {2:.1f}x ({1:.1f} to {3:.1f}), on the same paths".format(name, *compare(*shape))
        )
