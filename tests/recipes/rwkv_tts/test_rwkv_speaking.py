import itertools
import json
import shutil

import numpy as np
import pytest
import soundfile
import torch

from tests.support import SPEAKERS, RecordingReporter, pitch, train, write_wavtokenizer
from trainloom.engine.runs.saved_model import open_model
from trainloom.recipes.rwkv_tts.config import ModelConfig
from trainloom.recipes.rwkv_tts.model import Rwkv


def opened(run):
    saved = open_model(run, RecordingReporter())
    return saved.weights(), saved.assets, json.loads(saved.assets["vocabulary.json"])


@pytest.mark.learns
def test_speakers_by_name_and_by_a_prompt(cli, speak, talker, short_clips, tmp_path, check_score):
    for name, factor in SPEAKERS.items():
        samples = speak(talker, "b", "--speaker", name, "--sampling.greedy")[0]
        check_score("pitch error", abs(pitch(samples) / (700 * factor) - 1), below=0.07)
        flags = "--voice", short_clips / name / "0.wav", "--voice-text", "a"
        samples = speak(talker, "b", *flags, "--sampling.greedy")[0]
        # It continues the prompt with a space and then b, and either may be the louder.
        errors = [abs(pitch(samples) / (hertz * factor) - 1) for hertz in (700, 3200)]
        check_score("pitch error after a prompt", min(errors), below=0.07)
    words = "speak", talker, "b", *flags[:2], "--out", tmp_path / "b.wav"
    assert "--voice-text" in cli(*words, status=2)[1]


@pytest.mark.learns
def test_the_judge_scores_the_voice_the_codec_and_the_recordings(
    cli, talker, short_clips, trained, check_score
):
    flags = "--speakers", "ann", "--judge", trained, "--json", "--sampling.greedy"
    scores = json.loads(cli("eval", talker, short_clips, *flags)[0])
    assert (scores["recordings_cer"], scores["ended"]) == (0, 1)
    check_score("token accuracy", scores["accuracy"], above=0.9)
    check_score("cer of the codec", scores["codec_cer"], below=0.5)
    check_score("cer over the codec's", scores["cer"] - scores["codec_cer"], below=0.2)
    assert soundfile.read(talker / "samples/step-00000100/1.wav")[0].std() > 0.01


def test_a_seed_repeats_and_an_early_or_missing_end_is_reported(
    speak, short_clips, tmp_path, monkeypatch
):
    run = train("rwkv-tts", short_clips, tmp_path / "run", 1, "--layout", "prefix")
    hot = "--sampling.temperature", 2, "--sampling.top-p", 1
    first, same, other = (speak(run, "abc\nab", *hot, "--seed", seed)[0] for seed in (1, 1, 2))
    assert (np.array_equal(first, same), np.array_equal(first, other)) == (True, False)

    prompt = "--voice", short_clips / "ann" / "0.wav", "--voice-text", "a"
    assert "give a shorter --voice" in speak(run, "abc abc", *prompt)[1]

    def speak_tokens(tokens):
        sampler = "trainloom.recipes.rwkv_tts.generate.sample_token"
        monkeypatch.setattr(sampler, lambda *_: next(tokens))
        return speak(run, "abc ab")

    vocabulary = opened(run)[2]
    end, typical_length = vocabulary["codebook"], round(vocabulary["pace"] * len("abc ab"))
    assert "The voice" not in speak_tokens(iter([*[0] * typical_length, end]))[1]
    assert "ended too soon" in speak_tokens(iter([0, end]))[1]
    samples, stderr = speak_tokens(itertools.repeat(0))
    num_tokens = len(samples) / (4 * 256)
    assert f"cut off at {num_tokens:g} tokens" in stderr
    assert typical_length < num_tokens < 10 * typical_length


def test_pretraining_needs_no_text_and_hands_on_its_codec(cli, voices, corpus, tmp_path):
    shutil.copytree(
        voices / "ann", bare := tmp_path / "bare", ignore=shutil.ignore_patterns("*.txt")
    )
    flags = "--stage", "pretrain", "--hardware.precision", "bf16"
    first = train("rwkv-tts", bare, tmp_path / "first", 3, *flags)
    assert "only pretrained" in cli("speak", first, "a", "--out", tmp_path / "a.wav", status=2)[1]
    assert json.loads(cli("eval", first, bare, "--json")[0])["count"] == 30
    words = "train", "rwkv-tts", corpus, "--steps", 5, "--out", tmp_path / "second"
    assert "Use --init" in cli(*words, "--from", first, "--stage", "sft", status=2)[1]
    cli(*words, "--init", first, "--freeze", "blocks,audio_embed", "--hardware.recompute")
    (before, old_assets, _), (after, new_assets, vocabulary) = (
        opened(first),
        opened(tmp_path / "second"),
    )
    assert old_assets["codec.safetensors"] == new_assets["codec.safetensors"]
    assert [x for x in vocabulary["symbols"] if " in " not in x] == ["<begin>", "<end>", *" abcö"]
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
    stderr = cli(*words, "--out", tmp_path / "run", "--freeze", "text_embed")[1]
    after, _, vocabulary = opened(tmp_path / "run")
    assert "not loaded" not in stderr
    assert [vocabulary["symbols"].index(symbol) for symbol in ("a", "<end>", " ", "&", "ö")] == [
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
    monkeypatch.setattr("trainloom.recipes.rwkv_tts.demo.NUM_PHRASES", 20)
    assert "synthetic" in cli("demo", "rwkv-tts", "--out", tmp_path, "--budget", "2s")[1]
    assert soundfile.info(tmp_path / "voice3.wav").duration > 0
