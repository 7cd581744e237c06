"""The text vocabulary, speakers and length statistics, computed before training."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from trainloom.audio.recordings import without_audio
from trainloom.engine.data.assets import Count, Statistic
from trainloom.engine.data.examples import Split

VOCABULARY = "vocabulary.json"
BEGIN, END = "<begin>", "<end>"


def speaker_symbol(name: str) -> str:
    return f"<speaker {name}>"


@dataclass(frozen=True)
class Vocabulary:
    codebook: Count  # number of audio tokens
    symbols: list[str]  # characters, special tokens and speaker tokens
    speakers: list[str]  # a single speaker has no token
    pace: Statistic | None  # audio tokens per symbol. None until the model has trained on text.
    longest: Count  # 0.99 quantile of the transcript lengths, in characters

    def __post_init__(self) -> None:
        if not {BEGIN, END} <= set(self.symbols):
            raise ValueError("the special tokens are missing")

    @classmethod
    def fit(cls, train: Split, codebook: int, previous: "Vocabulary | None") -> "Vocabulary":
        """Extends `previous`, if any, keeping its ids."""
        previous = previous or cls(codebook, [BEGIN, END, " "], [], None, 0)
        seen, names, sizes = set[str](), set[str](), []
        for utterance in without_audio(train):
            seen.update(utterance.symbols)
            names.add(utterance.speaker)
            sizes.append((len(utterance.symbols), len(utterance.clip.text)))
        if not seen:
            return dataclasses.replace(previous, codebook=codebook, pace=None)
        kept = [name for name in previous.speakers if speaker_symbol(name) in previous.symbols]
        speakers = [*kept, *sorted(names - set(kept))]
        if len(speakers) > 1:
            seen.update(map(speaker_symbol, speakers))
        symbol_counts, text_lengths = np.array(sizes).T
        return cls(
            codebook,
            [*previous.symbols, *sorted(seen - set(previous.symbols))],
            speakers,
            float(train.lengths.sum(dtype=float) / symbol_counts.sum() - 1),
            int(np.quantile(text_lengths, 0.99)),
        )
