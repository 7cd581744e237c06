"""Metrics against the reference libraries', windows, and the contrastive loss."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics.sequence_labeling import get_entities, precision_recall_fscore_support
from sklearn.metrics import f1_score

import trainloom
from tests.encoders import make_tokenizer
from tests.support import train
from trainloom.recipes.classify import scores
from trainloom.recipes.embed import retrieval
from trainloom.recipes.shared.encoders.rows import Row
from trainloom.recipes.tag.entities import entities_in, entity_scores
from trainloom.recipes.tag.windows import windowed_items
from trainloom.text.tokenizer import Subwords, finalize
from trainloom.text.words import word_spans

TAGS = st.sampled_from(["O", *(f"{prefix}-{label}" for prefix in "BIES" for label in ("X", "Y-Z"))])


@given(st.lists(st.lists(st.tuples(TAGS, TAGS), min_size=1), min_size=1))
def test_entities_equal_seqevals(sentences):
    right, chosen = ([[pair[side] for pair in x] for x in sentences] for side in (0, 1))
    assert [(x.label, x.first, x.end - 1) for x in entities_in(right[0])] == get_entities(right[0])
    expected = precision_recall_fscore_support(right, chosen, average="micro", zero_division=0)
    ours = entity_scores(right, chosen)[0]
    assert (ours["precision"], ours["recall"], ours["f1"]) == pytest.approx(expected[:3])


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("abcd")), min_size=1))
def test_macro_f1_equals_scikit_learns(pairs):
    right, chosen = zip(*pairs, strict=True)
    ours = scores.metrics([(x,) for x in right], [(x,) for x in chosen])
    assert ours["f1"] == pytest.approx(f1_score(right, chosen, average="macro"))


@pytest.mark.parametrize("kind", ["wordpiece", "unigram", "bytes"])
@given(
    st.lists(st.sampled_from(["foxes", "unseenword", "the", ",", "سلام"]), min_size=1, max_size=80),
    st.integers(8, 30),
)
def test_windows_give_each_word_its_first_token_once(kind, words, max_tokens):
    subwords, text = Subwords(finalize(make_tokenizer(kind), {})), " ".join(words)
    row = Row("", (text,), tuple(words), word_spans(text))

    def first_tokens(limit, training):
        items = list(windowed_items([row], subwords, limit, training))
        assert max(len(x) for item in items for x in item.sequences) <= limit
        assert sum((item.row.labels for item in items), ()) == row.labels
        assert all((item.word_tokens > 0).all() for item in items)
        return [x for item in items for x in np.concatenate(item.sequences)[item.word_tokens]]

    assert (
        first_tokens(max_tokens, True)
        == first_tokens(max_tokens, False)
        == first_tokens(9999, False)
    )


def test_ranks_count_ties_and_hard_negatives_but_not_other_positives():
    rows = [Row("", ("q", "a")), Row("", ("q", "b")), Row("", ("r", "c", "n"))]
    vectors = {"q": [1, 0], "r": [0, 1], "a": [9, 0], "b": [8, 5], "c": [0, 5], "n": [0, 6]}
    ranking = retrieval.by_embeddings(
        rows, [np.array([vectors[x] for x in row.texts]) for row in rows]
    )
    assert (ranking.ranks.tolist(), ranking.best) == ([1, 1, 3], ["a", "a", "n"])
    assert ranking.metrics() == pytest.approx(
        {"recall_at_1": 2 / 3, "recall_at_10": 1, "mrr": 7 / 9}
    )


@given(
    st.lists(st.lists(st.sampled_from("abcdef"), min_size=1).map(" ".join), min_size=2, unique=True)
)
def test_bm25_follows_its_formula(texts):
    documents, query = [text.split() for text in texts], ["a", "b", "b"]
    mean = np.mean(list(map(len, documents)))

    def score(words, term):
        holding = sum(term in other for other in documents)
        idf = math.log(1 + (len(texts) - holding + 0.5) / (holding + 0.5))
        return (
            idf
            * words.count(term)
            * 2.2
            / (words.count(term) + 1.2 * (0.25 + 0.75 * len(words) / mean))
        )

    expected = [sum(score(words, term) for term in query) for words in documents]
    best = retrieval.by_bm25([Row("", ("A b, b", *texts))]).best[0]
    assert expected[texts.index(best)] == pytest.approx(max(expected), rel=1e-5)


def test_a_matching_text_is_no_negative(pairs, tmp_path):
    recipe = trainloom.load(train("embed", pairs, tmp_path, 1, "--loss.temperature", 0.05)).recipe
    # The first two share an anchor, and the last one's hard negative is the first one's positive.
    keys = torch.tensor([[1, 3, 0], [1, 5, 0], [7, 9, 3]])
    terms = recipe.contrast({"embeddings": torch.zeros(3, 3, 4), "keys": keys})
    assert float(terms["anchor"]) == pytest.approx(math.log(2 * 2 * 4))
    assert float(terms["positive"]) == pytest.approx(math.log(2 * 2 * 3))
