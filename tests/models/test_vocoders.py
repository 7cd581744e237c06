import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.common import peer_python
from tests.support import tones, write_vocos
from trainloom import TrainloomError
from trainloom.audio.mel import Mel, griffin_lim
from trainloom.models.matmul_stft import MatmulStft
from trainloom.models.vocoders import mel_for
from trainloom.models.vocos import Vocos


@pytest.mark.parametrize("mel", [Mel(), Mel(22050, 64, 800, 300)], ids=str)
def test_griffin_lim_gives_a_sound_with_those_mels(mel):
    mels = torch.from_numpy(mel(np.float32(tones("abc öa", mel.sample_rate)))).float()

    def error(iterations):
        again = torch.from_numpy(mel(griffin_lim(mels, mel, iterations).numpy()))
        return (again.float().exp() - mels.exp()).norm() / mels.exp().norm()

    assert error(32) < min(0.2, 0.7 * error(1))


def test_a_vocoder_sets_the_mels_and_refuses_others(tmp_path):
    name = str(write_vocos(tmp_path))
    assert mel_for(name, {"hop": None, "bins": 20}) == Mel(24000, 20, 512, 128, 1e-7)
    for key, value in {
        "sample_rate": 16000,
        "bins": 80,
        "fft": 1024,
        "hop": 256,
        "floor": 1e-5,
    }.items():
        with pytest.raises(TrainloomError, match=f"needs --mel.{key.replace('_', '-')}"):
            mel_for(name, {key: value})
    with pytest.raises(TrainloomError, match="is not a Vocos"):
        mel_for("hifigan", {})


@pytest.mark.full
def test_vocos_equals_its_package(tmp_path):
    python = peer_python("vocos==0.1.0", "torch==2.13.0")
    samples = np.float32(tones("abc", 24000) + np.random.default_rng(0).normal(0, 0.01, 11040))
    np.save(tmp_path / "samples.npy", samples)
    subprocess.run([python, Path(__file__).with_name("run_vocos.py"), tmp_path], check=True)
    mels, sound = torch.load(tmp_path / "expected.pt")
    vocos = Vocos.open(str(tmp_path), mel := mel_for(str(tmp_path), {}))
    assert sum(weight.numel() for weight in vocos.parameters()) == 13_531_650
    np.testing.assert_allclose(mel(samples), mels, atol=5e-3)
    assert sound.std() > 1e-3
    stft = MatmulStft(vocos.mel.fft, vocos.mel.hop)
    torch.testing.assert_close(stft.inverse(stft.polar(*vocos(mels))), sound, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("given", "fft", "hop"),
    [
        ({}, 640, 192),
        ({"sample_rate": 24000}, 960, 288),
        ({"hop": 400}, 800, 400),
        ({"fft": 256, "bins": 20}, 256, 128),
        ({"bins": 200}, 1024, 192),
    ],
)
def test_the_source_filters_frames_fit_the_other_settings(given, fft, hop):
    mel = mel_for("source-filter", given)
    assert (mel.fft, mel.hop) == (fft, hop)
