import json

import numpy as np
import pytest
import torch
import transformers

from tests.support import RHYMES, converge, distance, make, train
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.saved_model import open_model
from trainloom.recipes.bert.model import Bert
from trainloom.recipes.bert.objective import add_special_tokens
from trainloom.recipes.loading import load_model
from trainloom.recipes.registry import get_spec

QUESTION = "Red foxes [MASK] over fences. [SEP] Small birds."


def logits(recipe, model, pairs):
    """The logits of every token, and the hidden states of each [CLS], from one packed batch."""
    rows = [add_special_tokens(recipe.subwords, *recipe.subwords.encode(pair)) for pair in pairs]
    rows = [
        row._replace(masked_positions=np.arange(len(row.tokens)), targets=row.tokens)
        for row in rows
    ]
    firsts, states = recipe.hidden_states(model, recipe.collate([rows]))
    return model.token_logits(states)[: sum(len(row.tokens) for row in rows)], firsts


@pytest.mark.parametrize("architecture", ["classic", "modern"])
def test_an_export_equals_the_run_and_comes_back_whole(architecture, prose, cli, tmp_path):
    flags = "--model.architecture", architecture, "--text.fold", "yeh,case"
    run, out = train("bert", prose, tmp_path / "run", 15, *flags), tmp_path / "out"
    cli("export", run, "--format", "transformers", "--out", out)
    reference, loading = transformers.AutoModelForMaskedLM.from_pretrained(
        out, output_loading_info=True
    )
    assert not loading["missing_keys"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    pairs = [(RHYMES[0], RHYMES[1] + " مي‌روم آب"), ("RED\u200f", RHYMES[2])]
    inputs = tokenizer(*map(list, zip(*pairs, strict=True)), padding=True, return_tensors="pt")
    recipe, model, _ = load_model(str(run), {}, Reporter())
    actual, firsts = logits(recipe, model, pairs)
    expected = reference(**inputs).logits[inputs["attention_mask"].bool()]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    if architecture == "classic":
        both = transformers.BertForPreTraining.from_pretrained(out)(**inputs)
        torch.testing.assert_close(model.pair_logits(firsts), both.seq_relationship_logits)

    best = transformers.pipeline("fill-mask", out, device="cpu")(QUESTION)[0]
    for source in (run, out):
        first = json.loads(cli("fill", source, QUESTION, "--json")[0])["masks"][0][0]
        assert first == {
            "token": best["token_str"],
            "probability": pytest.approx(best["score"], 1e-3),
        }
    assert "masked_accuracy" in cli("eval", out, prose)[0]


@pytest.fixture
def published(tmp_path):
    """As old models on the Hub are saved: with gamma and beta, and only a vocab.txt."""
    words = sorted({word for line in RHYMES for word in line.lower().strip(".").split()})
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *words]
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.BertConfig(vocab_size=len(pieces), intermediate_size=40, **sizes)
    model, folder = transformers.BertForPreTraining(config).eval(), tmp_path / "published"
    config.save_pretrained(make(folder, {"vocab.txt": "\n".join(pieces)}))
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
        for name, x in model.state_dict().items()
    }
    torch.save(old, folder / "pytorch_model.bin")
    return folder, model, pieces


def test_init_continues_a_published_model_with_its_tokenizer_or_a_new_one(
    published, prose, cli, tmp_path
):
    folder, reference, pieces = published
    start = "train", "bert", prose, "--init", folder, "--steps", 1, "--optim.lr", 1e-9
    assert "warning" not in cli(*start, "--out", tmp_path / "same")[1]
    cli(*start, "--out", tmp_path / "new", "--text.tokenizer", "bpe")
    embeddings = reference.get_input_embeddings().weight
    for name in ("same", "new"):
        recipe, model, _ = load_model(str(tmp_path / name), {}, Reporter())
        assert (recipe.subwords.pieces == pieces) == (name == "same")
        embedding = model.tokens.weight[recipe.subwords.pieces.index("foxes")]
        torch.testing.assert_close(embedding, embeddings[pieces.index("foxes")])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"hidden_act": "relu"}, "hidden_act relu"),
        ({"num_hidden_layers": 3}, "lacks bert.encoder.layer.2"),
        ({"model_type": "gpt2"}, "is a gpt2"),
    ],
)
def test_a_model_that_differs_is_refused(change, cause, published, cli):
    path = published[0] / "config.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change), encoding="utf-8")
    assert cause in cli("fill", published[0], QUESTION, status=2)[1]


def test_picobert_trains_and_its_export_is_refused(prose, cli, tmp_path):
    run = train("bert", prose, tmp_path / "run", 2, "--model.architecture", "pico")
    words = "export", run, "--format", "transformers", "--out", tmp_path / "out"
    assert "no model like PicoBERT" in cli(*words, status=2)[1]


@pytest.mark.parametrize(
    ("preset", "millions"), [("picobert", 197), ("bert-base", 110), ("bert-mini", 11)]
)
def test_published_sizes(preset, millions):
    config = get_spec("bert").loaded_presets()[preset]
    with torch.device("meta"):
        model = Bert(config.model, config.text.size, True)
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6) == millions


@pytest.mark.learns
def test_a_trained_model_fills_and_scores(two_documents, cli, tmp_path, check_score):
    bert = converge("bert", two_documents, tmp_path, 150)
    out = cli("fill", bert, "Red foxes [MASK] over [MASK].", "--top", 2)[0]
    assert [table.split()[1] for table in out.split("\n\n")] == ["jump", "fences"]
    scores = json.loads(cli("eval", bert, two_documents, "--json")[0])
    check_score("masked accuracy", scores["masked_accuracy"], above=0.9)
    check_score("next-sentence accuracy", scores["next_sentence_accuracy"], above=0.7)
    assert "has no [MASK]" in cli("fill", bert, "Red [mask].", status=2)[1]
    assert "over the model's 512" in cli("fill", bert, "a " * 600 + "[MASK]", status=2)[1]


@pytest.mark.full
@pytest.mark.parametrize("flags", [(), ("--hardware.shard",), ("--hardware.workers", 1)], ids=str)
def test_two_processes_learn_like_one(flags, prose, tmp_path):
    sgd = "--optim.name", "sgd"
    single = train("bert", prose, tmp_path / "one", 5, *sgd)
    distributed = train("bert", prose, tmp_path / "two", 5, *sgd, "--processes", 2, *flags)
    assert distance(single, distributed) < 1e-5
    assert open_model(single, Reporter()).assets == open_model(distributed, Reporter()).assets


@pytest.mark.full
def test_multilingual_bert_equals_its_library():
    name, pair = "google-bert/bert-base-multilingual-cased", ("تهران پایتخت ایران است.", "Yes.")
    inputs = transformers.AutoTokenizer.from_pretrained(name)(*pair, return_tensors="pt")
    expected = transformers.AutoModelForMaskedLM.from_pretrained(name)(**inputs).logits[0]
    recipe, model, _ = load_model(name, {"hardware.device": "cpu"}, Reporter())
    torch.testing.assert_close(logits(recipe, model, [pair])[0], expected, atol=1e-3, rtol=1e-3)


@pytest.mark.full
def test_the_demo(cli, tmp_path):
    assert cli("demo", "bert", "--out", tmp_path, "--budget", "5s")[0].count("%") == 10
