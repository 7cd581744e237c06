"""`eval --judge` and `--mos`: how clear and clean synthetic speech is, and how like its speaker."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from trainloom.audio.decode import Audio
from trainloom.engine.data.examples import Split
from trainloom.engine.reporter import Findings, Reporter
from trainloom.models.speaker_encoder import SpeakerEncoder
from trainloom.tasks.synthesizer import Resynthesis, Synthesizer
from trainloom.text.edits import UNITS, edits_and_lengths
from trainloom.text.normalize import normalize

BATCH_SIZE = 16
# Beside the synthesized speech: the prefix of each baseline's metrics, and its name in a sentence.
_BASELINES = {
    "codec": ("codec_", "the codec's round trip"),
    "recording": ("recordings_", "the recordings"),
}


@dataclass(frozen=True)
class Judge:
    transcribe: Callable[[Sequence[Audio]], list[str]] | None
    predict_mos: Callable[[Audio], float] | None
    speaker_encoder: SpeakerEncoder | None

    @torch.no_grad()
    def score(
        self, synthesizer: Synthesizer[Any, Any], split: Split, reporter: Reporter
    ) -> Findings:
        """Each text is synthesized in the voice of its recording, and both are judged."""
        rows: list[dict[str, str]] = []
        similarities, opinions = [], defaultdict[str, list[float]](list)
        with reporter.task("Judging", len(split)) as advance:
            for first in range(0, len(split), BATCH_SIZE):
                indices = range(first, min(first + BATCH_SIZE, len(split)))
                results = synthesizer.resynthesize([split[index] for index in indices], first)
                for index, result in zip(indices, results, strict=True):
                    rows.append({"where": split.name(index), "text": normalize(result.text)})
                for key, audios in _audio_by_source(results).items():
                    if self.transcribe:
                        for row, text in zip(rows[first:], self.transcribe(audios), strict=True):
                            row[key] = normalize(text)
                    if self.predict_mos:
                        opinions[key] += map(self.predict_mos, audios)
                similarities += self._similarities(results)
                advance(len(rows), "")
        findings = error_rates(rows) if self.transcribe else Findings()
        if opinions:
            _add_opinions(opinions, findings)
        similarity = float(np.mean(similarities)) if similarities else None
        findings.record["speaker_similarity"] = similarity
        findings.facts["speaker similarity"] = (
            "needs --speaker-encoder" if similarity is None else f"{similarity:.3f}, as a cosine"
        )
        synthesizer.add_findings(findings)
        return findings

    def _similarities(self, results: Sequence[Resynthesis]) -> list[float]:
        if not (encoder := self.speaker_encoder):
            return []

        def embed(audio: Audio) -> np.ndarray:
            return encoder(audio.resampled(encoder.sample_rate))[0]

        return [
            float(embed(result.synthesized) @ embed(reference))
            for result in results
            if (reference := result.recording or result.codec)
        ]


def _audio_by_source(results: Sequence[Resynthesis]) -> dict[str, list[Audio]]:
    sources = {
        "voice": [result.synthesized for result in results],
        "codec": [result.codec for result in results if result.codec],
        "recording": [result.recording for result in results if result.recording],
    }
    return {key: audios for key, audios in sources.items() if len(audios) == len(results)}


def _add_opinions(opinions: dict[str, list[float]], findings: Findings) -> None:
    findings.record["mos"] = mos = float(np.mean(opinions["voice"]))
    findings.facts["predicted MOS"] = f"{mos:.2f} of 5"
    for key, (prefix, name) in _BASELINES.items():
        if len(opinions.get(key, ())) == len(opinions["voice"]):
            findings.record[prefix + "mos"] = mos = float(np.mean(opinions[key]))
            findings.facts["predicted MOS"] += f"; {name} {mos:.2f}"


def error_rates(rows: list[dict[str, str]]) -> Findings:
    def edits(key: str, metric: str) -> np.ndarray:
        return edits_and_lengths([(row["text"], row[key]) for row in rows], metric)

    findings = Findings()
    for metric in UNITS:
        findings.record[metric] = float(np.divide(*edits("voice", metric).sum(1)))
        findings.facts[metric] = f"{findings.record[metric]:.2%}"
        for key, (prefix, name) in _BASELINES.items():
            if all(key in row for row in rows):
                rate = float(np.divide(*edits(key, metric).sum(1)))
                findings.record[prefix + metric] = rate
                findings.facts[metric] += f"; {name} {rate:.2%}"
    errors, lengths = edits("voice", "cer")
    worst = np.argsort(-errors / lengths.clip(1), kind="stable").tolist()
    line = "{where}\n    text   {text}\n    heard  {voice}"
    findings.add("transcripts", "Least understood", [rows[index] for index in worst], line, 5)
    return findings
