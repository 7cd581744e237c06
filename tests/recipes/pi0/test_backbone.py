"""A pretrained vision encoder, frozen with cached features or tuned."""

import shutil

import numpy as np
import pytest
import torch
import transformers

import trainloom
from benchmarks.training_setup import steps_of
from tests.robots import configure
from tests.support import metrics, train
from trainloom import conformance
from trainloom.recipes.pi0.recipe import Pi0Recipe

CONFIGS = {
    # With fewer channels than a SIMD vector has lanes, the backward pass of its strided 1x1
    # convolutions corrupts the heap: https://github.com/uxlfoundation/oneDNN/issues/6035
    "resnet": {
        "embedding_size": 16,
        "hidden_sizes": [16, 16, 32, 32],
        "depths": [1] * 4,
        "layer_type": "basic",
    },
    "dinov2": {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 8},
}


@pytest.fixture(params=["resnet", pytest.param("dinov2", marks=pytest.mark.full)])
def encoder(request, tmp_path):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(request.param, **CONFIGS[request.param])
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(
        tmp_path / "encoder"
    )
    return tmp_path / "encoder"


@pytest.mark.parametrize("tune", [False, True])
def test_the_model_alone_scores_as_training_did(tune, encoder, arm, tmp_path):
    flags = (
        "--vision.encoder",
        encoder,
        "--vision.size",
        32,
        "--vision.patch",
        16,
        "--vision.tune",
        tune,
    )
    run = train(
        "pi0", arm, tmp_path / "run", 8, *flags, "--valid", arm, "--hardware.precision", "fp32"
    )
    pretrained = transformers.AutoModel.from_pretrained(encoder).state_dict()
    shutil.rmtree(encoder)
    model = trainloom.load(run)
    error = trainloom.evaluate(model, arm)["action_error"]
    assert error == pytest.approx(metrics(run)[-1]["valid/action_error"], rel=1e-4)
    weights = model.module.vision.backbone.network.state_dict()
    changed = {name for name, x in weights.items() if not x.equal(pretrained[name])}
    assert bool(changed) == tune
    assert not any("running" in name for name in changed)


@pytest.mark.parametrize("tune", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    "check", [conformance.resumed_equals_unbroken, conformance.split_equals_whole]
)
def test_conformance(check, tune, encoder, arm, tmp_path):
    vision = {"encoder": str(encoder), "size": 32, "patch": 16, "tune": tune}
    augment = {"shift": 0.1, "copies": 2}
    check(Pi0Recipe, configure(arm, vision=vision, augment=augment), tmp_path)


def test_training_draws_from_augmented_copies_and_validation_does_not(encoder, arm):
    vision = {"encoder": str(encoder), "size": 32, "patch": 16, "tune": False}
    plain, copied = (
        steps_of("pi0", arm, {"preset": "tiny", "vision": vision, "augment": augment})[0]
        for augment in ({"copies": 2}, {"shift": 0.1, "copies": 2})
    )

    def drawn(loader, training):
        rngs = map(np.random.default_rng, range(30))
        items = (loader.recipe.load(loader.split, 3, rng, training) for rng in rngs)
        return {np.array([*item.observation.images.values()]).tobytes() for item in items}

    assert drawn(plain, True) == drawn(copied, False) < drawn(copied, True)
    assert len(drawn(copied, True)) == 3
