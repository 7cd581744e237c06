"""Characters as classes, with class 0 reserved (CTC's blank) and the space as class 1."""

import json
from collections.abc import Iterable

import numpy as np

from trainloom.errors import TrainloomError

ALPHABET = "alphabet.json"  # its name among a model's assets
BLANK, SPACE = 0, 1


class Alphabet:
    def __init__(self, symbols: list[str]) -> None:
        self.symbols = symbols
        self.ids = {symbol: index for index, symbol in enumerate(symbols)}

    @classmethod
    def fit(cls, texts: Iterable[str]) -> "Alphabet":
        seen: set[str] = set()
        for text in texts:
            seen.update(text)
        return cls(["", " ", *sorted(seen - {" "})])

    @classmethod
    def from_json(cls, content: bytes) -> "Alphabet":
        try:
            return cls(json.loads(content))
        except (ValueError, TypeError):
            raise TrainloomError("The model's alphabet.json is damaged. Copy it again.") from None

    def to_json(self) -> bytes:
        return json.dumps(self.symbols, ensure_ascii=False).encode()

    def __len__(self) -> int:
        return len(self.symbols)

    def encode(self, text: str) -> np.ndarray:
        """Characters outside the alphabet are left out; `unknown` tells which."""
        return np.array([self.ids[char] for char in text if char in self.ids], np.int64)

    def unknown(self, text: str) -> list[str]:
        return sorted(set(text) - self.ids.keys())

    def decode(self, ids: Iterable[int]) -> str:
        """With single spaces between words, and none around them."""
        return " ".join("".join(self.symbols[index] for index in ids).split())
