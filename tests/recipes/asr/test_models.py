from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from trainloom.recipes.asr.config import PRESETS
from trainloom.recipes.asr.data import Utterance
from trainloom.recipes.asr.frames import output_length
from trainloom.recipes.asr.model import ARCHITECTURES
from trainloom.recipes.asr.recipe import AsrRecipe
from trainloom.text.alphabet import Alphabet

DESIGNS = ["tiny", "quartznet5x5", "crnn"]


def build(preset):
    """With random values where a fresh model has zeros and ones, which would hide mistakes."""
    torch.manual_seed(0)
    config = PRESETS[preset]
    model = ARCHITECTURES[config.model.architecture](config, 29)
    for tensor in model.state_dict().values():
        if tensor.is_floating_point() and tensor.std() == 0:
            tensor += 0.2 * torch.rand_like(tensor)
    return model, config


@pytest.mark.parametrize(
    ("preset", "count"),
    [
        ("quartznet5x5", 6_713_181),
        ("quartznet10x5", 12_818_781),
        ("quartznet15x5", 18_924_381),
        ("crnn", 8_327_197),
    ],
)
def test_published_parameter_counts(preset, count):
    assert sum(weight.numel() for weight in build(preset)[0].parameters()) == count


@pytest.mark.parametrize("preset", DESIGNS)
def test_packed_equals_alone(preset, device):
    model, config = build(preset)
    model, lengths = model.to(device).eval(), [37, 4, 60, 5]
    clips = [torch.randn(length, config.features.mels, device=device) for length in lengths]
    together, packing, _ = model(torch.cat(clips), np.array(lengths))
    alone = [model(clip, np.array([len(clip)]))[0] for clip in clips]
    assert packing.lengths.tolist() == [output_length(config, length) for length in lengths]
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("preset", DESIGNS)
def test_mixed_precision_stays_close(preset, dtype, device):
    model, config = build(preset)
    model, x = model.to(device), torch.randn(40, config.features.mels, device=device)
    for module in model.modules():  # statistics of so few frames would magnify rounding
        module.train(not hasattr(module, "running_mean"))
    expected = model(x, np.array([28, 12]))[0]
    with torch.autocast(device.type, dtype):
        got = model(x, np.array([28, 12]))[0]
    got.float().square().mean().backward()
    assert (got - expected).norm() / expected.norm() < 0.05
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_noise_reaches_only_what_follows_the_draft_and_only_its_own_clip():
    model, x, lengths = build("tiny")[0].eval(), torch.randn(70, 64), np.array([30, 40])
    clean = model(x, lengths)
    first, noise = clean.packing.lengths[0], torch.zeros(len(clean.logits), 7)
    noise[:first] = 3 * torch.randn(first, 7)
    noisy = model(x, lengths, noise)
    assert torch.equal(noisy.draft, clean.draft)
    assert torch.equal(noisy.logits[first:], clean.logits[first:])
    assert (noisy.logits[:first] != clean.logits[:first]).any(1).all()


def test_quartznet_equals_plain_convolutions():
    from benchmarks.peers.plain_quartznet import PlainQuartzNet

    model, plain = build("quartznet5x5")[0].double(), PlainQuartzNet().double()
    plain.copy_weights(model)
    x = torch.randn(2, 41, 64).double()
    got, expected = model(x.flatten(0, 1), np.array([41, 41]))[0], plain(x.mT).mT.flatten(0, 1)
    torch.testing.assert_close(got, expected)
    got.square().sum().backward()
    expected.square().sum().backward()
    torch.testing.assert_close(model.stem["depthwise"].weight.grad, plain.stem[0].weight.grad)


def test_crnn_equals_the_batched_form_when_nothing_is_padded():
    model = build("crnn")[0]
    x = torch.randn(3, 20, 32)
    image = x.mT[:, None]
    for layer in model.blocks:
        image = layer.conv(image)
        image = layer.pool(F.relu(layer.norm(image) if layer.norm else image))
    hidden = model.between(model.first.lstm(image[:, :, 0].permute(2, 0, 1))[0])
    expected = model.head(model.second.lstm(hidden)[0]).transpose(0, 1).flatten(0, 1)
    got = model(x.flatten(0, 1), np.array([20] * 3))[0]
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=1e-4)


def test_the_consistency_term_compares_each_clip_with_its_own_other_view():
    def term(**changes):
        augmentation = replace(PRESETS["tiny"].augment, **changes)
        assets = Alphabet.fit(["ab"]).to_assets()
        recipe, rng = (
            AsrRecipe(replace(PRESETS["tiny"], augment=augmentation), assets),
            np.random.default_rng(0),
        )
        split = [Utterance(rng.normal(size=(frames, 64)), "ab") for frames in (30, 77, 50)]
        batch = recipe.collate([recipe.load(split, index, rng, True) for index in range(3)])
        return recipe.loss(recipe.build_model(), batch)["consistency"].item()

    assert term(frequency_masks=0, time_masks_per_second=0, draft_noise=0) == pytest.approx(
        0, abs=1e-6
    )
    assert term() > 1e-2
