"""Byte-pair encoding: an alphabet extended with subword pieces, none of which spans a space."""

from collections.abc import Sequence

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from trainloom.errors import TrainloomError
from trainloom.text.alphabet import Alphabet
from trainloom.text.tokenizer import TOKENIZER, parse_tokenizer


class BpeAlphabet(Alphabet):
    def __init__(self, symbols: list[str], tokenizer: bytes) -> None:
        super().__init__(symbols)
        self._tokenizer = parse_tokenizer(tokenizer, f"The model's {TOKENIZER}")

    @classmethod
    def learn(cls, texts: Sequence[str], classes: int) -> "BpeAlphabet":
        """Trains a vocabulary of at most `classes` entries, including the blank and the space."""
        characters = Alphabet.fit(texts).symbols
        if classes <= len(characters):
            raise TrainloomError(
                f"--text.pieces {classes} leaves no room beside the {len(characters):,} classes "
                "of single characters. Raise it, or leave it out."
            )
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "isolated")
        trainer = trainers.BpeTrainer(
            vocab_size=classes - 1, min_frequency=2, initial_alphabet=[" "], show_progress=False
        )
        tokenizer.train_from_iterator(texts, trainer)
        merged = sorted(tokenizer.get_vocab().keys() - set(characters))
        return cls([*characters, *merged], tokenizer.to_str().encode())

    def tokenizer_json(self) -> bytes:
        return self._tokenizer.to_str().encode()

    def encode(self, text: str) -> np.ndarray:
        return np.array(
            [self.ids[token] for token in self._tokenizer.encode(text).tokens], np.int64
        )
