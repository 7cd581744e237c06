"""A character vocabulary, with id 0 reserved (CTC's blank) and the space as id 1."""

from collections.abc import Iterable, Sequence

import numpy as np

from trainloom.engine.data.assets import Assets, from_asset, to_asset

ALPHABET = "alphabet.json"  # its name among a model's assets
BLANK, SPACE = 0, 1
MAX_SYMBOLS_SHOWN = 120


def describe_symbols(letters: Sequence[str]) -> str:
    """For a summary: the symbols other than the space."""
    shown = " ".join(letters[:MAX_SYMBOLS_SHOWN])
    if len(letters) > MAX_SYMBOLS_SHOWN:
        shown += " ..."
    return f"space and {len(letters):,} more: {shown}"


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
    def from_assets(cls, assets: Assets) -> "Alphabet":
        return cls(from_asset(assets, ALPHABET, list[str]))

    def extended(self, texts: Iterable[str]) -> "Alphabet":
        """With their other characters after its own."""
        return Alphabet([*self.symbols, *self.unknown("".join(Alphabet.fit(texts).symbols))])

    def to_assets(self) -> Assets:
        return {ALPHABET: to_asset(self.symbols)}

    def __len__(self) -> int:
        return len(self.symbols)

    def encode(self, text: str) -> np.ndarray:
        """Characters outside the alphabet are left out; `unknown` tells which."""
        return np.array([self.ids[char] for char in text if char in self.ids], np.int64)

    def unknown(self, text: str) -> list[str]:
        return sorted(set(text) - self.ids.keys())

    def decode(self, ids: Iterable[int]) -> str:
        """The text, with single spaces between words and none around them."""
        return " ".join("".join(self.symbols[index] for index in ids).split())
