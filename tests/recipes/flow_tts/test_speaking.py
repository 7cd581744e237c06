import importlib.util
import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import SPEAKERS, converge, make_corpus, mel_distance, pitch, train, write_vocos
from trainloom.audio.live import stream_pipe
from trainloom.audio.symbols import TextConfig, symbols_of
from trainloom.recipes.flow_tts.config import SamplingConfig
from trainloom.recipes.flow_tts.sampling import solve, time_grid
from trainloom.text.spoken import split_to_length


@pytest.mark.learns
def test_a_recogniser_understands_the_voice(cli, fluent_voice, pangrams, trained, check_score):
    # Most of the tones are far above any voice's pitch, which the default vocoder is built on.
    flags = "--judge", trained, "--speakers", "ann", "--vocoder", "griffin-lim", "--json"
    flags += "--sampling.intonation", 1
    scores = json.loads(cli("eval", fluent_voice, pangrams, *flags)[0])
    assert (scores["recordings_cer"], scores["speaker_similarity"]) == (0, None)
    check_score("cer", scores["cer"], below=0.25)


@pytest.mark.learns
def test_speakers_by_name(speak, fluent_voice, check_score):
    for name, factor in SPEAKERS.items():
        samples = speak(fluent_voice, "bb", "--speaker", name)[0]
        check_score("pitch error", abs(pitch(samples) / (700 * factor) - 1), below=0.07)


def test_speech_goes_through_a_pipe(speak, voice):
    command = [sys.executable, "-m", "trainloom", "speak", voice, "Ab. Cab.", "--out", "-"]
    expected, rate = speak(voice, "Ab. Cab.")[0], 16_000
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        samples = np.concatenate(list(stream_pipe(process.stdout.fileno(), rate, None)))
    assert process.returncode == 0
    np.testing.assert_allclose(samples, expected, atol=1e-3)


def test_an_unknown_speaker_and_a_recording_without_an_encoder_are_refused(cli, voice, tmp_path):
    words = ("speak", voice, "b", "--out", tmp_path / "b.wav")
    assert "Did you mean ann" in cli(*words, "--speaker", "anne", status=2)[1]
    assert "--speaker-encoder" in cli(*words, "--voice", tmp_path / "a.wav", status=2)[1]


@pytest.mark.full
@pytest.mark.learns
def test_speakers_by_a_recording_after_the_encoder_is_gone(
    cli, speak, pangrams, encoder, trained, tmp_path, check_score
):
    (link := tmp_path / "encoder").symlink_to(encoder)
    flags = "--speaker-encoder", link, "--optim.lr", 0.02
    run = converge("flow-tts", pangrams, tmp_path / "run", 120, *flags)
    link.unlink()
    for name, factor in SPEAKERS.items():
        for flags in (("--voice", pangrams / name / "1.wav"), ("--speaker", name)):
            samples = speak(run / "model", "bb", *flags)[0]
            check_score("pitch error", abs(pitch(samples) / (700 * factor) - 1), below=0.07)
    scores = json.loads(cli("eval", run, pangrams / "bo", "--judge", trained, "--json")[0])
    assert -1 < scores["speaker_similarity"] <= 1


def test_seed_and_rate(speak, voice):
    first, same, other = (speak(voice, "abc ab", "--seed", seed)[0] for seed in (1, 1, 2))
    assert np.array_equal(first, same)
    assert not np.array_equal(first, other)
    slow = speak(voice, "abc ab", "--sampling.rate", 0.46)[0]
    assert len(slow) / len(first) == pytest.approx(2, 0.1)


def test_text_that_cannot_be_said(cli, speak, voice, trained, tmp_path):
    samples, stderr = speak(voice, "ab 4.2 baя")
    assert np.array_equal(samples, speak(voice, "ab ba")[0])
    assert "in words, or they are not spoken: 4.2\n" in stderr
    assert "learnt я U+044F CYRILLIC SMALL LETTER YA. They are left out of: baя" in stderr
    causes = {"": "no words", " ... ": "no words", "яя": "has not learnt", "12": "in words"}
    causes["a.txt"] = "does not exist"
    for text, cause in causes.items():
        assert cause in cli("speak", voice, text, "--out", tmp_path / "b.wav", status=2)[1]
    assert "asr recipe" in cli("speak", trained, "a", "--out", tmp_path / "b.wav", status=2)[1]
    assert [path.name for path in tmp_path.iterdir()] == ["a.wav"]


def test_a_long_file_is_spoken_piece_by_piece(speak, voice, tmp_path):
    (tmp_path / "a.md").write_text("ab ca\r\n" * 10 + "ab ca " * 30, encoding="utf-16")
    ratio = len(speak(voice, tmp_path / "a.md")[0]) / len(speak(voice, "ab ca")[0])
    assert 30 < ratio < 60


@given(text=st.text("aя ,.3", max_size=80), max_length=st.integers(3, 30))
def test_cutting_a_sentence_loses_nothing(text, max_length):
    parts = list(split_to_length(text, max_length))
    assert "".join(parts).replace(" ", "") == text.replace(" ", "")
    assert max(map(len, parts)) <= max_length


def test_characters_keep_their_punctuation_and_phonemes_say_numbers():
    assert symbols_of("«Да» —  нет…\n", TextConfig()) == '"да" - нет...'
    english = TextConfig(phonemes="en-us")
    assert symbols_of("2.5!", english) == "tˈuː pɔɪnt fˈaɪv!"
    assert "." not in symbols_of("a .5", english)
    assert symbols_of("Go, go!", english) == "ɡˈoʊ, ɡˈoʊ!"


@pytest.mark.parametrize("grid", ["uniform", "cosine"])
@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("midpoint", 2)])
def test_solvers_converge_at_their_order(solver, order, grid):
    def error(steps):
        config = SamplingConfig(steps, solver, grid)
        assert (time_grid(config)[0], time_grid(config)[-1]) == (0, pytest.approx(1))
        return abs(solve(lambda x, t: x + t, torch.zeros((), dtype=float), config) - (math.e - 2))

    assert error(32) / error(64) == pytest.approx(2**order, 0.1)


@pytest.mark.parametrize("vocoder", ["source-filter", "vocos", "griffin-lim"])
def test_the_onnx_example_speaks_like_pytorch(cli, speak, voice, voices, tmp_path, vocoder):
    sampling = {"solver": "midpoint", "guidance": 0.5} if vocoder == "vocos" else {}
    if vocoder != "source-filter":
        name = write_vocos(tmp_path / "vocos") if vocoder == "vocos" else vocoder
        flags = "--vocoder", name, "--model.pitch", vocoder == "vocos", "--clean-up", False
        voice = train("flow-tts", voices, tmp_path / "run", 5, *flags)
    cli("export", voice, "--format", "onnx", "--out", tmp_path / "onnx")
    metadata = json.loads((tmp_path / "onnx/voice.json").read_bytes())
    metadata["sampling"] |= sampling
    (tmp_path / "onnx/voice.json").write_text(json.dumps(metadata), encoding="utf-8")
    flags = [f"--sampling.{key}={value}" for key, value in sampling.items()]
    path = Path(__file__).parents[3] / "examples" / "speak_onnx.py"
    spec = importlib.util.spec_from_file_location("example", path)
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    for text in ("b", "Abc öa\u00a0 bca"):
        example.main(tmp_path / "onnx", text, str(tmp_path / "b.wav"), "bo")
        got, expected = (
            soundfile.read(tmp_path / "b.wav")[0],
            speak(voice, text, "--speaker", "bo", *flags)[0],
        )
        assert len(got) == len(expected)
        if vocoder != "griffin-lim":
            np.testing.assert_allclose(got, expected, atol=2e-3)
        else:  # Griffin-Lim starts from other phases
            assert mel_distance(got, expected) < 0.3


@pytest.mark.full
def test_a_predicted_mos_stands_beside_the_recordings(cli, voice, tmp_path):
    make_corpus(tmp_path, 2)
    scores = json.loads(cli("eval", voice, tmp_path, "--mos", "--json")[0])
    model = sys.modules["distillmos"].ConvTransformerSQAModel().eval()
    clips = [torch.tensor(soundfile.read(x, dtype="float32")[0]) for x in tmp_path.glob("*.wav")]
    expected = np.mean([model(clip[None]).item() for clip in clips])
    assert scores["recordings_mos"] == pytest.approx(expected, abs=1e-3)
    assert 1 < scores["mos"] < 5
    assert "cer" not in scores


def test_mos_names_the_package_that_it_needs(cli, voice, voices, monkeypatch):
    monkeypatch.setitem(sys.modules, "distillmos", None)
    assert "pip install distillmos" in cli("eval", voice, voices, "--mos", status=2)[1]


def test_demo(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("trainloom.recipes.flow_tts.demo.NUM_TRAIN_SENTENCES", 30)
    assert "synthetic" in cli("demo", "flow-tts", "--out", tmp_path, "--budget", "1s")[1]
    assert soundfile.info(tmp_path / "voice3.wav").duration > 0.5
