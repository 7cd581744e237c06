"""Symbols, speakers and mel statistics, computed from the training split before training."""

import dataclasses
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from trainloom.audio.recordings import without_audio
from trainloom.engine.data.assets import Count, Statistic
from trainloom.engine.data.examples import Split

STATS_ASSET = "voice.json"
SAMPLED_CLIPS = 500  # for the mel statistics


@dataclass(frozen=True)
class CorpusStats:
    symbols: list[str]  # the blank, then the space
    speakers: dict[str, list[Statistic]]  # mean embedding by name; empty without a speaker encoder
    mean: list[Statistic]
    deviation: Statistic  # standard deviation of the mels, pooled over bins
    usual_characters: Count  # 0.9 quantile of the transcript lengths

    @classmethod
    def fit(cls, train: Split, previous: "CorpusStats | None") -> "CorpusStats":
        """Extends `previous`, if any, keeping its mel statistics and its symbol and speaker ids."""
        symbols: set[str] = set()
        text_lengths = []
        embedding_sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(()))
        for utterance in without_audio(train):
            symbols.update(utterance.symbols)
            text_lengths.append(len(utterance.clip.text))
            embedding = np.zeros(0) if utterance.embedding is None else utterance.embedding
            embedding_sums[utterance.speaker] = embedding_sums[utterance.speaker] + embedding
        speakers = {
            name: (total / (np.linalg.norm(total) or 1)).tolist()
            for name, total in sorted(embedding_sums.items())
        }
        previous = previous or cls(["", " "], {}, *_mel_mean_and_std(train), 0)
        return dataclasses.replace(
            previous,
            symbols=[*previous.symbols, *sorted(symbols - set(previous.symbols))],
            speakers=previous.speakers | speakers,
            usual_characters=max(int(np.quantile(text_lengths, 0.9)), previous.usual_characters),
        )

    @property
    def embedding_size(self) -> int:
        return len(next(iter(self.speakers.values())))

    def speaker_vector(self, name: str) -> np.ndarray:
        """The model's input for a known speaker: the mean embedding, or else one-hot."""
        return np.array(
            self.speakers[name] or [other == name for other in self.speakers], np.float32
        )


def _mel_mean_and_std(train: Split) -> tuple[list[float], float]:
    chosen = np.random.default_rng(0).permutation(len(train))[:SAMPLED_CLIPS].tolist()
    clips = (train[index].frames.mels.astype(float) for index in chosen)
    count, sums, squares = map(
        sum, zip(*((len(x), x.sum(0), (x * x).sum(0)) for x in clips), strict=True)
    )
    mean = np.divide(sums, count)
    return mean.tolist(), max(float((squares / count - mean**2).mean().clip(0)) ** 0.5, 0.1)
