from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
import torch.nn.functional as F

from tests.support import RecordingReporter
from trainloom.audio.features import LogMel
from trainloom.audio.noise import coloured_noise
from trainloom.engine.data.plan import Plan
from trainloom.engine.data.prepare import prepare
from trainloom.recipes.asr.augment import augment, mix_in, spectrum_distortion, stretch
from trainloom.recipes.asr.config import PRESETS, AugmentConfig
from trainloom.recipes.asr.recipe import AsrRecipe

NONE = AugmentConfig(stretch_probability=0, mask_probability=0)
SEEDS = range(400)


def results(config, x, fits=lambda frames: True):
    return [augment(x, config, np.random.default_rng(seed), fits)[0] for seed in SEEDS]


def test_stretch_is_linear_interpolation():
    x = torch.randn(20, 3)
    expected = F.interpolate(x.T[None], 23, mode="linear", align_corners=True)[0].T
    np.testing.assert_allclose(stretch(x.numpy(), 23), expected, atol=1e-5)


def test_stretch_and_masks_keep_to_their_limits():
    augmented = results(
        AugmentConfig(stretch_probability=1.0), np.ones((100, 60), np.float32), lambda n: n >= 95
    )
    assert {len(x) for x in augmented} == set(range(95, 111))
    assert {int((x == 0).all(0).sum()) for x in augmented} == set(range(19))
    assert 0.09 < max((x == 0).all(1).mean() for x in augmented) <= 0.1


def test_cutout():
    holes = [
        (x == 0).sum() for x in results(replace(NONE, cutout_probability=0.5), np.ones((900, 64)))
    ]
    assert max(holes) == 10 * 8 * 8
    assert np.count_nonzero(holes) == pytest.approx(200, abs=30)


def test_time_shift_discards_frames():
    ramp = np.arange(1.0, 101)[:, None]
    shifts = []
    for x in results(replace(NONE, time_shift_probability=0.7), ramp):
        shifts.append(int(51 - x[50, 0]))
        assert np.array_equal(
            x, np.where((ramp - shifts[-1] > 0) & (ramp - shifts[-1] <= 100), ramp - shifts[-1], 0)
        )
    assert set(shifts) == set(range(-5, 6))


def test_noise_and_frequency_shift_act_on_magnitudes():
    mel, line = LogMel(64, 2**-24), np.eye(257, dtype=np.float32)[[100] * 9]

    def distorted(**changes):
        return [
            spectrum_distortion(replace(NONE, **changes), mel, np.random.default_rng(s))(line)
            for s in SEEDS
        ]

    assert {x[0].argmax() for x in distorted(frequency_shift_probability=1)} == set(range(75, 126))
    added = np.array([(x - line).mean() for x in distorted(noise_probability=0.5)])
    assert np.count_nonzero(added) == pytest.approx(200, abs=30)
    assert 1e-3 < added.max() < 5e-3


def test_noise_has_three_colours():
    slopes = set()
    for seed in range(20):
        noise = coloured_noise(1 << 16, np.random.default_rng(seed))
        power = np.abs(np.fft.rfft(noise * np.hanning(len(noise)))) ** 2
        slopes.add(round(np.log2(power[8000:16000].mean() / power[4000:8000].mean())))
    assert slopes == {0, -1, 2}


def test_mixing_adds_a_faint_partner():
    for seed in range(20):
        (x,) = mix_in([np.ones((5, 2))], np.ones((3, 2)), NONE, np.random.default_rng(seed))
        assert 1.05 <= x[0, 0] <= 1.2
        assert x[3:].tolist() == [[1, 1]] * 2


def test_non_speech_joins_training_and_nothing_touches_validation(corpus, tmp_path):
    soundfile.write(
        tmp_path / "street.wav", np.random.default_rng(0).normal(0, 0.1, 25 * 8000), 8000
    )
    preset = PRESETS["quartznet5x5"]
    heavy = replace(preset.augment, backgrounds=str(tmp_path), mix_probability=1.0)
    configs = [
        replace(preset, train=(str(corpus),), augment=augment_config)
        for augment_config in (heavy, NONE)
    ]
    (data, plain) = (prepare(AsrRecipe, config, RecordingReporter()) for config in configs)
    extras = [data.train[i].text for i in range(len(plain.train), len(data.train))]
    assert extras == [" "] * 103
    assert data.train.lengths[-3:].tolist() == [10, 10, 5]
    assert np.array_equal(data.valid.column("digests"), plain.valid.column("digests"))

    recipe, bare = (
        AsrRecipe(config, AsrRecipe.fit(config, data.train, RecordingReporter()))
        for config in configs
    )
    rng = np.random.default_rng(0)
    assert recipe.load(data.train, len(data.train) - 1, rng, True).labels.tolist() == [1]
    for index in range(len(data.valid)):
        (got,), (expected,) = (
            recipe.load(data.valid, index, rng, False).views,
            bare.load(plain.valid, index, rng, False).views,
        )
        assert np.array_equal(got, expected)

    plan = Plan(data.train.lengths, data.train.sources, preset.batch, 0, weights=(3.0,))
    drawn = np.concatenate([plan.batch(step) for step in range(plan.steps_per_epoch)])
    assert sorted(drawn) == list(range(len(data.train)))
