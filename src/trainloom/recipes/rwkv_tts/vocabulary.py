"""The text vocabulary, speakers and length statistics, computed before training."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from trainloom.audio.recordings import without_audio
from trainloom.engine.data.assets import Count, Statistic
from trainloom.engine.data.examples import Split
from trainloom.recipes.rwkv_tts.config import LOOKAHEAD, RwkvTtsConfig

VOCABULARY = "vocabulary.json"
BEGIN, END = "<begin>", "<end>"


def speaker_symbol(name: str) -> str:
    return f"<speaker {name}>"


def ahead(symbol: str, distance: int) -> str:
    """The token that shows a symbol this far before its turn."""
    return f"<{symbol} in {distance}>" if distance else symbol


@dataclass(frozen=True)
class Vocabulary:
    codebook: Count  # number of audio tokens, in all codebooks together
    symbols: list[str]  # characters, special tokens and speaker tokens
    speakers: list[str]  # a single speaker has no token
    pace: Statistic | None  # audio tokens per symbol. None until the model has trained on text.
    longest: Count  # 0.99 quantile of the transcript lengths, in characters
    codebooks: Count = 1  # tokens in a frame

    def __post_init__(self) -> None:
        if not {BEGIN, END} <= set(self.symbols):
            raise ValueError("the special tokens are missing")

    @classmethod
    def fit(
        cls,
        train: Split,
        config: RwkvTtsConfig,
        codebook: int,
        codebooks: int,
        previous: "Vocabulary | None",
    ) -> "Vocabulary":
        """Extends `previous`, if any, keeping its ids."""
        previous = previous or cls(codebook, [BEGIN, END, " "], [], None, 0)
        seen, names, sizes = set[str](), set[str](), []
        for utterance in without_audio(train):
            seen.update(utterance.symbols)
            names.add(utterance.speaker)
            sizes.append((len(utterance.symbols), len(utterance.clip.text)))
        if not seen:
            return dataclasses.replace(previous, codebook=codebook, pace=None, codebooks=codebooks)
        if config.layout == "aligned":
            seen.update(x for x in previous.symbols if len(x) == 1)
            seen.update([ahead(x, n) for x in (*seen, END) for n in LOOKAHEAD])
        kept = [name for name in previous.speakers if speaker_symbol(name) in previous.symbols]
        speakers = [*kept, *sorted(names - set(kept))]
        if len(speakers) > 1:
            seen.update(map(speaker_symbol, speakers))
        symbol_counts, text_lengths = np.array(sizes).T
        return cls(
            codebook,
            [*previous.symbols, *sorted(seen - set(previous.symbols))],
            speakers,
            float(train.lengths.sum(dtype=float) / symbol_counts.sum() - config.ids_per_symbol),
            int(np.quantile(text_lengths, 0.99)),
            codebooks,
        )
