"""Training a finished run for longer, or on more data, by the command that a refusal prints."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import soundfile
import torch

from tests import toy
from tests.support import add_rows, contents, make, metrics, run_fingerprint, tones, train
from trainloom.engine.runs.checkpoint import Checkpoint
from trainloom.recipes import registry

DECAYING = "--schedule.name=cosine", "--schedule.warmup-steps=1"


def pasted(message):
    program, *words = shlex.split(message.strip().splitlines()[-1])
    assert program == "trainloom"
    return words


def tensors_at(run, step):
    return Checkpoint.open(run / "checkpoints" / f"step-{step:08d}").tensors()


def test_longer(cli, corpus, tmp_path):
    run = train("asr", corpus, tmp_path / "my run", 4, *DECAYING, "--log.every-steps=1")
    before = contents(run)
    refusal = cli("train", "asr", corpus, "--out", run, "--steps", 8, status=2)[1]
    ending = cli(*pasted(refusal))[1]
    assert contents(run) == before
    rates = [line["lr"] for line in metrics(tmp_path / "my run-2")]
    assert rates[4:] == rates[:4]
    for part in ("when it was forked: ", "one text for every clip: ", "trainloom transcribe '"):
        assert part in ending.partition("Curves and samples")[2]


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--model.width 48", "and --init"),
        ("--text.pieces 12", "and --init"),
        ("--steps 1", "a shorter run"),
        ("--seed 1 --epochs 3", "--seed 1 --epochs 3 --out"),
    ],
)
def test_a_refusal_offers_only_what_does_as_asked(cli, corpus, tmp_path, flags, advice):
    run = train("asr", corpus, tmp_path / "run", 2)
    assert advice in cli("train", "asr", corpus, "--out", run, *flags.split(), status=2)[1]


def test_a_pretrained_start_is_offered_with_the_settings_that_read_the_data(cli, corpus, tmp_path):
    flags = "--preset=tiny", "--steps=1", "--corpus.text-column=text", "--optim.lr=1e-9"
    ending = cli("train", "asr", corpus, "--out", tmp_path, *flags)[1]
    assert "--init openai/whisper-small --corpus.text-column text --budget 30m" in ending


def test_the_commands_name_a_recipes_file_by_its_path(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "USER_RECIPES", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    recipe = make(tmp_path / "my code", {"mine.py": Path(toy.__file__).read_bytes()}) / "mine.py"
    ending = cli("train", recipe, toy.numbers(tmp_path / "a.txt"), "--out", tmp_path / "run")[1]
    longer, usage = (shlex.split(x) for x in ending.splitlines() if x.startswith("  trainloom "))
    cli(*usage[1:3], tmp_path / "a.txt", *usage[4:])
    cli(*longer[1:])


def add_to(data, recipe):
    """Another letter and speaker, or another label and word."""
    if recipe == "asr":
        for number in range(4):
            soundfile.write(data / f"new{number}.wav", tones("ab c" + "a" * number), 16000)
            add_rows(data, f"new{number}.wav,aж c")
    elif recipe == "classify":
        rows = (json.dumps({"text": f"Ann met Bo {x}", "label": "ann"}) for x in range(6))
        return [make(data.parent / "more", {"a.jsonl": "\n".join(rows)})]
    elif recipe == "tag":
        rows = (f"Bo\tA-NEW\nold{x}\tO\n" for x in range(6))
        return [make(data.parent / "more", {"a.conll": "\n".join(rows)})]
    else:
        for number in range(4):
            make(data, {f"al/{number}.txt": "aж c"})
            soundfile.write(data / "al" / f"{number}.wav", tones("ab c" + "a" * number), 16000)
    return []


@pytest.mark.parametrize("recipe", ["asr", "flow-tts", "rwkv-tts", "speaker", "classify", "tag"])
def test_more_data_with_new_letters_speakers_or_labels(cli, recipe, data, tmp_path):
    source, data = data, tmp_path / "data" / data.name
    data.parent.mkdir()
    (shutil.copytree if source.is_dir() else shutil.copy)(source, data)
    run, fork = train(recipe, data, tmp_path / "run", 2, *DECAYING), tmp_path / "run-2"
    before, more = contents(run), add_to(data, recipe)
    refusal = cli("train", recipe, data, *more, "--out", run, status=2)[1]
    cli(*pasted(refusal), "--checkpoint.keep=9")
    assert contents(run) == before

    old, new = tensors_at(run, 2), tensors_at(fork, 2)
    grown = [key for key in old if old[key].shape != new[key].shape]
    assert {key.split("/")[0] for key in grown} >= {"model", "optimizer"}
    for key, tensor in old.items():
        assert torch.equal(new[key][: len(tensor)] if key in grown else new[key], tensor)
    assert not any(new[key][len(old[key]) :].any() for key in grown if "optimizer/" in key)
    cli("eval", fork, *(more or [data]))
    cli("train", recipe, data, *more, "--config", fork / "config.yaml", "--out", tmp_path / "again")
    assert run_fingerprint(tmp_path / "again") == run_fingerprint(fork)
    if recipe.endswith("tts"):
        _, said = cli("speak", fork, "aж", "--speaker", "al", "--out", tmp_path / "a.wav")
        assert "ж" not in said


def test_help_opens_with_an_example_and_ten_settings(recipe, capsys):
    from trainloom.cli.parser import parse

    def printed(flag):
        with pytest.raises(SystemExit):
            parse(["train", recipe, flag])
        return capsys.readouterr().out

    short = printed("--help")
    assert parse(shlex.split(short.splitlines()[0])[2:]).recipe == recipe
    assert short.partition("people change:")[2].count("\n  --") == 10
    assert "--optim.eps" not in short
    assert "--optim.eps" in printed("--help-all")
