"""What a text encoder does: predict masked tokens."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch

from trainloom.errors import TrainloomError
from trainloom.tasks.base import M, R, Task

MASK = "[MASK]"


class Encoder(Task[R, M], ABC):
    """Implement `predict_masks`."""

    @abstractmethod
    def predict_masks(self, text: str, top: int) -> Sequence[Sequence[tuple[str, float]]]:
        """For each [MASK] in the text, the `top` likeliest tokens and their probabilities."""

    @torch.no_grad()
    def fill(self, text: str, top: int = 5) -> list[list[dict[str, Any]]]:
        if text.encode(errors="ignore").decode() != text:
            raise TrainloomError("The text is not valid Unicode. Set the terminal to UTF-8.")
        if not (masks := self.predict_masks(text, top)):
            raise TrainloomError(
                f"The text has no {MASK}. Write it in place of a word, in capitals."
            )
        return [
            [{"token": token, "probability": float(probability)} for token, probability in guesses]
            for guesses in masks
        ]
