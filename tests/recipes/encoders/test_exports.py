"""Our models equal those of transformers and sentence-transformers, on the way in and out."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from tokenizers import Tokenizer

import trainloom
from tests.encoders import TYPES
from tests.support import make, train
from trainloom.errors import TrainloomError

TEXTS = ["the foxes jump over the old harbours today at dawn", "rain", "Ann met </s> Bo"]
QUICK = ("xlm-roberta", "modernbert")
ALL_TYPES = [x if x in QUICK else pytest.param(x, marks=pytest.mark.full) for x in TYPES]


def tuned(recipe, data, parent, tmp_path, *flags):
    flags = "--init", parent, "--validation.share", 0, *flags
    return train(recipe, data, tmp_path / "run", 3, *flags)


def from_onnx(run, tmp_path):
    folder = trainloom.export(run, "onnx", tmp_path / "onnx")
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        TEXTS, padding=True, return_tensors="np"
    )
    return onnxruntime.InferenceSession(folder / "model.onnx").run(None, dict(inputs))[0], inputs


def check_classifier(run, tmp_path):
    ours = [x["probabilities"] for x in trainloom.load(run).predict(TEXTS)]
    folder = trainloom.export(run, "transformers", tmp_path / "out")
    pipeline = transformers.pipeline("text-classification", str(folder), top_k=None)
    for scores, expected in zip(pipeline(TEXTS, batch_size=3), ours, strict=True):
        assert {x["label"]: x["score"] for x in scores} == pytest.approx(expected, abs=2e-4)
    return ours


@pytest.mark.parametrize("model_type", ALL_TYPES)
def test_a_classifier(model_type, parent_of, labelled, tmp_path):
    run = tuned("classify", labelled, parent_of(model_type), tmp_path)
    if model_type == "mpnet":
        with pytest.raises(TrainloomError, match="--format onnx"):
            check_classifier(run, tmp_path)
    else:
        check_classifier(run, tmp_path)
    ours = [
        [x for _, x in sorted(y["probabilities"].items())]
        for y in trainloom.load(run).predict(TEXTS)
    ]
    logits, _ = from_onnx(run, tmp_path)
    np.testing.assert_allclose(torch.tensor(logits).softmax(1), ours, atol=1e-4)
    assert np.ptp(ours, axis=0).max() > 0.01, "the texts' scores are too alike to compare"


def test_several_labels_first_token_pooling_and_trimming(parent_of, tmp_path):
    rows = "text,labels\nfoxes sail,a|b\nfoxes,a\nships sail,b\ncold rain,[]\n"
    data = make(tmp_path, {"a.csv": rows}) / "a.csv"
    flags = "--encoder.pooling", "cls", "--encoder.trim", "true"
    ours = check_classifier(tuned("classify", data, parent_of("bert"), tmp_path, *flags), tmp_path)
    assert any(abs(sum(scores.values()) - 1) > 0.01 for scores in ours)


@pytest.mark.parametrize("model_type", ALL_TYPES)
def test_a_tagger(model_type, parent_of, tagged, tmp_path):
    run = tuned("tag", tagged, parent_of(model_type), tmp_path)
    folder = trainloom.export(run, "transformers", tmp_path / "out")
    pipeline = transformers.pipeline("token-classification", str(folder), ignore_labels=[])
    logits, inputs = from_onnx(run, tmp_path)
    for number, text in enumerate(TEXTS[:2]):
        tokens, scores = pipeline(text), torch.tensor(logits[number]).softmax(1)
        for word in trainloom.load(run).predict(text)["words"]:
            token = next(token for token in tokens if token["end"] > word["start"])
            assert token["entity"] == word["tag"]
            assert token["score"] == pytest.approx(word["probability"], abs=1e-4)
            assert scores[token["index"]].max() == pytest.approx(word["probability"], abs=1e-4)
    assert logits.shape[:2] == inputs["input_ids"].shape


@pytest.mark.parametrize("model_type", ALL_TYPES)
def test_an_embedder(model_type, parent_of, pairs, tmp_path):
    from sentence_transformers import SentenceTransformer

    run = tuned("embed", pairs, parent_of(model_type), tmp_path)
    ours = [x["embedding"] for x in trainloom.load(run).predict(TEXTS)]
    folder = trainloom.export(run, "sentence-transformers", tmp_path / "out")
    np.testing.assert_allclose(SentenceTransformer(str(folder)).encode(TEXTS), ours, atol=1e-5)
    np.testing.assert_allclose(from_onnx(run, tmp_path)[0], ours, atol=1e-5)


def test_a_sentence_transformer_may_lower_the_case(parent_of, tmp_path):
    config = {"modules.json": "[]", "sentence_bert_config.json": '{"do_lower_case": true}'}
    folder = make(shutil.copytree(parent_of("bert"), tmp_path / "parent"), config)
    upper, lower = trainloom.load(folder, recipe="embed").predict(["RAIN", "rain"])
    assert upper["embedding"] == pytest.approx(lower["embedding"], abs=1e-6)


@pytest.mark.parametrize("pooling", ["cls", "max"])
def test_a_sentence_transformer_keeps_its_modules(pooling, parent_of, pairs, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    encoder = modules.Transformer(str(parent_of("bert")), max_seq_length=8)
    layers = [encoder, modules.Pooling(32, pooling), modules.Dense(32, 12), modules.Normalize()]
    (reference := SentenceTransformer(modules=layers)).save(
        str(tmp_path / "parent"), create_model_card=False
    )
    imported = trainloom.load(tmp_path / "parent", recipe="embed").predict(TEXTS[:2])
    np.testing.assert_allclose(
        [x["embedding"] for x in imported], reference.encode(TEXTS[:2]), atol=1e-5
    )
    assert [x["truncated"] for x in imported] == [True, False]

    run = tuned("embed", pairs, tmp_path / "parent", tmp_path)
    ours = [x["embedding"] for x in trainloom.load(run).predict(TEXTS)]
    folder = trainloom.export(run, "transformers", tmp_path / "out")
    np.testing.assert_allclose(SentenceTransformer(str(folder)).encode(TEXTS), ours, atol=1e-5)


@pytest.mark.parametrize("model_type", ALL_TYPES)
def test_training_the_used_rows_equals_training_the_table(model_type, parent_of, tagged, tmp_path):
    """Against transformers' own model and PyTorch's SGD, on the same batch."""
    parent = tmp_path / "parent"
    config = transformers.AutoConfig.from_pretrained(parent_of(model_type))
    for name in config.to_dict():
        if "dropout" in name:
            setattr(config, name, 0.0)
    transformers.AutoModelForMaskedLM.from_pretrained(
        parent_of(model_type), config=config
    ).save_pretrained(parent)
    transformers.AutoTokenizer.from_pretrained(parent_of(model_type)).save_pretrained(parent)
    words = {"foxes": "B-x", "jump": "O", "over": "O"}
    data = make(tmp_path, {"a.conll": "".join(f"{k} {x}\n" for k, x in words.items())}) / "a.conll"
    settings = {"optim.name": "sgd", "optim.momentum": 0, "optim.clip_norm": None}
    settings |= {"optim.lr": 1e-3, "schedule.warmup_steps": 0, "hardware.precision": "fp32"}
    settings |= {"init": parent, "preset": "tiny", "validation.share": 0, "quiet": True}
    one, two = (
        trainloom.train("tag", data, tmp_path / str(n), steps=n, **settings) for n in (1, 2)
    )
    reference, ours = (
        transformers.AutoModelForTokenClassification.from_pretrained(
            trainloom.export(model, "transformers", tmp_path / f"out-{model.parent.name}")
        )
        for model in (one, two)
    )
    encoding = Tokenizer.from_file(str(parent / "tokenizer.json")).encode(" ".join(words))
    labels = torch.full((1, len(encoding.ids)), -100)
    for number, tag in enumerate(words.values()):
        labels[0, encoding.word_to_tokens(number)[0]] = reference.config.label2id[tag]
    reference(torch.tensor([encoding.ids]), labels=labels).loss.backward()
    table = reference.get_input_embeddings().weight
    step = ours.get_input_embeddings().weight - table
    torch.testing.assert_close(step, -1e-3 * 768 / 32 * table.grad, atol=1e-6, rtol=1e-2)
    assert step.abs().max() > 1e-4


@pytest.mark.parametrize("architecture", ["modern", "classic", "transformers"])
def test_a_bert_run_is_a_parent(architecture, parent_of, prose, pairs, tmp_path):
    flags = ["--model.architecture", architecture]
    if architecture == "transformers":
        flags += ["--init", parent_of("xlm-roberta"), "--objective.next-sentence", "false"]
    parent = train("bert", prose, tmp_path / "bert", 2, *flags)
    run = tuned("embed", pairs, parent, tmp_path, "--optim.lr", "1e-20")
    folder = trainloom.export(parent, "transformers", tmp_path / "out")
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(TEXTS[0], return_tensors="pt")
    mean = (
        transformers.AutoModel.from_pretrained(folder)(**inputs)
        .last_hidden_state[0]
        .mean(0)
        .detach()
    )
    np.testing.assert_allclose(
        trainloom.load(run).predict(TEXTS[0])["embedding"], mean / mean.norm(), atol=1e-5
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "gpt2"}, "no text encoder"),
        ({"model_type": "bart"}, "no text encoder"),
        ({"model_type": "new", "auto_map": {"AutoModel": "code.Model"}}, "never runs"),
    ],
)
def test_other_models_are_refused(config, message, labelled, cli, tmp_path):
    make(tmp_path, {"parent/config.json": json.dumps(config)})
    flags = "--init", tmp_path / "parent", "--out", tmp_path / "run"
    assert message in cli("train", "classify", labelled, *flags, status=2)[1]
