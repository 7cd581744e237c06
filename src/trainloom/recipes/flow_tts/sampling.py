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


def seeded_noise(rng: np.random.Generator) -> Callable[[Tensor], Tensor]:
    """Noise from NumPy, to be the same on every device."""
    return lambda x: torch.from_numpy(rng.standard_normal(tuple(x.shape), np.float32)).to(x.device)


@torch.no_grad()
def sample(
    model: FlowTtsModel,
    tokens: Tensor,
    voice: Tensor,
    config: SamplingConfig,
    noise_like: Callable[[Tensor], Tensor],
    speed: Tensor | float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Standardised mels (frames, bins), and the pitch that they were built on."""
    rate = voice.new_full((), config.rate or 1) * speed
    condition, estimate, pitch = model.plan(tokens, voice, rate, config.intonation)

    def velocity(x: Tensor, t: float) -> Tensor:
        time = x.new_full((), t)
        guided = model.velocity(x, time, condition, estimate, x.new_ones(()))
        if config.guidance:
            unconditional = model.velocity(x, time, condition, estimate, x.new_zeros(()))
            guided = guided + config.guidance * (guided - unconditional)
        return guided

    return solve(velocity, noise_like(estimate) * (config.temperature or 0), config), pitch
