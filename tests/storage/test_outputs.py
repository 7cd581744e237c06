"""Outputs destroy nothing."""

import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import toy
from tests.support import contents, make
from trainloom import TrainloomError
from trainloom.storage.outputs import Outputs, distinct


@pytest.fixture
def desk(trained, corpus, tmp_path, monkeypatch):
    """The current folder, with a run, a copy of its model, a recording and a text."""
    shutil.copytree(trained, tmp_path / "run")
    shutil.copytree(trained / "model", tmp_path / "model")
    shutil.copy(corpus / "0.wav", tmp_path / "a.wav")
    make(tmp_path, {"words.txt": "ab c\n", "texts/more.txt": "ba\n"})
    (tmp_path / "soft.txt").symlink_to("words.txt")
    (tmp_path / "into-run.json").symlink_to("run/run.json")
    os.link(tmp_path / "words.txt", tmp_path / "hard.txt")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("transcribe run a.wav --out run/run.json", "belongs to the run"),
        ("transcribe model a.wav --out into-run.json", "belongs to the run"),
        ("transcribe run a.wav --out run/config.json", "belongs to the run"),
        ("transcribe run a.wav --out run/assets/a.txt", "belongs to the run"),
        ("transcribe run a.wav --out model/alphabet.json", "belongs to the model"),
        ("transcribe run a.wav --out run/model/config.json", "belongs to the model"),
        ("transcribe run a.wav --decode.lm words.txt --out words.txt", "input words.txt"),
        ("transcribe run a.wav --decode.lm words.txt --out soft.txt", "input words.txt"),
        ("transcribe run a.wav --decode.lm soft.txt --out hard.txt", "input soft.txt"),
        ("transcribe run a.wav --decode.lm texts --out texts/more.txt", "input texts"),
        ("speak run hello --voice a.wav --out a.wav", "input a.wav"),
        ("lm words.txt --out hard.txt", "input words.txt"),
        ("lm texts --out texts/more.txt", "input texts"),
        ("export run --format onnx --out model/model.safetensors", "belongs to the model"),
        ("report run --out run/summary.json", "belongs to the run"),
        ("segment run a.wav --out run/assets/clips", "belongs to the run"),
        ("eval run texts --out texts", "input texts"),
        ("average run --out run/checkpoints/step-00000099", "belongs to the run"),
        ("record blocks --out run/tensorboard", "belongs to the run"),
        ("rollout run --video run/samples/step-00000001/a.mp4", "belongs to the run"),
        ("demo --out run/assets", "belongs to the run"),
        ("train asr texts --out run/assets/new", "belongs to the run"),
    ],
)
def test_inputs_runs_and_models_are_refused(cli, desk, line, message):
    before = contents(desk)
    assert message in cli(*line.split(), status=2)[1]
    assert contents(desk) == before


@pytest.mark.parametrize(
    "line",
    [
        "report run",
        "report run --out run/other.html",
        "transcribe run a.wav --out run",
        "transcribe model a.wav --out model/a.srt",
        "transcribe run a.wav --out run.json",
        "lm texts --out texts/words.arpa",
    ],
)
def test_harmless_commands_can_be_repeated_without_a_backup(cli, desk, line):
    cli(*line.split())
    cli(*line.split())
    assert not [*desk.rglob("*.bak"), *desk.rglob(".tmp-*")]


def test_corrected_subtitles_are_kept_each_time(cli, desk):
    for number in (1, 2):
        make(desk, {"a.srt": f"correction {number}"})
        assert f"kept as a.srt.{number}.bak" in cli("transcribe", "run", "a.wav", "--out=a.srt")[1]
    assert [(desk / f"a.srt.{n}.bak").read_text() for n in (1, 2)] == [
        "correction 1",
        "correction 2",
    ]
    assert "-->" in (desk / "a.srt").read_text(encoding="utf-8")


def test_all_that_an_exporter_writes_follows_the_rule(desk):
    notes = []
    outputs = Outputs(["words.txt"], notes.append)
    with outputs.staged(desk / "texts") as draft:
        make(draft.parent, {"texts/more.txt": "new", "texts.json": "{}"})
    assert (desk / "texts" / "more.txt.1.bak").read_text() == "ba\n"
    assert ((desk / "texts.json").read_text(), len(notes)) == ("{}", 1)
    before = contents(desk)
    with pytest.raises(TrainloomError, match="input"), outputs.staged(desk / "words.bin") as draft:
        make(draft.parent, {"words.bin": "weights", "words.txt": "labels"})
    assert contents(desk) == before


def test_a_file_in_a_runs_model_outlives_further_training(tmp_path):
    data, run = toy.numbers(tmp_path / "numbers.txt"), tmp_path / "run"
    toy.train(data, run, steps=1)
    Outputs([], print).write(run / "model" / "model.onnx", b"graph")
    toy.train(data, run, steps=2)
    assert (run / "model" / "model.onnx").read_bytes() == b"graph"


def test_names_that_clash_get_a_free_number():
    stems = ["a", "a", "a-2", "A", "\xe9", "e\u0301", "b", "b.txt/c"]
    names = ["a", "a-3", "a-2", "A-4", "\xe9", "e\u0301-2", "b-2", "b.txt/c"]
    assert distinct(stems, ".txt") == [name + ".txt" for name in names]


@given(st.lists(st.text("aA-23", min_size=1, max_size=3)))
def test_names_never_collide(stems):
    assert len({name.lower() for name in distinct(stems, ".txt")}) == len(stems)
