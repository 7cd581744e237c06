"""Labelling new texts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trainloom.recipes.classify.recipe import ClassifyRecipe
from trainloom.recipes.classify.scores import chosen_labels, probabilities_of
from trainloom.recipes.shared.encoders.infer import records_of
from trainloom.recipes.shared.encoders.model import EncoderModel
from trainloom.recipes.shared.encoders.rows import Row
from trainloom.tasks.predictor import Prediction, Predictor


class Classifier(Predictor[ClassifyRecipe, EncoderModel]):
    def predict_texts(self, texts: Sequence[str]) -> list[Prediction]:
        details, rows = self.recipe.details, [Row("", (text.strip(),)) for text in texts]
        predictions = []
        for item, logits in records_of(self.recipe, self.model, self.hardware, rows):
            scores = probabilities_of(logits[None], details.multi_label)[0]
            ranked = {
                details.labels[x]: float(scores[x]) for x in np.argsort(-scores, kind="stable")
            }
            labels = sorted(chosen_labels(logits[None], details)[0], key=list(ranked).index)
            single = {} if details.multi_label else {"label": labels[0]}
            predictions.append(
                {**single, "labels": labels, "probabilities": ranked, "truncated": item.truncated}
            )
        return predictions

    def table(self, prediction: Prediction) -> list[dict[str, Any]]:
        labels = prediction["labels"]
        shares = (f"{prediction['probabilities'][label]:.3f}" for label in labels)
        return [{"label": "|".join(labels), "probability": "|".join(shares)}]
