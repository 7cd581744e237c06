import json
import shutil

import numpy as np
import soundfile
import torch
from PIL import Image

from tests.support import Listener, add_rows, make_corpus, tones, train, write_vocos
from trainloom.engine.saved import open_model


def fitted(run):
    return json.loads(open_model(run, Listener()).assets["voice.json"])


def test_each_validation_saves_sound_and_pictures(voice):
    folders = sorted((voice / "samples").iterdir())
    assert [folder.name for folder in folders] == [f"step-{at:08}" for at in range(50, 401, 50)]
    assert soundfile.read(folders[-1] / "1.wav")[0].std() > 0.01
    for name in ("1-mels.png", "1-alignment.png"):
        with Image.open(folders[-1] / name) as picture:
            assert np.asarray(picture).std() > 10


def test_fine_tuning_adds_symbols_and_speakers_after_the_old_ones(voice, corpus, tmp_path):
    shutil.copytree(corpus, data := tmp_path / "data")
    soundfile.write(data / "new.wav", tones("aba"), 16000)
    add_rows(data, "new.wav,a!")
    flags = (
        "--init",
        voice,
        "--freeze",
        "symbols",
        "--validation.share",
        0,
        "--model.text-depth",
        2,
    )
    old, new = fitted(voice), fitted(run := train("flow-tts", data, tmp_path / "run", 1, *flags))
    assert new["symbols"] == [*old["symbols"], "!"]
    assert (list(new["speakers"]), new["mean"]) == (["ann", "bo", "corpus1"], old["mean"])
    before, after = (
        open_model(one, Listener()).weights()["symbols.weight"] for one in (voice, run)
    )
    assert torch.equal(after[:-1], before)


def test_unfit_clips_and_numbers_are_named(cli, tmp_path):
    make_corpus(tmp_path, 3)
    add_rows(tmp_path, "0.wav," + "ab" * 40, "1.wav,...", "2.wav,a 12")
    out, said = cli("check", "flow-tts", tmp_path, "--json")
    causes = [row["why"] for row in json.loads(out)["skipped"]]
    assert ["161 tokens do not fit" in causes[0], "no words" in causes[1]] == [True, True]
    assert "metadata.csv:7 (2.wav). Write them in words" in said


def test_several_corpora_and_a_choice_of_speakers(cli, voices, corpus, tmp_path):
    words = ("train", "flow-tts", voices, corpus, "--preset", "tiny", "--steps", 1)
    cli(*words, "--out", tmp_path / "a", "--speakers", "bo,corpus2", "--mel.sample-rate", 22050)
    assert list(fitted(tmp_path / "a")["speakers"]) == ["bo", "corpus2"]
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
