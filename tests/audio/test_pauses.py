import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trainloom.audio.pauses import split_at_pauses

RATE = 1000


@given(
    parts=st.lists(
        st.tuples(st.integers(200, 25_000), st.integers(400, 40_000)), min_size=1, max_size=12
    ),
    block=st.integers(500, 20_000),
    floor=st.sampled_from([0, 1e-3]),
)
def test_all_speech_is_kept_once_in_bounded_phrases(parts, block, floor):
    rng = np.random.default_rng(0)
    speech = np.concatenate([np.repeat([True, False], sizes) for sizes in parts])
    samples = np.float32(rng.normal(size=len(speech)) * np.where(speech, 0.1, floor))
    coverage = np.zeros(len(speech), int)
    for start, phrase in split_at_pauses(
        np.split(samples, range(block, len(samples), block)), RATE, 5, 10
    ):
        span = slice(round(start * RATE), round(start * RATE) + len(phrase))
        assert np.array_equal(phrase, samples[span])
        assert 0 < len(phrase) <= 10 * RATE
        coverage[span] += 1
    assert coverage.max() == coverage[speech].min() == 1


def test_cuts_fall_in_the_longest_pauses():
    sizes = [2000, 200, 2000, 600, 2000, 300, 1000, 5000]
    speech = np.repeat([True, False] * 4, sizes)
    samples = np.float32(
        np.random.default_rng(0).normal(size=len(speech)) * np.where(speech, 0.1, 1e-4)
    )
    spans = [
        (start, start + len(phrase) / RATE)
        for start, phrase in split_at_pauses([samples], RATE, 5, 10)
    ]
    np.testing.assert_allclose(spans, [(0, 4.45), (4.55, 8.35)], atol=0.04)
