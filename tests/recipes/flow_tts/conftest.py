import pytest
import safetensors.torch
import torch

from tests.support import converge, train


@pytest.fixture(scope="session")
def voice(voices, tmp_path_factory):
    """A finished run on `voices` with random weights. Do not change it."""
    run = train("flow-tts", voices, tmp_path_factory.mktemp("voice"), 1, "--model.text-depth", 2)
    # Many weights start as zeros, which would hide the layers before them.
    weights = safetensors.torch.load((path := run / "model" / "model.safetensors").read_bytes())
    generator = torch.Generator().manual_seed(0)
    for name in sorted(weights):
        scale = 0.02 if name.startswith("durations.") else 0.1
        weights[name] = weights[name] + scale * torch.randn(
            weights[name].shape, generator=generator
        )
    safetensors.torch.save_file(weights, path)
    return run


@pytest.fixture(scope="session")
def fluent_voice(pangrams, tmp_path_factory):
    """A finished run that has learnt the two speakers of `pangrams` by name. Do not change it."""
    flags = "--optim.lr", 0.02, "--valid", pangrams, "--validation.every-steps", 70
    return converge("flow-tts", pangrams, tmp_path_factory.mktemp("fluent_voice"), 140, *flags)
