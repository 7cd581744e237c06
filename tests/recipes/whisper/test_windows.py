"""Training examples hold what Whisper's runtimes expect."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainloom.ops.cross_entropy import IGNORE_INDEX
from trainloom.recipes.whisper.config import MAX_TOKENS, WindowConfig
from trainloom.recipes.whisper.data import MAX_TEXT_TOKENS
from trainloom.recipes.whisper.decode import without_loop
from trainloom.recipes.whisper.examples import Utterance, Windows
from trainloom.recipes.whisper.importers import byte_tokenizer
from trainloom.recipes.whisper.vocabulary import Vocabulary
from trainloom.recipes.whisper.windows import WINDOW, WindowMaker

CLEAN = WindowConfig(noise_probability=0)
CLIPS = st.tuples(st.floats(0.1, 30), st.integers(1, MAX_TEXT_TOKENS - 1))


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary(byte_tokenizer())


class Clips:
    """Clip n has one letter of its own, and the constant value n + 1."""

    def __init__(self, sizes):
        self.lengths = np.float32([seconds for seconds, _ in sizes])
        self.texts = [chr(65 + n) * letters for n, (_, letters) in enumerate(sizes)]
        self.digests = np.arange(len(sizes), dtype=np.uint64)

    def __getitem__(self, row):
        pcm = np.full((int(self.lengths[row] * 16000), 1), 1024 * (row + 1), np.int16)
        return Utterance(pcm, self.texts[row])


def draw(vocabulary, sizes, seed, config=CLEAN):
    windows = Windows(Clips(sizes), np.arange(len(sizes)), 0)
    maker = WindowMaker(vocabulary, vocabulary.languages["ru"], config)
    return maker.draw(*windows[seed % len(windows)], np.random.default_rng(seed))


@given(st.lists(CLIPS, min_size=1, max_size=8), st.integers(0, 10**6))
def test_any_window_is_well_formed(vocabulary, sizes, seed):
    samples, inputs, targets = draw(vocabulary, sizes, seed)
    assert 0 < len(samples) <= WINDOW
    assert len(inputs) == len(targets) <= MAX_TOKENS
    assert inputs.count(vocabulary.start) == 1
    assert vocabulary.start not in targets
    start = inputs.index(vocabulary.start)
    assert set(targets[:start]) <= {IGNORE_INDEX}
    assert start <= MAX_TOKENS // 2
    assert targets[start] in (vocabulary.languages["ru"], vocabulary.no_speech)
    first = start + 3 + (vocabulary.no_timestamps in inputs)
    assert targets[first - 1 :] == [*inputs[first:], vocabulary.end]
    times = [vocabulary.seconds(x) for x in inputs[first:] if x > vocabulary.end]
    assert times == sorted(times)
    assert bool(times) != (vocabulary.no_timestamps in inputs)
    assert not times or times[-1] <= 30
    assert times[::2] == [0, *times[1::2]][: len(times[::2])]  # no gaps
    assert bool(vocabulary.decode(inputs[first:])) != (targets[start] == vocabulary.no_speech)


@given(st.integers(0, 10**6))
def test_each_text_lies_between_the_times_of_its_audio(vocabulary, seed):
    config = replace(CLEAN, timestamps_probability=1, previous_probability=0, silence_probability=0)
    samples, inputs, _ = draw(vocabulary, [(2 + n, 3) for n in range(5)], seed, config)
    for first in range(3, len(inputs) - 5, 6):
        start, end = (vocabulary.seconds(inputs[first + offset]) for offset in (0, 5))
        row = ord(vocabulary.decode(inputs[first : first + 5])[0]) - 65
        heard = samples[int((start + 0.03) * 16000) : int((end - 0.03) * 16000)]
        clip = heard[np.flatnonzero(heard)[0] + 480 :]  # after the pause
        assert len(clip) / 16000 == pytest.approx(2 + row, rel=0.15)
        np.testing.assert_allclose(clip, (row + 1) / 32, atol=0.01)


def test_windows_are_mostly_full_and_some_are_not(vocabulary):
    windows = [draw(vocabulary, [(3, 5)] * 20, seed) for seed in range(100)]
    seconds = [3 * len(vocabulary.decode(x for x in w.targets if x >= 0).split()) for w in windows]
    assert np.median(seconds) >= 21
    assert {0, 3} <= set(seconds)
    assert 0 < sum(vocabulary.previous in window.inputs for window in windows) < 100


@given(st.lists(st.floats(0.1, 30), min_size=1, max_size=26))
def test_an_epochs_groups_hold_each_clip_once(lengths):
    windows = Windows(Clips([(x, 1) for x in lengths]), np.arange(len(lengths)), 3)
    groups = [windows.rows[windows[index][1]] for index in range(len(windows))]
    assert sorted(itertools.chain(*groups)) == list(range(len(lengths)))


@given(st.lists(st.sampled_from(["<|en|>", "<|0.00|>", "<|endoftext|>", "Өө", ", ", "𐐀"])))
def test_text_stays_text(vocabulary, parts):
    tokens = vocabulary.encode(text := "".join(parts).strip())
    assert max(tokens) < vocabulary.end
    assert vocabulary.decode(tokens) == text


def test_a_loop_is_cut_to_its_first_turn():
    assert without_loop([9, 8, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1]) == [9, 8, 1, 2, 3]
    assert without_loop([9, 1, 2, 1, 2]) == [9, 1, 2, 1, 2]
