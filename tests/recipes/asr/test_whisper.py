import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
import torch.nn.functional as F
import transformers

import trainloom
from tests.processes import Command
from tests.recipes.asr.models import log_probs, save_whisper
from tests.support import contents, distance, listing, run_fingerprint
from trainloom.engine.learner import Learner
from trainloom.ops.int8 import has_fast_int8
from trainloom.recipes.asr.frames import output_length
from trainloom.recipes.asr.frozen import FrozenEncoder
from trainloom.recipes.asr.pretrained.whisper import SPEECH_RMS, UnpaddedEncoder

SMALL = ["--model.width=16", "--model.depth=2", "--batch.size=4", "--hardware.precision=fp32"]


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    save_whisper(folder := tmp_path_factory.mktemp("whisper"))
    return folder


@pytest.fixture(scope="module")
def frozen(whisper, corpus, tmp_path_factory):
    run = tmp_path_factory.mktemp("frozen")
    settings = {"model": {"width": 16, "depth": 2}, "encoder": {"tune": "frozen"}}
    trainloom.train("asr", corpus, run, init=whisper, steps=3, batch={"size": 4}, **settings)
    return run


def unpadded(reference, layers):
    encoder = UnpaddedEncoder(reference.config.to_dict(), layers).eval()
    missing, _ = encoder.load_state_dict(reference.model.encoder.state_dict(), strict=False)
    assert not missing
    return encoder


@pytest.mark.parametrize("mels", [80, 128])
def test_a_full_window_equals_transformers(tmp_path, mels):
    reference = save_whisper(tmp_path, num_mel_bins=mels, max_source_positions=50)
    clip = torch.randn(16000) * torch.sin(torch.arange(16000) / 900) ** 3
    extractor = transformers.WhisperFeatureExtractor(mels, chunk_length=1)
    x = extractor((clip * SPEECH_RMS).numpy(), sampling_rate=16000, return_tensors="pt")
    states = reference.model.encoder(x.input_features, output_hidden_states=True).hidden_states
    expected = torch.cat([F.layer_norm(states[layer][0], [16]) for layer in (1, 2)], 1)
    got, _ = unpadded(reference, [1, 2])(clip[:, None], np.array([16000]))
    torch.testing.assert_close(got, expected.view(25, 2, -1).mean(1), atol=2e-3, rtol=0)


def test_a_batch_equals_its_clips_alone_also_past_the_last_position(tmp_path):
    encoder = unpadded(save_whisper(tmp_path, max_source_positions=50), [2, 3])
    clips = [torch.randn(size, 1) for size in (992, 40_123, 16_001, 7000)]
    together, packing = encoder(torch.cat(clips), np.array(list(map(len, clips))))
    for clip, got in zip(clips, packing.split(together), strict=True):
        torch.testing.assert_close(got, encoder(clip, np.array([len(clip)]))[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("flags", "is_int8"),
    [({}, True), ({"hardware.precision": "fp32"}, False), ({"encoder.int8": False}, False)],
)
def test_int8_follows_fp32_unless_it_is_turned_off(frozen, flags, is_int8, monkeypatch):
    monkeypatch.setattr("trainloom.recipes.asr.frozen.MIN_INT8_WIDTH", 16)
    monkeypatch.setattr("trainloom.recipes.asr.frozen.FLOAT_BLOCKS", 0)
    is_int8 &= has_fast_int8(torch.device("cpu"))
    recipe = trainloom.load(frozen).recipe
    exact, encoder = (
        FrozenEncoder.of(trainloom.override(recipe.config, x), recipe.assets)
        for x in ({"hardware.precision": "fp32"}, flags)
    )
    clips = [np.random.default_rng(n).normal(0, 0.1, n).astype(np.float32) for n in (9000, 4000)]
    assert ("Int8Linear" in str(encoder.module)) == is_int8
    for clip, features in zip(clips, encoder.together(clips), strict=True):
        assert np.abs(features - exact(clip)).mean() < (0.05 if is_int8 else 1e-3)


def test_the_encoder_runs_once_and_a_resume_needs_no_init(
    cli, whisper, corpus, tmp_path, monkeypatch, cache
):
    calls, encode, update = [], FrozenEncoder.__call__, Learner.update
    monkeypatch.setattr(FrozenEncoder, "__call__", lambda *args: calls.append(1) or encode(*args))
    words = "train", "asr", corpus, "--init", shutil.copytree(whisper, tmp_path / "init"), *SMALL
    words += "--steps", 6, "--checkpoint.every-steps", 2, "--encoder.tune", "frozen"
    words += "--augment.non-speech-probability", 0.3, "--augment.pause-probability", 0.3
    cli(*words, "--out", tmp_path / "whole")
    assert len(calls) > 3 * 40  # so small a corpus gets two copies

    def crash_at_step_four(learner, batch, lr_factor):
        if batch.step == 3:
            raise trainloom.Stopped
        return update(learner, batch, lr_factor)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "update", crash_at_step_four)
        cli(*words, "--out", tmp_path / "broken", status=75)
    shutil.rmtree(tmp_path / "init")
    calls.clear()
    assert "resuming after step 2" in cli(*words, "--out", tmp_path / "broken")[1]
    assert not calls
    assert run_fingerprint(tmp_path / "broken") == run_fingerprint(tmp_path / "whole")


def test_the_model_folder_is_enough_and_the_volume_has_no_effect(cli, frozen, corpus, tmp_path):
    model, path = shutil.copytree(frozen / "model", tmp_path / "model"), corpus / "0.wav"
    assert not (model / "non_speech.safetensors").exists()
    samples = soundfile.read(path)[0]
    soundfile.write(tmp_path / "loud.wav", samples * 3, 16000, "FLOAT")
    normal, loud = log_probs(model, [path, tmp_path / "loud.wav"])
    torch.testing.assert_close(loud, normal, atol=0.02, rtol=0)
    assert len(normal) == output_length(trainloom.load(model).recipe.config, len(samples))
    assert json.loads(cli("eval", model, corpus, "--json")[0])["count"] == 40
    (model / "encoder.safetensors").write_bytes(b"cut")
    assert "encoder.safetensors is damaged" in cli("transcribe", model, path, status=2)[1]


def test_a_frozen_encoder_can_be_tuned_and_frozen_again(cli, frozen, corpus, tmp_path):
    paths, tuned, again = list(listing(corpus))[:3], tmp_path / "tuned", tmp_path / "again"
    still = "train", "asr", corpus, "--steps", 1, "--optim.lr", 1e-12, "--batch.size", 4
    for run, init, tune in (tuned, frozen, "all"), (again, tuned, "frozen"):
        assert (
            "not loaded" not in cli(*still, "--out", run, "--init", init, "--encoder.tune", tune)[1]
        )
        torch.testing.assert_close(
            log_probs(run, paths), log_probs(frozen, paths), atol=0.02, rtol=0
        )
    assert "encoder.safetensors" not in {path.name for path in contents(tuned / "model")}
    fork = "train", "asr", corpus, "--steps", 5, "--out", tmp_path / "fork", "--from", tuned
    assert "--init" in cli(*fork, "--encoder.tune", "frozen", status=2)[1]


def test_only_the_top_layers_are_tuned(cli, whisper, corpus, tmp_path):
    flags = "--init", whisper, "--encoder.tune", "all", "--freeze-blocks", 2, "--steps", 3
    cli("train", "asr", corpus, "--out", tmp_path, *flags, *SMALL)
    before = transformers.WhisperModel.from_pretrained(whisper).encoder.state_dict()
    after = trainloom.load(tmp_path).module.encoder.state_dict()
    changed = {name for name in after if not after[name].equal(before[name])}
    assert changed == {name for name in after if name.startswith("layers.2.")}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--encoder.layers", "2,4"], "has no layer 4"),
        (["--encoder.tune", "frozen", "--freeze-blocks", 1], "--encoder.tune all"),
        (["--encoder.tune", "adapters"], "no adapters"),
        (["--preset", "whisper"], "without --preset"),
    ],
)
def test_mistakes(cli, whisper, corpus, tmp_path, flags, message):
    words = "train", "asr", corpus, "--out", tmp_path / "run", "--init", whisper
    assert message in cli(*words, *flags, status=2)[1]


@pytest.mark.full
@pytest.mark.parametrize("tune", ["frozen", "all"])
def test_split_equals_whole(whisper, corpus, tmp_path, tune):
    flags = f"--encoder.tune {tune} --steps 3 --model.dropout 0 --optim.name sgd {' '.join(SMALL)}"
    layouts = {"one": "", "two": "--processes 2 --hardware.shard --hardware.workers 1"}
    for run, more in layouts.items():
        Command("asr", corpus, "--init", whisper, "--out", tmp_path / run, flags, more).finish()
    assert distance(tmp_path / "one", tmp_path / "two") < 1e-5
