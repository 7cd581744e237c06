"""Explaining a lack of memory."""

import contextlib
from collections.abc import Iterator

from trainloom.engine.config import BatchConfig
from trainloom.errors import TrainloomError

_SIGNS = ("out of memory", "can't allocate memory", "not enough memory")


@contextlib.contextmanager
def out_of_memory(cure: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, RuntimeError) and not any(sign in str(error) for sign in _SIGNS):
            raise
        raise TrainloomError(f"Out of memory. {cure}") from None


def training_cure(batch: BatchConfig) -> str:
    if batch.micro_length:
        lower = f"a --batch.micro-length below {batch.micro_length:g}"
    else:
        lower = "a --batch.micro-size " + (
            f"below {batch.micro_size}" if batch.micro_size else "of 4"
        )
    return (
        f"Run the same command with {lower}: it goes on from the last checkpoint with the same "
        "batches. If one example is too much, add --hardware.recompute or --hardware.shard."
    )
