"""Sampling: integrates the flow's ODE from noise to mels."""

import itertools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from trainloom.recipes.flow_tts.config import SamplingConfig
from trainloom.recipes.flow_tts.model import FlowTtsModel


def time_grid(config: SamplingConfig) -> list[float]:
    uniform = np.linspace(0, 1, config.steps + 1)
    return (uniform if config.grid == "uniform" else 1 - np.cos(np.pi / 2 * uniform)).tolist()


def solve(velocity: Callable[[Tensor, float], Tensor], x: Tensor, config: SamplingConfig) -> Tensor:
    for t, t_next in itertools.pairwise(time_grid(config)):
        step, slope = t_next - t, velocity(x, t)
        if config.solver == "midpoint":
            slope = velocity(x + step / 2 * slope, t + step / 2)
        x = x + step * slope
    return x


@torch.no_grad()
def sample(
    model: FlowTtsModel,
    tokens: Tensor,
    voice: Tensor,
    config: SamplingConfig,
    rng: np.random.Generator,
) -> Tensor:
    """Standardised mels (frames, bins). Noise comes from NumPy, to be the same on every device."""
    condition, estimate = model.plan(tokens, voice, voice.new_full((), config.rate))

    def velocity(x: Tensor, t: float) -> Tensor:
        time = x.new_full((), t)
        guided = model.velocity(x, time, condition, estimate, x.new_ones(()))
        if config.guidance:
            unconditional = model.velocity(x, time, condition, estimate, x.new_zeros(()))
            guided = guided + config.guidance * (guided - unconditional)
        return guided

    noise = rng.standard_normal(tuple(estimate.shape), np.float32) * np.float32(config.temperature)
    return solve(velocity, torch.from_numpy(noise).to(tokens.device), config)
