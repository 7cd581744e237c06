import io
import json
import subprocess
import tarfile
from pathlib import Path

import pytest
import torch
import yaml
from torch import nn

from benchmarks.common import nemo_python
from tests.recipes.asr.models import log_probs
from tests.support import (
    RecordingReporter,
    listing,
)
from trainloom.engine.runs.saved_model import open_model
from trainloom.recipes.asr.config import PRESETS
from trainloom.recipes.asr.crnn import Crnn
from trainloom.recipes.asr.importers import nemo, pth
from trainloom.recipes.asr.quartznet import STAGES, QuartzNet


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
