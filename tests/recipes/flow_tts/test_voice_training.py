import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr
import torch
from PIL import Image

from tests.support import (
    RecordingReporter,
    add_rows,
    distance,
    make_corpus,
    tones,
    train,
    write_vocos,
)
from trainloom.audio import espeak
from trainloom.engine.runs.saved_model import open_model


def fitted(run):
    return json.loads(open_model(run, RecordingReporter()).assets["voice.json"])


@pytest.mark.learns
def test_each_validation_saves_audio_and_images(fluent_voice, check_score):
    folders = sorted((fluent_voice / "samples").iterdir())
    assert [folder.name for folder in folders] == ["step-00000070", "step-00000140"]
    check_score("amplitude", soundfile.read(folders[-1] / "1.wav")[0].std(), above=0.01)
    for name in ("1-mels.png", "1-alignment.png"):
        with Image.open(folders[-1] / name) as image:
            assert np.asarray(image).std() > 10


def test_fine_tuning_adds_symbols_and_speakers_after_the_old_ones(voice, corpus, tmp_path):
    shutil.copytree(corpus, data := tmp_path / "data")
    soundfile.write(data / "new.wav", tones("aba"), 16000)
    add_rows(data, "new.wav,a!")
    flags = "--init", voice, "--freeze", "symbols", "--validation.share", 0, "--model.text-depth", 2
    old, new = fitted(voice), fitted(run := train("flow-tts", data, tmp_path / "run", 1, *flags))
    assert new["symbols"] == [*old["symbols"], "!"]
    assert (list(new["speakers"]), new["mean"]) == (["ann", "bo", "corpus1"], old["mean"])
    before, after = (
        open_model(folder, RecordingReporter()).weights()["symbols.weight"]
        for folder in (voice, run)
    )
    assert torch.equal(after[:-1], before)


def test_another_encoder_keeps_nothing_of_the_old_speakers(cli, voices, encoder, tmp_path):
    first = train("flow-tts", voices, tmp_path / "first", 1, "--speaker-encoder", encoder)
    other = "--speaker-encoder", train("speaker", voices, tmp_path / "other", 1)
    words = "train", "flow-tts", voices, "--steps", 2, "--speakers", "bo", "--out"
    assert "Use --init" in cli(*words, tmp_path / "a", "--from", first, *other, status=2)[1]
    assert "not loaded: speakers" in cli(*words, tmp_path / "a", "--init", first, *other)[1]
    cli(*words, tmp_path / "b", "--init", first, "--speaker-encoder", first)
    assert [list(fitted(tmp_path / run)["speakers"]) for run in "ab"] == [["bo"], ["ann", "bo"]]


@pytest.mark.full
@pytest.mark.parametrize("shard", [False, True])
@pytest.mark.parametrize("recipe", ["flow-tts", "rwkv-tts"])
def test_two_processes_learn_and_speak_like_one(recipe, shard, voices, tmp_path):
    flags = "--optim.name", "sgd", "--hardware.precision", "fp32", "--hardware.shard", shard
    single = train(recipe, voices, tmp_path / "one", 4, *flags)
    words = "train", recipe, voices, "--out", tmp_path / "two", "--preset", "tiny", "--steps", 4
    command = [sys.executable, "-m", "trainloom", *map(str, (*words, *flags)), "--processes", "2"]
    subprocess.run(command, check=True, timeout=300)
    assert distance(single, tmp_path / "two") < 1e-5
    assert soundfile.info(tmp_path / "two/samples/step-00000004/1.wav").frames > 0


def test_unfit_clips_and_numbers_are_named(cli, tmp_path):
    make_corpus(tmp_path, 3)
    add_rows(tmp_path, "0.wav," + "ab" * 40, "1.wav,...", "2.wav,a 12")
    out, stderr = cli("check", "flow-tts", tmp_path, "--json")
    causes = [row["why"] for row in json.loads(out)["skipped"]]
    assert ["161 tokens do not fit" in causes[0], "no words" in causes[1]] == [True, True]
    assert "metadata.csv:7 (2.wav). Write them in words" in stderr


def test_several_corpora_and_a_choice_of_speakers(cli, voices, corpus, tmp_path):
    words = ("train", "flow-tts", voices, corpus, "--preset", "tiny", "--steps", 1)
    cli(*words, "--out", tmp_path / "a", "--speakers", "bo,corpus2", "--mel.sample-rate", 22050)
    assert list(fitted(tmp_path / "a")["speakers"]) == ["bo", "corpus2"]
    assert "not learnt" not in cli("eval", tmp_path / "a", corpus, "--speakers", "corpus2")[1]
    assert soundfile.info(tmp_path / "a/samples/step-00000001/1.wav").samplerate == 22050
    assert (
        "Did you mean bo?" in cli("prepare", "flow-tts", voices, "--speakers", "bob", status=2)[1]
    )
    assert (
        "has no bob"
        in cli(*words, "--out", tmp_path / "b", "--speakers", "ann,corpus2,bob", status=2)[1]
    )


def test_a_vocoder_of_other_mels_is_refused(cli, voice, voices, tmp_path):
    flags = ("--vocoder", write_vocos(tmp_path / "vocos"), "--out", tmp_path / "a.wav")
    for words in (("speak", voice, "a"), ("train", "flow-tts", voices, "--init", voice)):
        assert "needs --mel.sample-rate 24000, not 16000" in cli(*words, *flags, status=2)[1]


def test_a_model_without_pitch_has_no_vocoder_of_its_own(cli, voices):
    stderr = cli("prepare", "flow-tts", voices, "--model.pitch", False, status=2)[1]
    assert "Give --vocoder griffin-lim" in stderr


def test_noisy_clipped_and_band_limited_clips_are_named(cli, tmp_path):
    samples, rate = espeak.speak(
        "A quiet room, and a good microphone, make a voice.", "en", 175, 50
    )
    clean = soxr.resample(samples / np.abs(samples).max() / 2, rate, 16000)
    hiss = np.random.default_rng(0).normal(0, clean.std(), len(clean))
    clips = {
        "clean": clean + hiss / 300,
        "quiet": (clean + hiss / 300) / 20,
        "noisy": clean + hiss / 5,
        "padded": np.pad(clean + hiss / 5, 8000),
        "clipped": (8 * clean).clip(-1, 1),
        "phone": soxr.resample(soxr.resample(clean, 16000, 8000), 8000, 16000),
    }
    for name, clip in clips.items():
        soundfile.write(tmp_path / f"{name}.wav", clip, 16000)
        (tmp_path / f"{name}.txt").write_text("a quiet room and a good microphone", "utf-8")
    found = json.loads(cli("check", "flow-tts", tmp_path, "--json")[0])
    named = {
        key: [name for name in clips if any(f"{name}." in row["where"] for row in found[key])]
        for key in ("noisy", "clipped", "band_limited")
    }
    assert named == {
        "noisy": ["noisy", "padded"],
        "clipped": ["clipped"],
        "band_limited": ["phone"],
    }
