"""Fill-mask inference."""

import numpy as np

from trainloom.errors import TrainloomError
from trainloom.recipes.bert.model import Bert
from trainloom.recipes.bert.objective import TokenSequence
from trainloom.recipes.bert.recipe import BertRecipe
from trainloom.tasks.encoder import MASK, Encoder

MAX_CHARACTERS_PER_TOKEN = 100  # a longer text is refused without tokenizing it


class MaskFiller(Encoder[BertRecipe, Bert]):
    def predict_masks(self, text: str, top: int) -> list[list[tuple[str, float]]]:
        recipe, subwords = self.recipe, self.recipe.subwords
        tokens = self._tokenize(text)
        if not len(masks := np.flatnonzero(tokens == subwords.ids["mask"])):
            return []
        sequence = TokenSequence(tokens, len(tokens), masked_positions=masks, targets=tokens[masks])
        batch = self.hardware.move(recipe.collate([[sequence]]))
        states = recipe.hidden_states(self.model, batch)[1][: len(masks)]
        probabilities = self.model.token_logits(states).softmax(1).cpu().numpy()
        return [
            [
                (subwords.decode([subwords.ordinary[index]]), row[index])
                for index in np.argsort(-row, kind="stable")[:top]
            ]
            for row in probabilities[:, subwords.ordinary]
        ]

    def _tokenize(self, text: str) -> np.ndarray:
        subwords, max_tokens = self.recipe.subwords, self.recipe.config.model.positions
        if len(text) <= MAX_CHARACTERS_PER_TOKEN * max_tokens:
            tokens = subwords.encode_with_special_tokens(text.replace(MASK, subwords.names["mask"]))
            if len(tokens) <= max_tokens:
                return np.array(tokens)
        raise TrainloomError(
            f"The text is over the model's {max_tokens} tokens. Give a shorter one."
        )
