"""From the characters that Piper and sherpa-onnx send, to the model's tokens.

Neither runtime normalises text as training did. Both look each character up in a table, and Piper
decomposes it first (NFD). So the table folds capitals, quotes and dashes, and the graph composes
letters again, drops what the model has not learnt, and tidies the spaces.
"""

import unicodedata
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trainloom.audio.symbols import TextConfig
from trainloom.text.spoken import normalize_for_tts

RESERVED = {"_": 0, "^": 1, "$": 2}  # Piper's padding, start and end
SPACE = 1  # the model's token
# Characters that the normaliser may turn into others, besides the capitals.
VARIANTS = "\t\n\r\u00a0\u2009\u202f«»„“”‘’ʼʻ´`‐‑‒–—―…"


class RuntimeSymbols(nn.Module):
    def __init__(self, symbols: Sequence[str], config: TextConfig) -> None:
        """`symbols` is the model's alphabet, from the blank."""
        super().__init__()
        pairs = {pair: whole for symbol in symbols[1:] for pair, whole in _compositions(symbol)}
        parts = [char for pair, whole in pairs.items() for char in (*pair, whole)]
        chars = list(dict.fromkeys([*RESERVED, *symbols[1:], *parts]))
        self.ids = {char: number for number, char in enumerate(chars)}
        if not config.phonemes:
            self.ids = _variants(self.ids, config) | self.ids
        self.num_ids, self.depth = len(chars), max(len(_nfd(char)) for char in chars) - 1
        tokens = {symbol: token for token, symbol in enumerate(symbols) if symbol not in RESERVED}
        self.tokens = nn.Buffer(torch.tensor([tokens.get(char, 0) for char in chars]))
        keys = [self.ids[first] * self.num_ids + self.ids[second] for first, second in pairs]
        self.pair_keys = nn.Buffer(torch.tensor(keys, dtype=torch.long))
        self.composed = nn.Buffer(torch.tensor([self.ids[x] for x in pairs.values()]).long())

    def forward(self, ids: Tensor) -> Tensor:
        """Tokens with a blank around each. Text of which nothing is left gives one blank."""
        none = ids.new_zeros(1)
        # An id of 0 is kept in front throughout, so that no array is ever empty.
        ids = torch.cat([none, ids[ids >= len(RESERVED)]])
        for _ in range(self.depth):
            keys = ids * self.num_ids + torch.cat([ids[1:], none])
            composed = ((keys[:, None] == self.pair_keys) * self.composed).sum(1)
            is_absorbed = torch.cat([none, composed[:-1]]) > 0
            ids = torch.where(composed > 0, composed, ids)[~is_absorbed]
        tokens = self.tokens[ids]
        tokens = torch.cat([none, tokens[tokens > 0]])
        is_in_text = (tokens > SPACE).long().cumsum(0) > 0
        is_before_word = torch.cat([tokens[1:], none]) > SPACE
        tokens = torch.cat([none, tokens[(tokens > SPACE) | (is_in_text & is_before_word)]])
        return torch.stack([tokens, torch.zeros_like(tokens)], 1).flatten()[1:]


def _nfd(text: str) -> str:
    return unicodedata.normalize("NFD", text)


def _compositions(symbol: str) -> list[tuple[tuple[str, str], str]]:
    """The steps from its decomposition to `symbol`: two characters, and the one that they make."""
    parts = _nfd(symbol)
    wholes = [unicodedata.normalize("NFC", parts[:end]) for end in range(1, len(parts))] + [symbol]
    if any(len(whole) > 1 for whole in wholes):
        return []
    return list(zip(zip(wholes, parts[1:], strict=False), wholes[1:], strict=True))


def _variants(ids: dict[str, int], config: TextConfig) -> dict[str, int]:
    capitals = [upper for char in ids if len(upper := char.upper()) == 1]
    folded = {
        char: normalize_for_tts(f"0{char}0", config.lowercase, config.normalizer)[1:-1][:1]
        for char in (*capitals, *VARIANTS)
    }
    return {char: ids[plain] for char, plain in folded.items() if plain in ids}
