"""Filling the masks of a text."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from trainloom.engine.hardware import Hardware
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError
from trainloom.recipes.bert.model import Bert
from trainloom.recipes.bert.objective import TokenSequence
from trainloom.recipes.bert.recipe import BertRecipe

MASK = "[MASK]"
MOST_CHARACTERS = 100  # for each of a model's positions


@dataclass(frozen=True)
class MaskFiller:
    recipe: BertRecipe
    model: Bert
    hardware: Hardware
    reporter: Reporter

    @torch.no_grad()
    def __call__(self, text: str, top: int = 5) -> list[list[dict[str, Any]]]:
        """For each mask, the likeliest tokens and their probabilities."""
        recipe, model = self.recipe, self.model
        subwords, most = recipe.subwords, recipe.config.model.positions
        too_long = TrainloomError(
            f"The text is over the model's {most} tokens. Give a shorter one."
        )
        if len(text) > MOST_CHARACTERS * most:
            raise too_long
        if text.encode(errors="ignore").decode() != text:
            raise TrainloomError("The text is not valid Unicode. Set the terminal to UTF-8.")
        tokens = np.array(subwords.encode_marked(text.replace(MASK, subwords.names["mask"])))
        if len(tokens) > most:
            raise too_long
        if not len(places := np.flatnonzero(tokens == subwords.ids["mask"])):
            raise TrainloomError(
                f"The text has no {MASK}. Write it in place of a word, in capitals."
            )
        batch = recipe.collate(
            [[TokenSequence(tokens, len(tokens), places=places, targets=tokens[places])]]
        )
        states = recipe.states(model, self.hardware.move(batch))[1][: len(places)]
        odds = model.token_logits(states).softmax(1).cpu().numpy()[:, subwords.ordinary]
        return [
            [
                {"token": subwords.decode([subwords.ordinary[at]]), "probability": float(own[at])}
                for at in np.argsort(-own, kind="stable")[:top]
            ]
            for own in odds
        ]


INFERENCE = MaskFiller
