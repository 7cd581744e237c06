"""Every recipe passes the suite, and the suite catches recipes that should not."""

import numpy as np
import pytest
import torch

from tests import toy
from trainloom import conformance
from trainloom.engine.start.resolve import resolve
from trainloom.recipes.registry import get_spec


def name_of(check):
    return check.__name__


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize("check", conformance.CHECKS, ids=name_of)
def test_asr(check, members, corpus, tmp_path):
    flags = {"train": [str(corpus)], "preset": "tiny", "steps": 120, "model.dropout": 0.1}
    flags["model.members"] = members
    check(
        get_spec("asr").recipe_class(),
        resolve("asr", get_spec("asr").loaded_presets(), flags),
        tmp_path,
    )


@pytest.mark.parametrize("preset", ["quartznet5x5", "crnn"])
@pytest.mark.parametrize("check", conformance.CHECKS[:3], ids=name_of)
@pytest.mark.full
def test_published_recognisers(check, preset, corpus, tmp_path):
    flags = {"train": [str(corpus)], "preset": preset, "batch.size": 3, "optim.lr": 1e-4}
    check(
        get_spec("asr").recipe_class(),
        resolve("asr", get_spec("asr").loaded_presets(), flags),
        tmp_path,
    )


@pytest.mark.parametrize("name", ["flow-tts", "rwkv-tts", "speaker"])
@pytest.mark.parametrize("check", conformance.CHECKS, ids=name_of)
def test_voices(check, name, voices, tmp_path):
    flags = {"train": [str(voices)], "preset": "tiny", "steps": 150}
    check(
        get_spec(name).recipe_class(),
        resolve(name, get_spec(name).loaded_presets(), flags),
        tmp_path,
    )


CLASSIC = {"model.architecture": "classic", "optim.name": "adamw", "optim.lr": 3e-3, "steps": 500}


@pytest.mark.parametrize(
    "more", [{}, pytest.param(CLASSIC, marks=pytest.mark.full)], ids=["modern", "classic"]
)
@pytest.mark.parametrize("check", conformance.CHECKS, ids=name_of)
def test_bert(check, more, prose, tmp_path):
    flags = {"train": [str(prose)], "preset": "tiny", "steps": 80, "model.dropout": 0.05, **more}
    check(
        get_spec("bert").recipe_class(),
        resolve("bert", get_spec("bert").loaded_presets(), flags),
        tmp_path,
    )


@pytest.mark.parametrize("variant", ["pi0", pytest.param("pi05", marks=pytest.mark.full)], ids=str)
@pytest.mark.parametrize("check", conformance.CHECKS, ids=name_of)
def test_pi0(check, variant, episodes, tmp_path):
    flags = {"train": [str(episodes)], "preset": "tiny", "steps": 200, "model.variant": variant}
    flags |= {"dataset.episodes": "0:2", "augment.crop": 0.05, "augment.colour": "0.1,0.1,0.1"}
    check(
        get_spec("pi0").recipe_class(),
        resolve("pi0", get_spec("pi0").loaded_presets(), flags),
        tmp_path,
    )


@pytest.fixture
def config(tmp_path):
    return toy.configure(toy.numbers(tmp_path / "n.txt"), steps=80, model__width=9)


@pytest.mark.parametrize("check", conformance.CHECKS, ids=name_of)
def test_a_users_recipe(check, config, tmp_path):
    check(toy.Toy, config, tmp_path)


class OwnGenerator(toy.Toy):
    def __init__(self, *args):
        super().__init__(*args)
        self.rng = np.random.default_rng(0)

    def load(self, split, index, rng, training):
        return super().load(split, index, self.rng, training)


class MeanLoss(toy.Toy):
    def loss(self, model, batch):
        return {name: x / len(batch["x"]) for name, x in super().loss(model, batch).items()}


class UnsavedState(toy.Toy):
    def build_model(self):
        model = super().build_model()
        shift = torch.randn(2)
        model.register_forward_hook(lambda _module, _inputs, y: y + shift)
        return model


class NoGradient(toy.Toy):
    def loss(self, model, batch):
        return {name: x.detach() + 0 * x for name, x in super().loss(model, batch).items()}


@pytest.mark.parametrize(
    ("check", "faulty"),
    list(zip(conformance.CHECKS, (OwnGenerator, MeanLoss, UnsavedState, NoGradient), strict=True)),
    ids=name_of,
)
def test_each_check_catches_its_fault(check, faulty, config, tmp_path):
    with pytest.raises(AssertionError):
        check(faulty, config, tmp_path)
