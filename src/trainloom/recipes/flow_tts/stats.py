"""What a voice takes from its data before step one: its symbols, speakers and mel statistics."""

import dataclasses
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from trainloom.engine.data.examples import Split

VOICE = "voice.json"
SAMPLED_CLIPS = 500  # for the statistics


@dataclass(frozen=True)
class CorpusStats:
    symbols: list[str]  # the blank, then the space
    speakers: dict[str, list[float]]  # each one's mean embedding, which is empty without an encoder
    mean: list[float]
    deviation: float
    usual_characters: int  # nine in ten transcripts were no longer

    @classmethod
    def fit(cls, train: Split, before: "CorpusStats | None") -> "CorpusStats":
        """What was fitted `before` keeps its statistics and its places, and is added to."""
        symbols, sizes = set[str](), []
        sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(()))
        for speech in map(train.__getitem__, range(len(train))):
            symbols.update(speech.symbols)
            sizes.append(len(speech.clip.text))
            own = np.zeros(0) if speech.embedding is None else speech.embedding
            sums[speech.speaker] = sums[speech.speaker] + own
        speakers = {n: (x / (np.linalg.norm(x) or 1)).tolist() for n, x in sorted(sums.items())}
        before = before or cls(["", " "], {}, *_statistics(train), 0)
        return dataclasses.replace(
            before,
            symbols=[*before.symbols, *sorted(symbols - set(before.symbols))],
            speakers=before.speakers | speakers,
            usual_characters=max(int(np.quantile(sizes, 0.9)), before.usual_characters),
        )

    @property
    def embedding_size(self) -> int:
        return len(next(iter(self.speakers.values())))

    def voice(self, name: str) -> np.ndarray:
        """The model's input for a known speaker: the mean embedding, or else one-hot."""
        return np.array(self.speakers[name] or [own == name for own in self.speakers], np.float32)


def _statistics(train: Split) -> tuple[list[float], float]:
    chosen = np.random.default_rng(0).permutation(len(train))[:SAMPLED_CLIPS].tolist()
    clips = (train[index].mels.astype(float) for index in chosen)
    count, sums, squares = map(
        sum, zip(*((len(x), x.sum(0), (x * x).sum(0)) for x in clips), strict=True)
    )
    mean = np.divide(sums, count)
    return mean.tolist(), max(float((squares / count - mean**2).mean().clip(0)) ** 0.5, 0.1)
