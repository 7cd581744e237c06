"""Tagging new texts."""

from collections.abc import Sequence
from typing import Any

from trainloom.recipes.shared.encoders.infer import records_of
from trainloom.recipes.shared.encoders.model import EncoderModel
from trainloom.recipes.shared.encoders.rows import Row
from trainloom.recipes.tag.entities import entities_in
from trainloom.recipes.tag.recipe import Record, TagRecipe
from trainloom.tasks.predictor import Prediction, Predictor
from trainloom.text.words import word_spans


class Tagger(Predictor[TagRecipe, EncoderModel]):
    def predict_texts(self, texts: Sequence[str]) -> list[Prediction]:
        rows = [Row("", (text,), words=word_spans(text)) for text in texts]
        results = records_of(self.recipe, self.model, self.hardware, rows)
        return [self._prediction(item.row, record) for item, record in results]

    def _prediction(self, row: Row, record: Record) -> Prediction:
        def span(first: int, end: int) -> dict[str, Any]:
            start, stop = row.words[first][0], row.words[end - 1][1]
            probability = min(record.probabilities[first:end])
            return {
                "text": row.texts[0][start:stop],
                "start": start,
                "end": stop,
                "probability": probability,
            }

        prediction = {"words": [span(n, n + 1) | {"tag": tag} for n, tag in enumerate(record.tags)]}
        if self.recipe.tags_entities:
            found = entities_in(record.tags)
            prediction["entities"] = [span(x.first, x.end) | {"label": x.label} for x in found]
        return prediction

    def table(self, prediction: Prediction) -> list[dict[str, Any]]:
        return [{"word": word["text"], "tag": word["tag"]} for word in prediction["words"]]
