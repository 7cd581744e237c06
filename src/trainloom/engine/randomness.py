"""Keyed randomness. Every draw derives from the seed and its place, so no state is saved."""

import enum

import numpy as np
import torch


class Stream(enum.IntEnum):
    """What a draw is for. The numbers are part of every stored run's identity."""

    WEIGHTS = 1
    TEMPLATE = 2
    SHUFFLE = 3
    BATCH_ORDER = 4
    EXAMPLE = 5
    DROPOUT = 6
    VALIDATION = 7


def generator(seed: int, stream: Stream, *place: int) -> np.random.Generator:
    key = [seed, stream, *place]
    # The same stream as from the list, in half the time.
    return np.random.default_rng(np.array(key, np.uint32) if max(key) < 2**32 else key)


def seed_torch(device: torch.device, seed: int, stream: Stream, *place: int) -> None:
    """Reseed the generators that initialisers and dropout draw from."""
    value = int(np.random.SeedSequence([seed, stream, *place]).generate_state(1, np.uint64)[0])
    # torch.manual_seed also queues a call for every absent backend, at 100 times the cost.
    torch.default_generator.manual_seed(value)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(value)
