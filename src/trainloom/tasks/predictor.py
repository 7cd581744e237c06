"""What a fine-tuned text encoder does: label, tag or embed texts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch

from trainloom.errors import TrainloomError
from trainloom.tasks.base import M, R, Task

Prediction = dict[str, Any]  # as JSON takes it


class Predictor(Task[R, M], ABC):
    @abstractmethod
    def predict_texts(self, texts: Sequence[str]) -> list[Prediction]:
        """One for each text. It has `truncated` set if only the text's start was read."""

    @abstractmethod
    def table(self, prediction: Prediction) -> list[dict[str, Any]]:
        """A prediction as one row or several, for the terminal and for CSV."""

    @torch.no_grad()
    def predict(self, texts: Sequence[str]) -> list[Prediction]:
        for number, text in enumerate(texts, 1):
            if not isinstance(text, str) or text.encode(errors="ignore").decode() != text:
                raise TrainloomError(f"Text {number} is not valid Unicode. Give it as UTF-8.")
            if not text.strip():
                raise TrainloomError(f"Text {number} is empty. Leave it out.")
        predictions = self.predict_texts(texts) if texts else []
        self.hardware.bound_caches()
        if truncated := [n for n, x in enumerate(predictions, 1) if x.get("truncated")]:
            self.reporter.warn(
                f"{len(truncated):,} of the texts, such as number {truncated[0]}, are too long "
                "for the model, which read only their start."
            )
        return predictions
