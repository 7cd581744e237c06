import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainloom import TrainloomError
from trainloom.recipes.asr.beam import ngram_step
from trainloom.text.arpa import is_arpa, parse_arpa, write_arpa
from trainloom.text.decoding import read_lines
from trainloom.text.ngram import START, estimate
from trainloom.text.sentences import sentences

PRUNED = """
\\data\\
ngram 1=4
ngram 2=1
ngram 3=1

\\1-grams:
-99\t<s>\t-0.5
-1\t</s>
-0.6\ta\t-0.25
-0.7 b\t-0.125

\\2-grams:
-0.2\t<s> a\t-0.0625

\\3-grams:
-0.1\ta b a

\\end\\
"""


def log10(model, *words):
    """Of the last word, after <s> and the others."""
    tree, node = model.tree(), 1 + START
    for word in words:
        score, node = ngram_step(tree, node, model.words.index(word))
    return score / math.log(10)


@given(
    text=st.lists(st.lists(st.sampled_from("abcde"), max_size=6), min_size=1, max_size=30),
    order=st.integers(1, 4),
    history=st.lists(st.integers(0, 9), max_size=4),
)
def test_probabilities_sum_to_one_and_survive_the_file(tmp_path_factory, text, order, history):
    model, path = estimate(text, order), tmp_path_factory.mktemp("lm") / "a.arpa.gz"
    write_arpa(model, path)
    reloaded = parse_arpa(read_lines(path, None, ""), path)
    before = [model.words[index % len(model.words)] for index in history]
    scores = [[log10(lm, *before, word) for word in model.words] for lm in (model, reloaded)]
    assert sum(10**score for score in scores[0]) == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(*scores, atol=1e-4)


def test_kneser_ney_by_hand():
    model = estimate([["a", "b"], ["a", "b"], ["c", "b"]], 2)
    # b follows two of the five kinds of bigram. Discounts are 0.5 for one and 1 for two.
    assert 10 ** log10(model, "a", "b") == pytest.approx((2 - 1) / 2 + 1 / 2 * (2 - 1) / 5)
    assert 10 ** log10(model, "a", "<unk>") == pytest.approx(1 / 2 * (3 * 0.5 + 1) / 5)


def test_backing_off_in_a_pruned_model():
    model = parse_arpa(PRUNED.splitlines(), Path("lm"))
    assert log10(model, "a") == pytest.approx(-0.2)
    assert log10(model, "a", "b") == pytest.approx(-0.0625 - 0.25 - 0.7)
    assert log10(model, "a", "b", "a") == pytest.approx(-0.1)
    assert log10(model, "a", "b", "b") == pytest.approx(-0.125 - 0.7)
    assert log10(model, "<unk>") == pytest.approx(-0.5 - 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PRUNED.partition("-0.1\t")[0], "cut off"),
        (PRUNED.replace("-0.2\t", "x\t"), "lm:14: expected a log10"),
        (PRUNED.replace("-0.2\t", "nan\t"), "lm:14: expected a log10"),
        (PRUNED.replace("a b a", "a z a"), "lm:17: 'z' is not a 1-gram"),
        (PRUNED.replace("3=1", "3=900000000"), "over the limit"),
        (PRUNED.replace("3=1", "3=" + "9" * 5000), "lm:5: the number of n-grams is over"),
        (PRUNED.replace("3=1", "999=1"), "lm:5: the order is over the limit"),
        (PRUNED.replace("1=4", "1=2"), "lm:10: the header declares only 2 1-grams"),
        (PRUNED.replace("2-grams", "3-grams"), "lm:13: .* the next section should begin"),
        (PRUNED.replace("1=4", "1=-4"), "declares no 1-grams"),
        ("mmap lm http://kheafield.com/code", "KenLM binary"),
    ],
)
def test_bad_files_are_reported(tmp_path, content, message):
    (path := tmp_path / "lm").write_text(content, encoding="utf-8")
    with pytest.raises(TrainloomError, match=message):
        assert is_arpa(path) and parse_arpa(read_lines(path, None, ""), path)  # noqa: PT018


def test_sentences_keep_their_punctuation_and_lines():
    lines = ["Chapter One", "", "Dr. Bat came. «Сайн уу?» 안녕하세요.", "no stop", "again none"]
    numbered = list(sentences(lines))
    assert numbered[:2] == [(1, "Chapter One"), (3, "Dr. Bat came.")]
    assert numbered[-2:] == [(4, "no stop"), (5, "again none")]
    assert " ".join(text for _, text in numbered) == " ".join(filter(None, lines))


def test_wrapped_lines_are_joined():
    import textwrap

    prose = [
        f"Sentence number {n} goes on for rather longer than one short line." for n in range(9)
    ]
    numbered = list(sentences(["A Title", *textwrap.wrap(" ".join(prose), 50)]))
    assert [text for _, text in numbered] == ["A Title", *prose]
    assert [line for line, _ in numbered[:3]] == [1, 2, 3]
