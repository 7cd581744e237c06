import itertools

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from trainloom.ops import monotonic

SHAPES = st.lists(st.tuples(st.integers(1, 40), st.integers(0, 60)), min_size=1, max_size=20)


def durations(scores, prior_weight=0):
    sizes = np.array([matrix.shape for matrix in scores]).T.copy()
    return monotonic.durations(
        torch.cat([matrix.flatten() for matrix in scores]), *sizes, prior_weight
    )


@given(shapes=SHAPES, seed=st.integers(0, 99), ties=st.booleans())
def test_kernel_equals_reference(shapes, seed, ties):
    rng = np.random.default_rng(seed)
    scores = [rng.standard_normal((tokens + extra, tokens), np.float32) for tokens, extra in shapes]
    scores = [matrix.round() if ties else matrix for matrix in scores]
    expected = np.concatenate(list(map(monotonic.durations_reference, scores)))
    assert durations(list(map(torch.from_numpy, scores))).tolist() == expected.tolist()


def test_it_finds_the_best_of_all_paths(device):
    scores = torch.randn(9, 4, generator=torch.Generator().manual_seed(0))
    all_durations = (np.diff([0, *cuts, 9]) for cuts in itertools.combinations(range(1, 9), 3))
    best = max(
        all_durations, key=lambda candidate: scores[range(9), np.repeat(range(4), candidate)].sum()
    )
    assert durations([scores.to(device)]).tolist() == best.tolist()


def test_the_prior_evens_out_flat_scores_and_nan_still_gives_a_path():
    assert durations([torch.zeros(30, 10)], prior_weight=1).tolist() == [3] * 10
    assert durations([torch.full((7, 3), torch.nan)]).tolist() == [1, 1, 5]
