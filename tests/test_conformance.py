"""Every recipe passes the suite, and the suite catches recipes that should not."""

import numpy as np
import pytest
import torch

from tests import toy
from tests.support import CONVERGE, TRAIN_OVERRIDES, metrics
from trainloom import conformance, override
from trainloom.engine.start.resolve import resolve
from trainloom.recipes.registry import get_spec

EXACT_CHECKS = [check for check in conformance.CHECKS if check != conformance.overfits_a_tiny_set]
CLASSIC = {"model.architecture": "classic", "optim.name": "adamw", "optim.lr": 5e-3}
IMAGE_AUGMENTATION = {"augment.crop": 0.05, "augment.colour": "0.1,0.1,0.1"}
ONE_EPISODE = {"dataset.episodes": "0:1", "model.horizon": 1, "flow.draws": 4}
PUBLISHED = {"batch.size": 3, "optim.lr": 1e-4}

# For each case, its recipe and settings.
CASES = {
    "asr": ("asr", {"model.dropout": 0.1}),
    "asr-ensemble": ("asr", {"model.dropout": 0.1, "model.members": 2}),
    "quartznet5x5": ("asr", {"preset": "quartznet5x5", **PUBLISHED}),
    "crnn": ("asr", {"preset": "crnn", **PUBLISHED}),
    "whisper": ("whisper", {}),
    "whisper-lora": ("whisper", {"tune": "lora"}),
    "flow-tts": ("flow-tts", {}),
    "rwkv-tts": ("rwkv-tts", {}),
    "speaker": ("speaker", {}),
    "bert": ("bert", {"model.dropout": 0.05}),
    "bert-classic": ("bert", {"model.dropout": 0.05, **CLASSIC}),
    "classify": ("classify", {}),
    "tag": ("tag", {"encoder.max_tokens": 8}),
    "embed": ("embed", {}),
    "pi0": ("pi0", {"dataset.episodes": "0:2", **IMAGE_AUGMENTATION}),
    "pi05": ("pi0", {"dataset.episodes": "0:2", "model.variant": "pi05", **IMAGE_AUGMENTATION}),
}
SLOW = {"whisper-lora", "quartznet5x5", "crnn", "bert-classic", "pi05"}
# The data fixture and further settings with which a case overfits by a wide margin.
OVERFITTING = {
    "asr": ("corpus", {"steps": 60}),
    "asr-ensemble": ("corpus", {"steps": 60}),
    "whisper": (
        "short_clips",
        {"steps": 60, "optim.lr": 0.03, "windows.timestamps_probability": 0},
    ),
    "flow-tts": ("short_clips", {"steps": 160, "optim.lr": 0.02, "batch.size": 12}),
    "rwkv-tts": ("short_clips", {"steps": 40, "codec.frames": 1, "codec.size": 32}),
    "speaker": ("pangrams", {"steps": 20, "batch.size": 16, "loss.crop_seconds": 0.7}),
    "bert": ("two_documents", {"steps": 90}),
    "bert-classic": ("two_documents", {"steps": 140}),
    "classify": ("labelled", {"steps": 80}),
    "tag": ("tagged", {"steps": 60}),
    "embed": ("pairs", {"steps": 80}),
    "pi0": ("episodes", {"steps": 110, "optim.lr": 0.02, **ONE_EPISODE}),
    "pi05": ("episodes", {"steps": 110, "optim.lr": 0.02, **ONE_EPISODE}),
}


def name_of(check):
    return check.__name__


def with_marks(cases):
    return [pytest.param(case, marks=pytest.mark.full) if case in SLOW else case for case in cases]


def configure(case, data, extra_settings):
    """The recipe's class and its config."""
    name, settings = CASES[case]
    flags = {"train": [str(data)], "preset": "tiny"} | TRAIN_OVERRIDES | settings | extra_settings
    spec = get_spec(name)
    return spec.recipe_class(), resolve(name, spec.loaded_presets(), flags)


@pytest.mark.parametrize("case", with_marks(CASES))
@pytest.mark.parametrize("check", EXACT_CHECKS, ids=name_of)
def test_built_in_recipes(check, case, data_for, tmp_path):
    check(*configure(case, data_for(CASES[case][0]), {}), tmp_path)


@pytest.fixture
def check_overfitting(check_score, tmp_path):
    """Run `overfits_a_tiny_set`, and record its margin."""

    def check(recipe_class, config):
        conformance.overfits_a_tiny_set(recipe_class, config, tmp_path)
        losses = [line["loss"] for line in metrics(tmp_path / "run")]
        check_score("last loss / first loss", np.mean(losses[-5:]) / losses[0], below=0.25)

    return check


@pytest.mark.learns
@pytest.mark.parametrize("case", with_marks(OVERFITTING))
def test_built_in_recipes_overfit(case, check_overfitting, request):
    fixture, settings = OVERFITTING[case]
    check_overfitting(*configure(case, request.getfixturevalue(fixture), CONVERGE | settings))


@pytest.fixture
def config(tmp_path):
    return toy.configure(toy.numbers(tmp_path / "n.txt"), steps=80, model__width=9)


@pytest.mark.parametrize("check", EXACT_CHECKS, ids=name_of)
def test_a_users_recipe(check, config, tmp_path):
    check(toy.Toy, config, tmp_path)


@pytest.mark.learns
def test_a_users_recipe_overfits(config, check_overfitting):
    check_overfitting(toy.Toy, override(config, CONVERGE | TRAIN_OVERRIDES | {"steps": 120}))


class PrivateGenerator(toy.Toy):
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
    list(
        zip(conformance.CHECKS, (PrivateGenerator, MeanLoss, UnsavedState, NoGradient), strict=True)
    ),
    ids=name_of,
)
def test_each_check_catches_its_bug(check, faulty, config, tmp_path):
    with pytest.raises(AssertionError):
        check(faulty, config, tmp_path)
