import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tests.support import make, run_fingerprint, train
from trainloom.engine.data.prepare import prepare
from trainloom.engine.reporter import Reporter
from trainloom.engine.start.resolve import resolve
from trainloom.recipes.bert import passages
from trainloom.recipes.bert.objective import mask_tokens, sentence_pair, single_sequence
from trainloom.recipes.registry import get_spec
from trainloom.text import store


def encoded(path, **flags):
    flags = {"train": [str(path)], "preset": "tiny", **flags}
    config, recipe_class = (
        resolve("bert", get_spec("bert").loaded_presets(), flags),
        get_spec("bert").recipe_class(),
    )
    read = prepare(recipe_class, config, Reporter())
    recipe = recipe_class(config, recipe_class.fit(config, read.train, Reporter()))
    return recipe, read.encoded(recipe_class, config, recipe.assets, Reporter())


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """Each word is a token that names its position. Some sentences and documents are extreme."""
    rng, words, lines = np.random.default_rng(0), [], []
    for document in range(60):
        sizes = rng.choice([2, 4, 7, 12, 25, 70], rng.integers(1, 8), p=[*[0.24] * 4, 0.02, 0.02])
        document_words = [f"D{document}w{position}" for position in range(sum(sizes))]
        lines.append(
            " ".join(
                " ".join(sentence) + "."
                for sentence in np.split(document_words, sizes.cumsum()[:-1])
            )
        )
        words += document_words
    files = {
        "text/a.txt": "\n".join(lines),
        "vocab.txt": "\n".join(["[UNK]", ".", *map(str.lower, words)]),
    }
    folder = make(tmp_path_factory.mktemp("numbered"), files)
    return *encoded(folder / "text", **{"text.tokenizer": str(folder)}), words


def word_positions(subwords, tokens):
    names = [subwords.pieces[token] for token in tokens]
    return [tuple(map(int, name[1:].split("w"))) for name in names if name != "."]


def test_passages_hold_every_token_once_and_validation_takes_whole_documents(numbered):
    recipe, data, words = numbered
    train, valid = (
        [
            word_position
            for position in range(len(split))
            for word_position in word_positions(
                recipe.subwords, single_sequence(recipe.subwords, split[position]).tokens[1:-1]
            )
        ]
        for split in (data.train, data.valid)
    )
    assert [f"D{document}w{position}" for document, position in sorted(train + valid)] == words
    assert valid
    assert not dict(train).keys() & dict(valid).keys()
    assert data.train.lengths.max() == 29


def test_pairs_are_real_balanced_and_alike_in_length(numbered):
    (recipe, data, _), rng = numbered, np.random.default_rng(0)
    subwords, sizes = recipe.subwords, {0: [], 1: []}
    cls, sep = subwords.ids["cls"], subwords.ids["sep"]
    for index in list(range(len(data.train))) * 20:
        row = sentence_pair(subwords, data.train, index, 29, rng)
        assert row.tokens[[0, row.second_start - 1, -1]].tolist() == [cls, sep, sep]
        assert len(row.tokens) <= 32
        a, b = row.tokens[1 : row.second_start - 1], row.tokens[row.second_start : -1]
        assert len(a)
        assert bool(len(b)) == (row.label >= 0)
        if (a := word_positions(subwords, a)) and (b := word_positions(subwords, b)):
            assert b[0] == (a[-1][0], a[-1][1] + 1) if row.label == 0 else b[0][0] != a[0][0]
            assert len(dict(a)) == len(dict(b)) == 1
            sizes[row.label].append(len(b))
    assert len(sizes[0]) / len(sizes[1]) == pytest.approx(1, abs=0.1)
    assert np.mean(sizes[0]) == pytest.approx(np.mean(sizes[1]), rel=0.1)


def test_masks_follow_the_settings_and_spare_special_tokens(numbered):
    (recipe, data, _), rng, counts = numbered, np.random.default_rng(0), Counter()
    subwords, config = recipe.subwords, replace(recipe.config.objective, mask_rate=0.3)
    for index in list(range(len(data.train))) * 10:
        row = sentence_pair(subwords, data.train, index, 29, rng)
        new = mask_tokens(subwords, row, config, rng)
        assert (
            len(mask_tokens(subwords, row, replace(config, mask_rate=1e-3), rng).masked_positions)
            == 1
        )
        assert (new.targets == row.tokens[new.masked_positions]).all()
        assert not subwords.special[new.targets].any()
        assert (
            np.delete(new.tokens, new.masked_positions)
            == np.delete(row.tokens, new.masked_positions)
        ).all()
        now = new.tokens[new.masked_positions]
        assert abs(len(now) - 0.3 * np.count_nonzero(~subwords.special[row.tokens])) <= 0.5
        counts["all"] += len(now)
        counts["hidden"] += np.count_nonzero(now == subwords.ids["mask"])
        counts["kept"] += np.count_nonzero(now == new.targets)
        counts["replaced"] += np.count_nonzero(~subwords.special[now] & (now != new.targets))
    shares = [counts[name] / counts["all"] for name in ("hidden", "replaced", "kept")]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.02)


def test_whole_words_are_masked_together(prose):
    recipe, data = encoded(prose, **{"text.size": 60, "objective.whole_words": True})
    subwords, rng, inner = recipe.subwords, np.random.default_rng(0), 0
    for index in range(len(data.train)):
        row = single_sequence(subwords, data.train[index])
        chosen = set(mask_tokens(subwords, row, recipe.config.objective, rng).masked_positions)
        for position in np.flatnonzero(~subwords.begins_word[row.tokens][2:]) + 2:
            assert (position in chosen) == (position - 1 in chosen)
            inner += position in chosen
    assert inner > 20


def test_scoring_ignores_the_masking_of_training_and_is_capped(prose):
    rows = []
    for flags in ({}, {"objective.mask_rate": 0.5, "objective.next_sentence": False}):
        recipe, data = encoded(prose, **flags, **{"validation.max_examples": 3})
        assert 0 < len(data.valid) <= 3
        rows.append(recipe.load(data.valid, 0, np.random.default_rng(0), False)[0])
    assert rows[0].tokens.tolist() == rows[1].tokens.tolist()
    assert len(rows[0].masked_positions) == round(0.15 * (len(rows[0].tokens) - 2))


@pytest.mark.parametrize(
    ("text", "cause"),
    [("One. Two. Three. " * 30, "is one document"), ("One.\nTwo.\nThree.\nFour.", "two sentences")],
    ids=["one document", "lone sentences"],
)
def test_a_corpus_without_pairs_says_so_and_trains_without(text, cause, cli, tmp_path):
    words = "bert", make(tmp_path, {"a.mn": text}) / "a.mn", "--preset", "tiny"
    assert cause in cli("check", *words)[0]
    assert cause in cli("train", *words, "--out", tmp_path / "run", status=2)[1]
    assert not (tmp_path / "run").exists()
    cli("train", *words, "--out", tmp_path / "run", "--objective.next-sentence", "false")


def test_a_stopped_prepare_keeps_its_blocks_and_their_size_changes_nothing(
    prose, cli, tmp_path, monkeypatch
):
    unbroken = run_fingerprint(train("bert", prose, tmp_path / "whole", 3))
    monkeypatch.setenv("TRAINLOOM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(store, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(passages, "THREADS", 1)
    real, made = passages._tokenize, []

    def tokenize(shard, bounds, *rest):
        made.append(bounds)
        if len(made) == 3:
            raise KeyboardInterrupt
        return real(shard, bounds, *rest)

    monkeypatch.setattr(passages, "_tokenize", tokenize)
    with pytest.raises(KeyboardInterrupt):
        cli("prepare", "bert", prose, "--preset", "tiny")
    cli("prepare", "bert", prose, "--preset", "tiny")
    count = len(made)
    assert run_fingerprint(train("bert", prose, tmp_path / "parts", 3)) == unbroken
    assert len(made) == count == len(set(made)) + 1 > 4


def test_check_reports_a_corpus_with_its_own_splits(cli, tmp_path):
    files = {
        "train/a.txt": "Ab cd. Ef gh.\nيک. یک.\nAb cd. Ef gh.\nSecret. Text.\nAb. Cd.",
        "dev/a.txt": "Ab ж.",
        "test/a.txt": "Secret. Text.",
        "train/a.pdf": "%PDF",
        "README.md": "About it.",
    }
    out, stderr = cli("check", "bert", make(tmp_path, files), "--json")
    report = json.loads(out)
    assert "the train split" in stderr
    assert [report[key] for key in ("usable", "sentences", "duplicates")] == [6, 11, 1]
    assert report["unknown_rate"] == 3 / report["tokens"]  # ж, and the two words kept for testing
    assert list(report["scripts"]) == ["Latin", "Arabic", "Cyrillic"]
    assert report["next_sentence"] == pytest.approx(
        {"true": 0.5, "false": 0.5, "unpaired": 0}, abs=0.04
    )
    assert [row["where"] for row in report["skipped"]] == [str(tmp_path / "train/a.pdf")]
    assert report["copies"][0]["where"].endswith("a.txt:3")
    assert "--text.fold yeh" in cli("check", "bert", tmp_path)[0]
