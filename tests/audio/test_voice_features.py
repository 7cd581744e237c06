import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trainloom.audio.mel import Mel
from trainloom.audio.pitch import hertz, track_pitch
from trainloom.audio.voice_features import SPEECH_RMS, VoiceFeatures, trim_and_level


def glide(frequencies, rate, first_harmonic=1):
    phase = 2 * np.pi * np.cumsum(frequencies) / rate
    return np.float32(sum(np.sin(n * phase) / n for n in range(first_harmonic, 9)) / 4)


@pytest.mark.parametrize("rate", [8000, 16000, 24000])
@pytest.mark.parametrize(("low", "first_harmonic"), [(75, 1), (120, 2), (210, 1), (340, 1)])
def test_a_glide_is_tracked_and_noise_is_unvoiced(rate, low, first_harmonic):
    frequencies, hop = np.geomspace(low, 1.4 * low, rate), rate // 100
    noise = np.random.default_rng(0).normal(0, 0.05, rate).astype(np.float32)
    samples = np.append(glide(frequencies, rate, first_harmonic) + noise / 10, noise)
    octaves, voicing = track_pitch(torch.from_numpy(samples), rate, hop).T
    tracked = hertz(torch.from_numpy(octaves)).numpy()
    np.testing.assert_allclose(tracked[5:95], frequencies[::hop][5:95], rtol=0.02)
    assert voicing[5:95].min() > 0.9
    assert voicing[105:].mean() < 0.1


@pytest.mark.parametrize("gain", [0.02, 1, 3])
@pytest.mark.parametrize("silence", [3200, 32000])
def test_silence_and_gain_make_no_difference(gain, silence):
    sound = np.pad(glide(np.full(3200, 150), 16000), (0, 8000))
    sound = np.concatenate([sound, sound[:3200]])
    cleaned = trim_and_level(gain * np.pad(sound, silence), 16000)
    expected = np.pad(sound, 2400) * SPEECH_RMS / sound[:3200].std()
    np.testing.assert_allclose(cleaned, expected, atol=1e-3)


@given(st.integers(0, 2000), st.sampled_from([0, 1e-6, 0.5]), st.booleans())
def test_any_length_gives_finite_frames(length, level, clean_up):
    samples = np.random.default_rng(0).normal(0, level, length).astype(np.float32)
    features = VoiceFeatures(Mel(fft=640, hop=192), clean_up, pitch=True)
    frames = features.split(encoded := features(samples))
    assert np.isfinite(encoded).all()
    assert [x.shape[1] for x in frames] == [80, 2, 192]
    if not clean_up:
        np.testing.assert_allclose(frames.samples.ravel()[:length], samples, atol=2e-3)
