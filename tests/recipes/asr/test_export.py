import json

import numpy as np
import onnx
import onnxruntime
import pytest
import sherpa_onnx
import torch

import trainloom
from tests.recipes.asr.models import FAMILIES, log_probs, save_random, save_whisper
from tests.support import listing, train
from trainloom.audio.decode import read_audio
from trainloom.audio.features import standardize
from trainloom.engine.config import settings
from trainloom.recipes.asr.config import PRESETS
from trainloom.recipes.asr.decode import greedy
from trainloom.recipes.asr.export import export_onnx
from trainloom.recipes.asr.recipe import AsrRecipe
from trainloom.text.alphabet import Alphabet

SMALL_WAV2VEC2 = {"model.width": 32, "model.depth": 2, "wav2vec2.heads": 2, "wav2vec2.inner": 16}
DESIGNS = {
    "tiny": {},
    "ensemble": {"model.members": 2, "model.width": 16, "model.depth": 2},
    "quartznet5x5": {"features.style": "nemo", "features.normalize": "per_feature"},
    "crnn": {},
    "wav2vec2": SMALL_WAV2VEC2 | {"wav2vec2.stem_widths": [8] * 7},
}


def run(session, clips):
    """Padded with a value that would show if it leaked."""
    lengths = np.array([len(clip) for clip in clips])
    audio = np.stack(
        [np.pad(clip, (0, lengths.max() - len(clip)), constant_values=9) for clip in clips]
    )
    log_probs, counts = session.run(None, {"audio": audio, "lengths": lengths})
    return [clip_log_probs[:count] for clip_log_probs, count in zip(log_probs, counts, strict=True)]


@pytest.mark.parametrize("preset", DESIGNS)
def test_onnx_equals_pytorch_at_any_length_and_batch(tmp_path, preset):
    torch.manual_seed(0)
    config = settings.override(PRESETS[preset], DESIGNS[preset])
    recipe = AsrRecipe(config, Alphabet.fit(["abc"]).to_assets())
    model = recipe.build_model().eval()
    for tensor in model.state_dict().values():
        if tensor.is_floating_point() and tensor.std() == 0:
            tensor += 0.2 * torch.rand_like(tensor)
    onnx.checker.check_model(path := export_onnx(recipe, model, tmp_path), full_check=True)
    session, rng = onnxruntime.InferenceSession(path), np.random.default_rng(0)
    for sizes in ([7001], [1200, 40_333, 4000]):
        clips = [
            np.float32(rng.normal(0, 0.1, size) * np.sin(np.arange(size) / 500)) for size in sizes
        ]
        for clip, got in zip(clips, run(session, clips), strict=True):
            x = torch.from_numpy(standardize(recipe.encoder(clip), config.features))
            expected = model(x, np.array([len(x)])).logits.log_softmax(-1).detach()
            np.testing.assert_allclose(got, expected, atol=0.01)
    assert np.isfinite(run(session, [np.zeros(5, np.float32)])[0]).all()


def test_the_file_alone_gives_the_same_transcripts(cli, trained, corpus, tmp_path):
    cli("export", trained, "--format", "onnx", "--out", tmp_path / "a.onnx")
    session, paths = onnxruntime.InferenceSession(tmp_path / "a.onnx"), list(listing(corpus))
    metadata = {
        key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()
    }
    outputs = run(session, [read_audio(path).resampled(metadata["sample_rate"]) for path in paths])
    texts = [
        Alphabet(metadata["alphabet"]).decode(greedy(clip_log_probs)) for clip_log_probs in outputs
    ]
    assert texts == cli("transcribe", trained, *paths)[0].splitlines()
    assert texts == list(listing(corpus).values())
    assert metadata["features"]["mels"] == 64
    assert "onnx" in cli("export", trained, "--format", "onxx", "--out", tmp_path, status=2)[1]


def sherpa_results(folder, name, paths):
    recognizer = sherpa_onnx.OfflineRecognizer.from_omnilingual_asr_ctc(
        str(folder / name), str(folder / "tokens.txt")
    )
    streams = [recognizer.create_stream() for _ in paths]
    for stream, path in zip(streams, paths, strict=True):
        stream.accept_waveform(16000, read_audio(path).samples)
        recognizer.decode_stream(stream)
    return [stream.result for stream in streams]


@pytest.mark.parametrize(
    "name", ["tiny", "pieces", "frozen", "all", "w2v-bert-adapter", "omnilingual"]
)
def test_sherpa_onnx_hears_what_the_model_does(cli, corpus, tmp_path, name):
    """With nearly random weights, which give many labels and forgive no difference in features."""
    run, out, paths = tmp_path / "run", tmp_path / "out", list(listing(corpus))[:6]
    if name in FAMILIES:
        save_random(FAMILIES[name][0], run, **FAMILIES[name][1])
    elif name in ("frozen", "all"):
        save_whisper(tmp_path / "whisper")
        settings = {"steps": 1, "model": {"width": 16, "depth": 2}, "encoder": {"tune": name}}
        trainloom.train("asr", corpus, run, init=tmp_path / "whisper", **settings)
    else:
        train(
            "asr", corpus, run, 1, "--optim.lr", 1e-9, *["--text.pieces", 12] * (name == "pieces")
        )
    cli("export", run, "--format", "sherpa", "--out", out)
    session, alphabet = (
        onnxruntime.InferenceSession(out / "model.onnx"),
        trainloom.load(run).recipe.alphabet,
    )
    results = sherpa_results(out, "model.onnx", paths)
    for path, expected, result in zip(paths, log_probs(run, paths), results, strict=True):
        x = read_audio(path).samples
        x = (x - x.mean()) / np.sqrt(x.var() + 1e-5)  # as the runtime does
        got = session.run(None, {"samples": x[None]})[0][0]
        np.testing.assert_allclose(got[:: len(got) // len(expected)], expected, atol=0.05)
        assert result.text.split() == alphabet.decode(greedy(got)).split()
    assert any(result.text for result in results)
    assert len(sherpa_results(out, "model.int8.onnx", paths[:1])) == 1
