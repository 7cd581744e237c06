import numpy as np
import pytest
import torch

from trainloom.audio.mel import Mel
from trainloom.audio.voice_features import VoiceFeatures
from trainloom.models.source_filter import SourceFilter, pulse_train, spectral_loss
from trainloom.recipes.flow_tts import vocoder_loss

MEL = Mel(fft=640, hop=192)


def vowel(hertz=140):
    harmonics = np.arange(1, 8000 // hertz)[:, None] * hertz
    gains = 0.03 / (1 + ((harmonics - 900) / 400) ** 2)
    samples = (gains * np.sin(2 * np.pi * harmonics * np.arange(16000) / 16000)).sum(0)
    features = VoiceFeatures(MEL, clean_up=False, pitch=True)
    return features.split(features(np.float32(samples)))


def test_pulses_equal_a_sum_of_cosines_for_half_a_minute():
    frequencies = 200 + 77 * torch.linspace(0, 40, 2500).sin()
    per_sample = np.interp(np.arange(2500 * 192) / 192, np.arange(2500), frequencies.double())
    phase = 2 * np.pi * np.append(0, np.cumsum(per_sample[1:] + per_sample[:-1]) / 2) / 16000
    count = 8000 // per_sample
    expected = sum(np.cos(n * phase) * (n <= count) for n in range(1, 66)) * np.sqrt(2 / count)
    assert np.corrcoef(pulse_train(frequencies[None], MEL), expected)[0, 1] > 0.999


@pytest.mark.parametrize("hertz", [100, 230])
def test_untrained_it_already_gives_the_pitch_and_the_envelope(hertz):
    mels, pitch, samples = (torch.tensor(x).float()[None] for x in vowel(hertz))
    noise = torch.randn(samples.shape, generator=torch.Generator().manual_seed(0))
    made = SourceFilter(MEL, 32)(mels, pitch, noise).detach().numpy()
    features = VoiceFeatures(MEL, clean_up=False, pitch=True)
    again = features.split(features(made))
    np.testing.assert_allclose(again.pitch[5:-5], pitch[0, 5:-5], atol=0.02)
    assert 0.6 < made.std() / samples.std() < 1.6
    linear = [np.exp(np.float32(x[5:-5])).ravel() for x in (again.mels, mels[0].numpy())]
    assert np.corrcoef(linear)[0, 1] > 0.9


@pytest.mark.parametrize("mel", [MEL, Mel(fft=512, hop=128), Mel(fft=441, hop=100)])
def test_ffts_equal_the_products_of_an_export_with_their_gradients(mel, monkeypatch):
    torch.manual_seed(0)
    vocoder = SourceFilter(mel, 32)
    for weight in vocoder.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    inputs = torch.randn(2, 9, mel.bins) - 4, torch.rand(2, 9, 2), torch.randn(2, 9, mel.hop)

    def samples_and_gradient():
        samples = vocoder(*inputs)
        (gradient,) = torch.autograd.grad(samples.square().sum(), vocoder.input.weight)
        return samples / samples.abs().max().item(), gradient / gradient.abs().max()

    by_fft = samples_and_gradient()
    monkeypatch.setattr(vocoder, "_filter_by_fft", vocoder._filter_by_products)
    torch.testing.assert_close(by_fft, samples_and_gradient(), atol=1e-4, rtol=0)


def test_a_segments_loss_does_not_depend_on_its_neighbours():
    torch.manual_seed(0)
    vocoder, rng = SourceFilter(MEL, 32), np.random.default_rng(0)
    for weight in vocoder.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    segments = [vocoder_loss.draw(vowel(hz), MEL, rng, False)[0] for hz in (100, 230, 150)]

    def loss(some):
        return vocoder_loss.summed(vocoder, vocoder_loss.collate(some) | {"mels": torch.ones(1)})

    torch.testing.assert_close(loss(segments), sum(loss([one]) for one in segments))
    loss([]).backward()
    assert not any(weight.grad.any() for weight in vocoder.parameters())


def test_the_loss_hears_loudness_and_not_polarity():
    samples = torch.randn(1, 4000, generator=torch.Generator().manual_seed(0))
    flipped, louder = spectral_loss(torch.cat([-samples, 2 * samples]), samples, 16000)
    assert (flipped, louder > 0.1) == (0, True)
