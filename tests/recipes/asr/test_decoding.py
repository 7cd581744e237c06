import itertools
import json
import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import RecordingReporter, make
from trainloom.recipes.asr import beam
from trainloom.recipes.asr.config import AsrConfig, DecodeConfig
from trainloom.recipes.asr.decode import Decoder, align, greedy
from trainloom.recipes.asr.language_model import make_scorer
from trainloom.text.alphabet import Alphabet
from trainloom.text.arpa import write_arpa
from trainloom.text.ngram import END, START, UNKNOWN, estimate

ALPHABET = Alphabet.fit(["ab"])
MODEL = estimate([["ab", "a"], ["b", "ab"], ["ab", "a", "bb"]], 2)
SCORER = make_scorer(
    MODEL, {word: index for index, word in enumerate(MODEL.words) if index > END}, ALPHABET
)


def language_score(text):
    """A word is a known one, or <unk> spelt out."""
    total, node = 0, 1 + START
    for word in text.split():
        letters, spelt = 1 + START, 0
        for char in [*(SCORER.characters[SCORER.starts[ALPHABET.ids[c]], 0] for c in word), END]:
            score, letters = beam.ngram_step(SCORER.spelling, letters, char)
            spelt += score
        score, after = beam.ngram_step(SCORER.words, node, UNKNOWN)
        score += spelt
        if word in MODEL.words:
            word_score, after = beam.ngram_step(SCORER.words, node, MODEL.words.index(word))
            score = np.logaddexp(score, word_score)
        total, node = total + score, after
    return total + beam.ngram_step(SCORER.words, node, END)[0]


def prior_score(text):
    total, node = 0, 0
    for char in "".join(word + " " for word in text.split()):
        letter = SCORER.characters[SCORER.starts[ALPHABET.ids[char]], 1]
        score, node = beam.ngram_step(SCORER.prior, node, letter)
        total += score
    return total


@given(
    seed=st.integers(0, 999), weight=st.sampled_from([0.0, 0.7]), bonus=st.sampled_from([0.0, 1.5])
)
def test_a_wide_beam_finds_the_best_of_all_texts(seed, weight, bonus):
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(4), 5).astype(np.float32)
    sums = defaultdict(float)
    for path in itertools.product(range(4), repeat=5):
        sums[ALPHABET.decode(key for key, _ in itertools.groupby(path))] += probabilities[
            range(5), path
        ].prod()
    weights = beam.Weights(weight, weight / 2, bonus)

    def score(text):
        terms = language_score(text), -prior_score(text), len(text.split())
        return np.log(sums[text]) + np.dot(weights, terms)

    labels = beam.search(probabilities, SCORER, weights, 1000, 4, 0.0, 1e-30)
    assert ALPHABET.decode(labels) == max(sums, key=score)


@given(seed=st.integers(0, 999))
def test_aligning_the_greedy_labels_gives_the_greedy_path(seed):
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(3), 12).astype(np.float32)
    path, labels = np.zeros(12, int), greedy(probabilities)
    for label, (first, end) in zip(labels, align(probabilities, labels), strict=True):
        path[first:end] = label
    assert path.tolist() == probabilities.argmax(1).tolist()


def test_greedy_decoding():
    assert ALPHABET.decode(greedy(np.eye(4)[[1, 2, 2, 0, 2, 1, 0, 1, 3, 1]])) == "aa b"


def decoder(path, alphabet=ALPHABET):
    listener = RecordingReporter()
    return Decoder(
        replace(AsrConfig(), decode=DecodeConfig(str(path))), alphabet, {}, listener
    ), listener.text


def test_the_language_model_settles_a_close_call_with_pieces_too(tmp_path):
    (tmp_path / "text.txt").write_text("Abb, abb.\n" * 9, encoding="utf-8")
    pieces = Alphabet(["", " ", "a", "b", "ab"])
    probabilities = np.float32([[0, 0, 0, 0, 1], [1, 0, 0, 0, 0], [0, 0, 0.6, 0.4, 0]])
    assert pieces.decode(greedy(probabilities)) == "aba"
    assert pieces.decode(decoder(tmp_path / "text.txt", pieces)[0](probabilities)) == "abb"


@pytest.mark.parametrize(
    ("words", "warning"),
    [("ab a", ""), ("AB A", "normalised"), ("ab я", "lacks я"), ("я ю", "is not used")],
)
def test_words_that_do_not_fit_the_alphabet_are_named(tmp_path, words, warning):
    write_arpa(estimate([words.split()], 2), tmp_path / "lm.arpa")
    decode, messages = decoder(tmp_path / "lm.arpa")
    assert warning in messages
    assert bool(messages) == bool(warning)
    assert ALPHABET.decode(decode(np.eye(4, dtype=np.float32)[[2, 3, 1, 3]])) == "ab b"


def test_a_built_file_decodes_like_the_corpus_it_came_from(cli, trained, corpus, tmp_path):
    arpa = tmp_path / "lm.arpa"
    assert len(json.loads(cli("lm", corpus, "--out", arpa, "--json")[0])["ngrams"]) == 3
    flags = ("--decode.lm-weight", 2, "--json")
    from_arpa, from_corpus = (
        cli("eval", trained, corpus, "--decode.lm", lm, *flags)[0] for lm in (arpa, corpus)
    )
    assert from_arpa == from_corpus
    assert json.loads(from_arpa)["cer"] == 0
    assert (
        "this command's input" in cli("lm", corpus, "--out", corpus / "metadata.csv", status=2)[1]
    )


def test_a_model_is_built_from_transcripts_and_never_from_their_listing(cli, tmp_path):
    files = {"k/wav.scp": "u /far/a.wav", "k/text": "u said", "README.txt": "Licensed under"}
    listing = make(tmp_path / "list", {"all.txt": "a.wav|said"}) / "all.txt"
    for source in (make(tmp_path / "kaldi", files), listing):
        cli("lm", source, "--out", arpa := tmp_path / "a.arpa", "--order", 1)
        assert set(re.findall(r"\t(\w+)", arpa.read_text(encoding="utf-8"))) == {"said"}
    assert "not plain text" in cli("lm", arpa, "--out", tmp_path / "b.arpa", status=2)[1]
