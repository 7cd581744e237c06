import json
import re
import shutil
from collections import Counter

import numpy as np
import pytest
import soundfile

from tests.processes import Command
from tests.recipes.asr.test_recordings import random_texts, record
from tests.support import listing, make, run_fingerprint
from tests.tone_recogniser import ALL_BUT_THE_HEAD
from trainloom import Stopped
from trainloom.engine.learner import Learner
from trainloom.engine.recipe import Calibration
from trainloom.recipes.asr import tuning
from trainloom.recipes.asr.recipe import AsrRecipe

TEXTS = random_texts(24)


@pytest.fixture
def folder(tmp_path):
    """A long recording, a short one, hiss, and a file that is no audio."""
    make(folder := tmp_path / "untranscribed", {"broken.wav": "no"})
    record(folder / "long.wav", TEXTS[1:])
    record(folder / "short.flac", TEXTS[:1])
    soundfile.write(folder / "hiss.wav", np.random.default_rng(0).normal(0, 3e-3, 30 * 8000), 8000)
    return folder


@pytest.fixture
def words(trained, corpus, folder):
    flags = "--init", trained, "--freeze", ALL_BUT_THE_HEAD, "--steps", 4
    return "train", "asr", corpus, "--untranscribed", folder, "--checkpoint.every-steps", 1, *flags


@pytest.fixture
def scores(monkeypatch):
    """The validation score of each round, which a test fills in."""
    by_round = []

    def calibrate(recipe, *_):
        return Calibration({}, {"cer": by_round[recipe.config.round]})

    monkeypatch.setattr(AsrRecipe, "calibrate", calibrate)
    return by_round


def weights(run):
    return (run / "model" / "model.safetensors").read_bytes()


def test_the_student_learns_what_the_teacher_hears(cli, words, corpus, folder, tmp_path):
    for path in listing(corpus):  # validation's clips among them
        shutil.copy(path, folder)
    stderr = cli(*words, "--out", run := tmp_path / "run", "--self-training.keep", 1)[1]
    assert "broken.wav" in stderr
    assert "as they have transcripts: 40" in stderr
    labels = json.loads((run / "rounds/1/assets/pseudo_labels.json").read_bytes())["texts"]
    others = Counter(labels) - Counter([*listing(corpus).values(), TEXTS[0]])
    # In the language of tones a pause is no space.
    assert "".join(others.elements()).replace(" ", "") == "".join(TEXTS[1:]).replace(" ", "")
    teacher, student = (
        int(json.loads((path / "summary.json").read_bytes())["facts"]["training"].split()[0])
        for path in (run, run / "rounds/1")
    )
    assert student == teacher + len(labels) - 40
    assert not list(run.glob("**/model/pseudo_labels.json"))


def test_a_test_splits_speech_is_left_out(cli, words, folder, tmp_path):
    rows = f"file_name,start,end,text,split\n{folder}/long.wav,0.1,29,a,test\n"
    make(tmp_path, {"more/metadata.csv": f"{rows}{folder}/short.flac,0,1,a,train\n"})
    flags = "--out", tmp_path / "run", "--self-training.rounds", 1, "--self-training.keep", 1
    stderr = cli(*words, tmp_path / "more", *flags)[1]
    labelled, left_out = re.search(r"(?s)labelled (\d+) of.*transcripts: (\d+)", stderr).groups()
    assert int(left_out) >= int(labelled) - 2 > 1


@pytest.mark.parametrize(
    ("by_round", "kept"), [([0.3, 0.3], 0), ([0.3, 0.2, 0.25], 1), ([0.3, 0.2, 0.1], 2)]
)
def test_a_round_is_kept_only_if_validation_improves(cli, words, scores, tmp_path, by_round, kept):
    scores += by_round
    cli(*words, "--out", run := tmp_path / "run")
    assert len(list((run / "rounds").iterdir())) == len(by_round) - 1
    assert json.loads((run / "model" / "config.json").read_bytes())["round"] == kept
    for number in range(1, len(by_round)):
        assert (weights(run) == weights(run / "rounds" / str(number))) == (number == kept)
    before = weights(run)
    assert "Training" not in cli(*words, "--out", run)[1]
    assert weights(run) == before


def test_rounds_tune_on_the_same_clips_within_a_tenth_of_the_budget(
    cli, words, corpus, tmp_path, monkeypatch
):
    samples = []

    def calibrate(recipe, _model, split, *_):
        samples.append(recipe._tuning_clips(split).lengths.tolist())
        return Calibration({}, {"cer": 0.5})

    monkeypatch.setattr(AsrRecipe, "calibrate", calibrate)
    monkeypatch.setattr(tuning, "SPEED", 100)
    flags = "--budget", "1s", "--valid", corpus, "--self-training.rounds", 1
    command = *words[:-2], *flags, "--out", tmp_path / "run"
    cli(*command)
    first, second = samples
    assert first == second
    assert 2 < sum(first) <= 0.1 * tuning.SPEED / 2
    assert "Training" not in cli(*command)[1]


def test_resumed_equals_unbroken(cli, words, scores, tmp_path, monkeypatch):
    """After each stop it goes on in another place."""
    scores += [0.3, 0.2, 0.1]
    cli(*words, "--out", whole := tmp_path / "whole")
    update, stops = Learner.update, [(0, 3), (1, 0), (1, 3), (2, 2)]  # (round, step)

    def stopping(learner, batch, lr_factor):
        if stops[:1] == [(learner.config.round, batch.step)]:
            del stops[0]
            raise Stopped
        return update(learner, batch, lr_factor)

    monkeypatch.setattr(Learner, "update", stopping)
    for attempt in range(len(stops)):
        cli(*words, "--out", run := tmp_path / str(attempt), status=75)
        run = run.rename(tmp_path / str(attempt + 1))
    cli(*words, "--out", run)
    for part in ("", "rounds/1", "rounds/2"):
        assert run_fingerprint(run / part) == run_fingerprint(whole / part)


def test_a_new_machine_gets_the_rounds_from_the_mirror(cli, words, scores, tmp_path):
    scores += [0.3, 0.2, 0.25]
    words += "--checkpoint.mirror", tmp_path / "mirror"
    cli(*words, "--out", tmp_path / "old")
    assert "Training" not in cli(*words, "--out", tmp_path / "new")[1]
    assert weights(tmp_path / "new") == weights(tmp_path / "old" / "rounds/1")


def test_mistakes(cli, words, folder, scores, tmp_path, monkeypatch):
    assert "--valid" in cli(*words, "--out", tmp_path / "a", "--validation.share", 0, status=2)[1]
    assert (
        "not a folder" in cli(*words, "--out", tmp_path / "a", "--untranscribed", "x", status=2)[1]
    )
    scores += [0.3]  # so round 1 ends before it has a model
    with pytest.raises(IndexError):
        cli(*words, "--out", tmp_path / "b")
    (folder / "short.flac").unlink()
    assert "has changed since round 1" in cli(*words, "--out", tmp_path / "b", status=2)[1]


@pytest.mark.full
def test_on_two_processes(words, tmp_path):
    output = Command(*map(str, words[1:]), "--out", tmp_path / "run", "--processes 2").finish()
    assert "Round 1 is dropped" in output
