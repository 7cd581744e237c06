import json
import os
import shutil
import subprocess
import sys

import jiwer
import numpy as np
import pytest
import soundfile
import torch

from tests.support import (
    RecordingReporter,
    add_rows,
    converge,
    listing,
    make_corpus,
    make_voices,
    metrics,
    tones,
    train,
)
from trainloom.engine.runs.saved_model import open_model

TINY = ("--preset", "tiny")


@pytest.mark.learns
def test_a_trained_model_transcribes_unseen_clips(cli, corpus, tmp_path, check_score):
    run = converge("asr", corpus, tmp_path / "run", 160, "--optim.ema-decay", 0.9)
    clips = listing(make_corpus(tmp_path / "new", 30, seed=1))
    lines = cli("transcribe", run, *clips)[0].splitlines()
    scores = json.loads(cli("eval", run, tmp_path / "new", "--json")[0])
    assert scores["count"] == len(lines) == 30
    assert scores["cer"] == jiwer.cer(list(clips.values()), lines)
    assert scores["wer"] == jiwer.wer(list(clips.values()), lines)
    check_score("cer", scores["cer"], below=0.1)


def test_run_model_folder_and_last_checkpoint_are_one_model(cli, corpus, tmp_path):
    run = train("asr", corpus, tmp_path / "run", 8, "--optim.ema-decay", 0.9)
    copy = shutil.copytree(run / "model", tmp_path / "copy")
    last = run / "checkpoints" / "step-00000008"
    assert len({cli("eval", model, corpus, "--json")[0] for model in (run, copy)}) == 1
    greedy = "--json", "--decode.lm", "none"  # a checkpoint has no tuned decoding weights
    assert len({cli("eval", model, corpus, *greedy)[0] for model in (run, last)}) == 1


def test_references_are_normalised_and_outliers_count(cli, trained, tmp_path):
    for name in ("1", "2", "3"):
        soundfile.write(tmp_path / f"{name}.wav", tones("ab"), 16000)
    add_rows(
        tmp_path, "file_name,text", '1.wav,"AB!"', "2.wav,abz", f"3.wav,{'ab' * 40}", "4.wav,a"
    )
    scores = json.loads(cli("eval", trained, tmp_path, "--json")[0])
    assert (scores["count"], len(scores["skipped"]), len(scores["outliers"])) == (3, 1, 2)
    assert scores["cer"] == jiwer.cer(["ab", "abz", "ab" * 40], ["ab"] * 3)
    assert scores["loss"] > 0


def test_one_bad_file_keeps_the_other_lines_in_place(cli, trained, corpus):
    good = corpus / "0.wav"
    out, err = cli("transcribe", trained, good, corpus / "metadata.csv", good, status=2)
    assert out == "{0}\n{0}".format(cli("transcribe", trained, good)[0])
    assert "metadata.csv: not readable as audio" in err


def test_bad_rows_are_named_and_skipped_before_training(cli, tmp_path):
    data = make_corpus(tmp_path / "data", 4)
    (data / "junk.wav").write_bytes(b"junk")
    soundfile.write(data / "long.wav", np.zeros(31 * 8000), 8000)
    add_rows(data, "junk.wav,a", "\x1b[2J[red].wav,a", "0.wav,?", f"1.wav,{'a' * 99}", "long.wav,a")
    report = json.loads(cli("prepare", "asr", data, "--json")[0])
    assert report["usable"] == 4
    causes = ["not readable", "no such", "no words", "cannot be spoken", "--corpus.max-seconds"]
    for line, (cause, skipped) in enumerate(zip(causes, report["skipped"], strict=True), 6):
        assert f"metadata.csv:{line} " in skipped["where"]
        assert cause in skipped["why"]

    _, err = cli("train", "asr", data, "--out", tmp_path / "run", *TINY, "--steps", 1)
    assert err.index("junk.wav") < err.index("parameters") < err.index("Training 1/1")
    assert "\\x1b[2J[red].wav" in err
    assert len((tmp_path / "run" / "skipped.jsonl").read_bytes().splitlines()) == 5


def test_no_usable_data(cli, tmp_path):
    add_rows(tmp_path, "file_name,text", "gone.wav,a")
    _, err = cli("train", "asr", tmp_path, "--out", tmp_path / "run", status=2)
    assert "gone.wav" in err
    assert "no usable data" in err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train ars x --out y", "Did you mean asr?"),
        ("train asr x", "--out"),
        ("train asr x --out y --preset smal", "Did you mean small?"),
        ("train asr x --out y --batch.sise 3", "Did you mean --batch.size?"),
        ("train asr x --out y --batch.micro_size=0", "--batch.micro-size cannot be '0'"),
        ("train asr x --out y --steps 3 --budget 1m", "not both"),
        ("train asr x --out y --budget 10", "not a duration"),
        ("train asr x --out y --config z", "z: No such file"),
        ("train asr x --out y --init z", "z does not exist"),
        ("train asr x --out y", "x does not exist"),
        ("eval . x", "is not a trained model"),
    ],
)
def test_mistakes_get_a_short_message(cli, words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out, err = cli(*words.split(), status=2)
    assert message in err
    assert (out, len(err.splitlines()), os.listdir()) == ("", 1, [])


@pytest.mark.parametrize(
    "words", ["", "train asr", "prepare", "eval", "transcribe", "demo", "check asr"]
)
def test_help_does_not_import_torch(words):
    command = [sys.executable, "-X", "importtime", "-m", "trainloom", *words.split(), "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "usage: trainloom" in done.stdout
    assert "torch" not in done.stderr
    assert words or "numpy" not in done.stderr


def test_init_keeps_the_rows_of_shared_characters(cli, trained, tmp_path):
    data = make_corpus(tmp_path / "data", 20)
    text = (data / "metadata.csv").read_text(encoding="utf-8")
    (data / "metadata.csv").write_text(text.replace("b", "x"), encoding="utf-8")
    run = tmp_path / "run"
    flags = ("--init", trained, "--freeze", "head,feedback", "--steps", 1)
    cli("train", "asr", data, "--out", run, *flags)
    old, new = (open_model(path, RecordingReporter()).weights() for path in (trained, run))
    for name in ("head.weight", "head.bias", "feedback.weight"):  # blank, space, a, c, ö
        assert torch.equal(new[name][[0, 1, 2, 3, 5]], old[name][[0, 1, 2, 4, 5]])


@pytest.mark.parametrize("preset", ["small", "base", "quartznet5x5", "crnn"])
def test_every_design_trains_and_loads(cli, corpus, tmp_path, preset):
    flags = ("--preset", preset, "--steps", 1, "--batch.size", 2)
    cli("train", "asr", corpus, "--out", tmp_path, *flags)
    assert metrics(tmp_path)[-1]["grad_norm"] > 0
    assert cli("transcribe", tmp_path, corpus / "0.wav")[0].count("\n") == 1


def test_demo(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("trainloom.recipes.asr.demo.NUM_TRAIN", 30)
    out, err = cli("demo", "--out", tmp_path, "--budget", "1s")
    assert "synthetic" in err
    assert "trainloom train asr YOUR_FOLDER" in err
    assert "wer" in out
    seen, unseen = (set(listing(tmp_path / split).values()) for split in ("train", "test"))
    assert (len(seen), len(unseen), seen & unseen) == (30, 40, set())


def test_a_run_inside_its_own_data_resumes(cli, tmp_path):
    data = make_voices(tmp_path, 6)
    for steps in (1, 2):
        train("flow-tts", data, data / "run", steps)
    record = json.loads(cli("check", "asr", data, "--json")[0])
    assert (record["usable"], record["unused"]) == (12, [])
