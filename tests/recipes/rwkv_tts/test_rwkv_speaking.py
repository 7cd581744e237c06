import json
import shutil

import numpy as np
import pytest
import soundfile
import torch

from tests.support import SPEAKERS, Listener, listing, pitch, train, write_wavtokenizer
from trainloom.engine.runs.saved_model import open_model
from trainloom.recipes.rwkv_tts.config import ModelConfig
from trainloom.recipes.rwkv_tts.model import Rwkv


def opened(run):
    saved = open_model(run, Listener())
    return saved.weights(), saved.assets, json.loads(saved.assets["vocabulary.json"])


@pytest.mark.full
def test_speakers_by_name_and_by_a_prompt(cli, speak, talker, voices, tmp_path):
    short = next(path.stem for path, text in listing(voices / ".texts").items() if len(text) == 1)
    for name, factor in SPEAKERS.items():
        assert pitch(
            speak(talker, "b", "--speaker", name, "--sampling.greedy")[0]
        ) == pytest.approx(700 * factor, 0.07)
        prompt = voices / name / f"{short}.wav"
        flags = "--voice", prompt, "--voice-text", prompt.with_suffix(".txt").read_text("utf-8")
        samples = speak(talker, "bb", *flags, "--sampling.greedy")[0]
        assert pitch(samples) / factor in [pytest.approx(own, 0.07) for own in (700, 3200)]
    assert "give a shorter --voice" in speak(talker, "abc abc", *flags)[1]
    assert (
        "--voice-text"
        in cli("speak", talker, "b", *flags[:2], "--out", tmp_path / "b.wav", status=2)[1]
    )


@pytest.mark.full
def test_the_judge_hears_the_voice_the_codec_and_the_recordings(cli, talker, voices, trained):
    found = json.loads(
        cli("eval", talker, voices / "ann", "--judge", trained, "--json", "--sampling.greedy")[0]
    )
    assert found["cer"] < found["codec_cer"] + 0.2
    assert {"recordings_cer", "accuracy"} <= found.keys()
    assert found["ended"] == 1
    assert soundfile.read(talker / "samples/step-00000300/1.wav")[0].std() > 0.01


@pytest.mark.full
def test_a_seed_repeats_and_the_cap_is_reported(speak, talker, monkeypatch):
    hot = "--sampling.temperature", 2, "--sampling.top-p", 1
    first, same, other = (speak(talker, "abc\nab", *hot, "--seed", seed)[0] for seed in (1, 1, 2))
    assert (np.array_equal(first, same), np.array_equal(first, other)) == (True, False)
    monkeypatch.setattr("trainloom.recipes.rwkv_tts.infer.HASTE", 0.01)
    assert "ended too soon" in speak(talker, "abc ab")[1]
    monkeypatch.setattr("trainloom.recipes.rwkv_tts.recipe.SLOWEST", 0.05)
    samples, said = speak(talker, "abc ab")
    assert ("cut off at 2 tokens" in said, len(samples)) == (True, 2 * 4 * 256)


def test_pretraining_needs_no_text_and_hands_on_its_codec(cli, voices, corpus, tmp_path):
    shutil.copytree(
        voices / "ann", bare := tmp_path / "bare", ignore=shutil.ignore_patterns("*.txt")
    )
    first = train(
        "rwkv-tts",
        bare,
        tmp_path / "first",
        3,
        "--stage",
        "pretrain",
        "--hardware.precision",
        "bf16",
    )
    assert "only pretrained" in cli("speak", first, "a", "--out", tmp_path / "a.wav", status=2)[1]
    assert json.loads(cli("eval", first, bare, "--json")[0])["count"] == 30
    words = "train", "rwkv-tts", corpus, "--steps", 5, "--out", tmp_path / "second"
    assert "Use --init" in cli(*words, "--from", first, "--stage", "sft", status=2)[1]
    cli(*words, "--init", first, "--freeze", "blocks,audio_embed", "--hardware.recompute")
    (before, theirs, _), (after, ours, vocabulary) = opened(first), opened(tmp_path / "second")
    assert theirs["codec.safetensors"] == ours["codec.safetensors"]
    assert vocabulary["symbols"] == ["<begin>", "<end>", *" abcö"]
    assert all(
        torch.equal(before[k], after[k]) for k in before if k.startswith(("blocks", "audio"))
    )


def test_a_tts_rwkv_checkpoint_speaks_and_is_trained_on(cli, speak, corpus, tmp_path):
    weights = Rwkv(ModelConfig(64, 2, (32, 32, 32, 64)), 128, 32).state_dict()
    weights |= {f"blocks.0.att.v{n}": weights[f"blocks.1.att.v{n}"] for n in range(3)}
    torch.save(weights, path := tmp_path / "checkpoint_epoch_1.pt")
    codec = "--codec.name", write_wavtokenizer(tmp_path / "codec")
    assert len(speak(path, "Hi, you!", *codec)[0]) > 0
    words = "train", "rwkv-tts", corpus, "--init", path, "--steps", 1, "--batch.size", 2, *codec
    said = cli(*words, "--out", tmp_path / "run", "--freeze", "text_embed")[1]
    after, _, vocabulary = opened(tmp_path / "run")
    assert "not loaded" not in said
    assert [vocabulary["symbols"].index(one) for one in ("a", "<end>", " ", "&", "ö")] == [
        0,
        38,
        39,
        64,
        65,
    ]
    assert torch.equal(after["text_embed.weight"][:65], weights["text_embed.weight"][:65])
    torch.save({"lmhead.weight": torch.ones(2)}, path)
    assert (
        "not a checkpoint of TTS-RWKV"
        in cli("speak", path, "a", "--out", tmp_path / "b.wav", status=2)[1]
    )


@pytest.mark.full
def test_demo(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("trainloom.recipes.rwkv_tts.demo.PHRASES", 20)
    assert "synthetic" in cli("demo", "rwkv-tts", "--out", tmp_path, "--budget", "2s")[1]
    assert soundfile.info(tmp_path / "voice3.wav").duration > 0
