"""Embedding new texts."""

from collections.abc import Sequence
from typing import Any

from trainloom.recipes.embed.recipe import EmbedRecipe
from trainloom.recipes.shared.encoders.infer import records_of
from trainloom.recipes.shared.encoders.model import EncoderModel
from trainloom.recipes.shared.encoders.rows import Row
from trainloom.tasks.predictor import Prediction, Predictor


class Embedder(Predictor[EmbedRecipe, EncoderModel]):
    def predict_texts(self, texts: Sequence[str]) -> list[Prediction]:
        rows = [Row("", (text.strip(),)) for text in texts]
        return [
            {
                "embedding": vectors[0].tolist(),
                "tokens": len(item.sequences[0]),
                "truncated": item.truncated,
            }
            for item, vectors in records_of(self.recipe, self.model, self.hardware, rows)
        ]

    def table(self, prediction: Prediction) -> list[dict[str, Any]]:
        return [{str(n): round(x, 6) for n, x in enumerate(prediction["embedding"])}]
