"""The model and the batch that a new run takes on a pretend GPU."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml

from tests.support import RecordingReporter
from trainloom import override
from trainloom.engine.data.prepare import prepare
from trainloom.recipes import gpu_defaults
from trainloom.recipes.configure import configure
from trainloom.recipes.registry import get_spec


class Clips:
    def __init__(self, hours):
        self.lengths = np.full(int(hours * 720), 5.0)

    def __len__(self):
        return len(self.lengths)


@pytest.mark.parametrize(
    ("hours", "gigabytes", "flags", "expected"),
    [
        (0.5, 80, {}, ("small", 128, 32)),
        (3, 80, {}, ("small", 128, 128)),
        (30, 24, {}, ("small", 256, 256)),
        (300, 80, {}, ("base", 512, 600)),
        (300, 8, {}, ("small", 256, 128)),
        (300, 0, {}, ("small", 128, 32)),
        (300, 80, {"preset": "small"}, ("small", 128, 32)),
        (300, 80, {"model.depth": 4}, ("small", 128, 512)),
        (30, 80, {"batch.length": 10}, ("small", 256, 10)),
    ],
)
def test_they_suit_the_card_and_the_data(hours, gigabytes, flags, expected, monkeypatch):
    monkeypatch.setattr(gpu_defaults, "card_gigabytes", lambda _: gigabytes)
    monkeypatch.setattr(gpu_defaults, "prepare", lambda *_: SimpleNamespace(train=Clips(hours)))
    config = configure("asr", {"train": ["a"], **flags}, None, None, said := RecordingReporter())
    assert (config.preset, config.model.width, config.batch.length) == expected
    assert ("For a GPU" in said.text) == (expected != ("small", 128, 32))


def test_every_larger_model_can_be_built(recipe, data):
    spec, quiet = get_spec(recipe), RecordingReporter()
    for _, chosen in spec.gpu_models:
        preset = spec.loaded_presets()[chosen.get("preset", "small")]
        config = override(preset, {"recipe": recipe, "train": [str(data)], **chosen})
        (config := config.completed()).check()
        kind, small = (
            spec.recipe_class(),
            configure(recipe, {"train": [str(data)], "preset": "tiny"}, None, None),
        )
        assets = kind.fit(small, prepare(kind, small, quiet).train, quiet)
        with torch.device("meta"):
            sizes = [
                sum(x.numel() for x in kind(settings, assets).build_model().parameters())
                for settings in (config, spec.default_preset().completed())
            ]
        assert sizes[0] > 2 * sizes[1]


def test_they_are_recorded_and_a_resume_keeps_them(cli, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_defaults, "gpu_settings", lambda *_: {"model.width": 16})
    words = "train", "asr", corpus, "--out", tmp_path, "--steps", 1, "--model.depth", 2
    cli(*words)
    assert yaml.safe_load((tmp_path / "config.yaml").read_bytes())["model"]["width"] == 16
    monkeypatch.setattr(gpu_defaults, "gpu_settings", lambda *_: {"model.width": 32})
    assert "finished already" in cli(*words)[1]
