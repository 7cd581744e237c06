"""The text tokens of a model, and what else it takes from its data before step one."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from trainloom.engine.data.examples import Split

VOCABULARY = "vocabulary.json"
BEGIN, END = "<begin>", "<end>"


def speaker_symbol(name: str) -> str:
    return f"<speaker {name}>"


@dataclass(frozen=True)
class Vocabulary:
    codebook: int
    symbols: list[str]  # characters, and longer names for the marks and the speakers
    speakers: list[str]  # a lone one has no symbol
    pace: float | None  # audio tokens a symbol. None until the model has learnt from text.
    longest: int  # characters that nearly all transcripts stayed within

    @classmethod
    def fit(cls, train: Split, codebook: int, before: "Vocabulary | None") -> "Vocabulary":
        """What came `before` keeps its places, and is added to."""
        before = before or cls(codebook, [BEGIN, END, " "], [], None, 0)
        seen, names, sizes = set[str](), set[str](), []
        for one in map(train.__getitem__, range(len(train))):
            seen.update(one.symbols)
            names.add(one.speaker)
            sizes.append((len(one.symbols), len(one.clip.text)))
        if not seen:
            return dataclasses.replace(before, codebook=codebook, pace=None)
        kept = [name for name in before.speakers if speaker_symbol(name) in before.symbols]
        speakers = [*kept, *sorted(names - set(kept))]
        seen.update(map(speaker_symbol, speakers * (len(speakers) > 1)))
        symbols, characters = np.array(sizes).T
        return cls(
            codebook,
            [*before.symbols, *sorted(seen - set(before.symbols))],
            speakers,
            float(train.lengths.sum(dtype=float) / symbols.sum() - 1),
            int(np.quantile(characters, 0.99)),
        )
