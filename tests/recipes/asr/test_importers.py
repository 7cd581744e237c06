import io
import json
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from torch import nn

from benchmarks.common import nemo_python
from tests.support import CONVERGE, TRAIN_OVERRIDES, RecordingReporter, as_flags, listing, metrics
from trainloom.audio.decode import read_audio
from trainloom.audio.features import standardize
from trainloom.engine.runs.saved_model import open_model
from trainloom.recipes.asr.config import PRESETS
from trainloom.recipes.asr.crnn import Crnn
from trainloom.recipes.asr.importers import nemo, pth
from trainloom.recipes.asr.quartznet import STAGES, QuartzNet
from trainloom.recipes.loading import load_model


def log_probs(model_name, paths):
    recipe, model, _ = load_model(str(model_name), {"hardware.device": "cpu"}, RecordingReporter())
    clips = [
        standardize(recipe.encoder(read_audio(p).samples), recipe.config.features) for p in paths
    ]
    output = model(torch.from_numpy(np.concatenate(clips)), np.array([len(clip) for clip in clips]))
    return output.packing.split(output.logits.detach().log_softmax(-1))


@pytest.mark.full
@pytest.mark.parametrize("repeats", [1, 3])
def test_an_archive_that_nemo_wrote(cli, corpus, tmp_path, repeats):
    paths, python = list(listing(corpus))[:4], nemo_python()
    command = [python, "-m", "tests.recipes.asr.write_nemo", tmp_path, str(repeats), *paths]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[3])
    expected, archive = torch.load(tmp_path / "expected.pt"), tmp_path / "model.nemo"
    for got, reference in zip(log_probs(archive, paths), expected["log_probs"], strict=True):
        assert reference.std(0).mean() > 0.2  # so the clip matters
        torch.testing.assert_close(got, reference[:, [5, 2, 0, 1, 3, 4]], atol=0.03, rtol=0)
    texts = [" ".join(text.split()) for text in expected["texts"]]
    assert cli("transcribe", archive, *paths)[0].splitlines() == texts
    flags = ("--init", archive, "--steps", 1, "--batch.size", 2)
    assert "not loaded" not in cli("train", "asr", corpus, "--out", tmp_path / "run", *flags)[1]


def jasper_layout(model, conv="conv", inner=""):
    """Our QuartzNet's tensors under Jasper's numbering, by the structure and not by our names."""
    state = {}

    def put(prefix, *modules):
        for index, module in modules:
            infix = inner if isinstance(module, nn.Conv1d) else ""
            state.update(
                {f"{prefix}.{index}.{infix}{k}": x for k, x in module.state_dict().items()}
            )

    def unit(depthwise, mix, first=0):
        return enumerate((depthwise, mix.conv, mix.norm), first)

    put(f"0.{conv}", *unit(*model.stem.values()))
    for number, block in enumerate(model.blocks, 1):
        for repeat, pair in enumerate(zip(block.depthwise, block.mix, strict=True)):
            put(f"{number}.{conv}", *unit(*pair, 5 * repeat))
        put(f"{number}.res.0", (0, block.residual.conv), (1, block.residual.norm))
    put(f"{number + 1}.{conv}", *unit(*model.dilated.values()))
    put(f"{number + 2}.{conv}", (0, model.wide.conv), (1, model.wide.norm))
    return state


@pytest.fixture(scope="module")
def quartznet():
    return QuartzNet(PRESETS["quartznet5x5"], 4)


def test_an_old_gzipped_archive_and_one_of_another_design(quartznet, tmp_path, cli, corpus):
    def block(filters, kernel, repeat=1, stride=1, dilation=1):
        sizes = {"filters": filters, "kernel": [kernel], "stride": [stride], "dilation": [dilation]}
        return sizes | {"repeat": repeat, "residual": repeat > 1, "separable": kernel > 1}

    def write(**preprocessor):
        blocks = [
            block(256, 33, stride=2),
            *(block(width, kernel_size, 5) for kernel_size, width in STAGES),
        ]
        sections = {
            "preprocessor": {"stft_conv": True, **preprocessor},
            "encoder": {"jasper": [*blocks, block(512, 87, dilation=2), block(1024, 1)]},
            "decoder": {"vocabulary": ["B", " ", "A"]},
        }
        config = {name: {"cls": "x", "params": params} for name, params in sections.items()}
        state = {
            f"encoder.encoder.{k}": x for k, x in jasper_layout(quartznet, "mconv", "conv.").items()
        }
        state |= quartznet.head.state_dict(prefix="decoder.decoder_layers.0.")
        torch.save(
            state | {"preprocessor.featurizer.stft.basis": torch.ones(1)}, weights := io.BytesIO()
        )
        with tarfile.open(tmp_path / "old.nemo", "w:gz", compresslevel=0) as archive:
            for name, data in {
                nemo.CONFIG: yaml.dump(config).encode(),
                nemo.WEIGHTS: weights.getvalue(),
            }.items():
                (member := tarfile.TarInfo(f"./{name}")).size = len(data)
                archive.addfile(member, io.BytesIO(data))
        return tmp_path / "old.nemo"

    saved, expected = nemo.read(write()), quartznet.state_dict()
    assert json.loads(saved.assets["alphabet.json"]) == ["", " ", "b", "a"]
    expected |= {name: expected[name][[3, 1, 0, 2]] for name in ("head.weight", "head.bias")}
    torch.testing.assert_close(saved.weights(), expected)
    assert (
        "window_size 0.025"
        in cli("transcribe", write(window_size=0.025), corpus / "0.wav", status=2)[1]
    )


def test_a_baseline_quartznet_needs_its_alphabet(cli, quartznet, corpus, tmp_path):
    state = {f"module.encoder.{name}": x for name, x in jasper_layout(quartznet).items()}
    state |= quartznet.head.state_dict(prefix="module.decoder_layers.0.")
    torch.save({"state_dict": state, "optimizer": {}, "epoch": 3}, path := tmp_path / "a.pth")
    for alphabet in ("B cя", " cя", "cя"):
        torch.testing.assert_close(pth.read(path, alphabet).weights(), quartznet.state_dict())
    words = ("train", "asr", corpus, "--out", tmp_path / "run", "--init", path, "--steps", 1)
    assert "It has 2 characters" in cli(*words, status=2)[1]
    cli(*words, "--init-alphabet", "B cя", "--batch.size", 2, "--freeze", "head")
    head = open_model(tmp_path / "run", RecordingReporter()).weights()["head.weight"]
    assert torch.equal(head[[0, 1, 4]], quartznet.head.weight[:3])


def test_a_baseline_crnn(tmp_path):
    model = Crnn(PRESETS["crnn"], 4)
    parts = {"rnn.0.rnn": model.first.lstm, "rnn.0.embedding": model.between}
    parts |= {"rnn.1.rnn": model.second.lstm, "rnn.1.embedding": model.head}
    for number, layer in enumerate(model.blocks):
        parts |= {
            f"cnn.conv{number}": layer.conv,
            f"cnn.batchnorm{number}": layer.norm or nn.ReLU(),
        }
    state = {f"{name}.{k}": x for name, part in parts.items() for k, x in part.state_dict().items()}
    torch.save({"state_dict": state}, tmp_path / "a.pth")
    torch.testing.assert_close(pth.read(tmp_path / "a.pth", "ab").weights(), model.state_dict())


def test_a_pickle_is_never_run(cli, corpus, tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"state_dict": Marker()}, tmp_path / "a.pth")
    assert "could run code" in cli("transcribe", tmp_path / "a.pth", corpus / "0.wav", status=2)[1]
    assert not (tmp_path / "ran").exists()


SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 6}
SIZES |= {"intermediate_size": 24, "conv_dim": [8] * 7, "num_conv_pos_embeddings": 6}
XLSR = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}


def save_random(family, folder, head="ForCTC", **changes):
    import transformers

    torch.manual_seed(0)
    model = getattr(transformers, family + head)(
        getattr(transformers, family + "Config")(**SIZES, **changes)
    )
    for tensor in model.state_dict().values():
        tensor += 0.2 * torch.randn_like(tensor)
    model.save_pretrained(folder)
    vocabulary = {"<pad>": 0, "<unk>": 1, "A": 2, "|": 3, "B": 4, "C": 5}
    (folder / "vocab.json").write_text(json.dumps(vocabulary), encoding="utf-8")
    return model.eval()


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("Wav2Vec2", {}),
        ("Wav2Vec2", XLSR | {"adapter_attn_dim": 4}),
        ("Hubert", {"feat_proj_layer_norm": False}),
        ("UniSpeech", XLSR),
        ("UniSpeechSat", {}),
    ],
)
def test_wav2vec2_equals_transformers(corpus, tmp_path, family, changes):
    from transformers import Wav2Vec2FeatureExtractor

    reference, paths = save_random(family, tmp_path, **changes), list(listing(corpus))[:3]
    for path, got in zip(paths, log_probs(tmp_path, paths), strict=True):
        x = Wav2Vec2FeatureExtractor()(
            read_audio(path).samples, sampling_rate=16000, return_tensors="pt"
        )
        expected = reference(**x).logits[0, :, [0, 3, 2, 4, 5]].log_softmax(-1)
        torch.testing.assert_close(got, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.learns
def test_fine_tuning_a_bare_encoder(cli, corpus, tmp_path, check_score):
    reference, run = save_random("Wav2Vec2", tmp_path / "base", "ForPreTraining"), tmp_path / "run"
    assert "--init" in cli("transcribe", tmp_path / "base", corpus / "0.wav", status=2)[1]
    flags = ("--init", tmp_path / "base", "--steps", 30, "--batch.size", 4, "--optim.lr", 3e-3)
    cli("train", "asr", corpus, "--out", run, *flags, *as_flags(CONVERGE | TRAIN_OVERRIDES))
    check_score(
        "last loss / first loss", metrics(run)[-1]["loss"] / metrics(run)[0]["loss"], below=1
    )
    frozen = reference.wav2vec2.feature_extractor.conv_layers[0].conv.weight
    assert torch.equal(open_model(run, RecordingReporter()).weights()["stem.0.conv.weight"], frozen)
    assert cli("transcribe", run / "model", corpus / "0.wav")[0].count("\n") == 1


@pytest.mark.full
def test_the_published_wav2vec2(cli, tmp_path):
    import soundfile
    from transformers import pipeline

    from trainloom.audio.espeak import speak

    name, path = "facebook/wav2vec2-base-960h", tmp_path / "a.wav"
    soundfile.write(path, *speak("the water is in the garden", "en-us", 140, 50))
    expected = pipeline("automatic-speech-recognition", name)(read_audio(path).resampled(16000))[
        "text"
    ]
    assert " IS IN " in expected
    assert cli("transcribe", name, path)[0].strip() == expected.lower()
