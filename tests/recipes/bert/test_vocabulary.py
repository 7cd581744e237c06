"""Continuing a masked model of transformers, with its own, a trimmed or a new vocabulary."""

import json

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import trainloom
from tests.encoders import ROLES, TEXTS, TYPES, make_tokenizer, write_encoder
from tests.support import RHYMES, distance, make
from trainloom.cli.main import main
from trainloom.text.tokenizer import (
    Subwords,
    TokenizerConfig,
    finalize,
    open_tokenizer,
    train_tokenizer,
)
from trainloom.text.trimming import trim
from trainloom.text.vocabulary_mapping import map_vocabulary

KINDS = {"wordpiece": ("the", "##s"), "unigram": ("▁the", "s"), "bytes": ("Ġthe", "s")}
OTHERS = [x for x in TYPES if x not in ("bert", "modernbert", "xlm-roberta")]
STILL = "--steps", 1, "--optim.lr", "1e-20", "--validation.share", 0


def subwords_of(kind):
    return Subwords(finalize(make_tokenizer(kind), {}))


@pytest.mark.parametrize("kind", KINDS)
def test_entries_match_by_text_and_word_start(kind):
    old = subwords_of(kind)
    new = Subwords(train_tokenizer(["the foxes thefoxes سلام"] * 3, TokenizerConfig(size=99)))
    mapping = map_vocabulary(old, new)
    sources = {
        x: [old.pieces[id_] for id_ in ids]
        for x, ids in zip(new.pieces, mapping.sources, strict=True)
    }
    assert (sources["the"], sources["##s"]) == tuple([piece] for piece in KINDS[kind])
    assert [sources[new.names[role]] for role in ROLES] == [[name] for name in ROLES.values()]
    for word in ("thefoxes", "سلام"):
        assert sources[word] == [old.pieces[id_] for id_ in old.encode([" " + word])[0]]
    for piece, ids in zip(new.pieces, mapping.sources, strict=True):
        assert not (piece.startswith("##") and old.begins_word[ids].any()), piece
    assert 5 < mapping.num_matched < len(new)


def test_special_tokens_have_the_roles_that_their_files_give(tmp_path):
    roles = ROLES | {"cls": "<bos>", "sep": "<eos>", "mask": "<hide>"}
    tokenizer = make_tokenizer("unigram", roles)
    tokenizer.add_tokens(["<s>", "</s>"])  # HTML tags, as in Gemma's vocabulary
    config = {"bos_token": "<bos>", "sep_token": {"content": "<eos>"}, "mask_token": "<hide>"}
    make(
        tmp_path,
        {"tokenizer.json": tokenizer.to_str(), "tokenizer_config.json": json.dumps(config)},
    )
    subwords = Subwords(stored := open_tokenizer(str(tmp_path)))
    assert (subwords.names, len(subwords)) == (roles, tokenizer.get_vocab_size())
    make(tmp_path, {"alone/tokenizer.json": stored})
    assert Subwords(open_tokenizer(str(tmp_path / "alone"))).names == roles
    assert Subwords(trim(subwords, ["the"])).names == roles


@pytest.mark.parametrize("kind", KINDS)
@given(st.lists(st.sampled_from(" ".join(TEXTS).split()), min_size=1, max_size=6).map(" ".join))
def test_a_trimmed_tokenizer_splits_its_text_as_before(kind, text):
    old = subwords_of(kind)
    new = Subwords(trim(old, [text]))
    before, after = ([x.pieces[id_] for id_ in x.encode([text])[0]] for x in (old, new))
    assert before == after
    assert len(new) < len(old)
    assert new.ids["unk"] not in new.encode(["distant harbours"])[0]
    assert map_vocabulary(old, new).num_matched == len(new)


def masked_logits(folder, text):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(text.replace("[MASK]", tokenizer.mask_token), return_tensors="pt")
    logits = transformers.AutoModelForMaskedLM.from_pretrained(folder)(**inputs).logits
    row = logits[inputs["input_ids"] == tokenizer.mask_token_id][0].tolist()
    return dict(zip(tokenizer.convert_ids_to_tokens(range(len(row))), row, strict=True))


@pytest.mark.parametrize(
    "model_type", ["xlm-roberta", *(pytest.param(x, marks=pytest.mark.full) for x in OTHERS)]
)
def test_a_trimmed_model_equals_its_parent(model_type, prose, cli, tmp_path):
    parent, run, text = (
        write_encoder(tmp_path / "parent", model_type),
        tmp_path / "run",
        "Red[MASK]",
    )
    assert (
        "Trimmed"
        in cli("train", "bert", prose, "--init", parent, "--out", run, "--text.trim", *STILL)[1]
    )
    whole, trimmed = (
        masked_logits(parent, text),
        masked_logits(trainloom.export(run, "transformers", tmp_path / "out"), text),
    )
    assert len(trimmed) < len(whole)
    assert trimmed == pytest.approx({piece: whole[piece] for piece in trimmed}, abs=1e-4)
    ordinary = torch.tensor(list(trimmed.values())).softmax(0)[len(ROLES) :]
    assert trainloom.load(run).fill(text)[0][0]["probability"] == pytest.approx(
        float(ordinary.max()), abs=1e-5
    )


@pytest.mark.full
@pytest.mark.parametrize("recipe", ["bert", "classify", "tag"])
def test_a_sharded_pretrained_encoder_trains_like_a_whole_one(recipe, data, tmp_path):
    parent = write_encoder(tmp_path / "parent", "xlm-roberta")
    rates = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    make(
        parent,
        {"config.json": json.dumps(json.loads((parent / "config.json").read_bytes()) | rates)},
    )
    flags = ["--init", parent, "--steps", 3, "--optim.name", "sgd", "--optim.lr", 1e-3]
    flags += ["--hardware.precision", "fp32", "--validation.keep-best", "false"]
    for name, more in {"one": [], "two": ["--processes", 2, "--hardware.shard"]}.items():
        words = "train", recipe, data, "--out", tmp_path / name, *flags, *more
        assert main(list(map(str, words))) == 0
    assert distance(tmp_path / "one", tmp_path / "two") < 1e-6


def test_a_new_tokenizer_keeps_the_states_of_shared_words(cli, tmp_path):
    parent, run = write_encoder(tmp_path / "parent", "xlm-roberta"), tmp_path / "run"
    data = make(tmp_path, {"text/a.txt": "\n".join(RHYMES * 3)}) / "text"
    flags = "--init", parent, "--out", run, "--text.tokenizer", "wordpiece", *STILL
    assert "from the mean of their old pieces" in cli("train", "bert", data, *flags)[1]
    old, new = (
        transformers.pipeline("feature-extraction", str(folder))("Red foxes jump")
        for folder in (parent, trainloom.export(run, "transformers", tmp_path / "out"))
    )
    torch.testing.assert_close(new, old, atol=1e-5, rtol=0)
