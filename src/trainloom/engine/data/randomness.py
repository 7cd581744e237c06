"""Keyed randomness. Every draw derives from the seed and its indices, so no state is saved."""

import enum
import hashlib
from typing import Any

import numpy as np
import torch
from numpy.random.bit_generator import ISeedSequence


class Stream(enum.IntEnum):
    """What a draw is for. The numbers are part of every stored run's identity."""

    WEIGHTS = 1
    TEMPLATE = 2
    SHUFFLE = 3
    BATCH_ORDER = 4
    EXAMPLE = 5
    DROPOUT = 6
    VALIDATION = 7


class _Key(ISeedSequence):
    """A fast seed sequence. Every example needs one, and NumPy's takes four times as long."""

    def __init__(self, *parts: int) -> None:
        self._text = b"%d " * len(parts) % parts

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.frombuffer(hashlib.blake2b(self._text).digest(), dtype, n_words)


def generator(seed: int, stream: Stream, *indices: int) -> np.random.Generator:
    key: Any = _Key(seed, stream, *indices)
    return np.random.Generator(np.random.PCG64(key))


def seed_torch(device: torch.device, seed: int, stream: Stream, *indices: int) -> None:
    """Reseed the generators that initialisers and dropout draw from."""
    value = int(_Key(seed, stream, *indices).generate_state(1, np.uint64)[0])
    # torch.manual_seed also queues a call for every absent backend, at 100 times the cost.
    torch.default_generator.manual_seed(value)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(value)
