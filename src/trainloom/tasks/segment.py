"""`trainloom segment`: a long recording, and perhaps its text, as a corpus of scored clips."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from trainloom.audio.corpus.clip import lines_of
from trainloom.audio.decode import header_seconds, is_audio, stream_audio, wav_bytes
from trainloom.engine.reporter import Findings
from trainloom.errors import TrainloomError
from trainloom.storage import files
from trainloom.tasks.sentence_matching import locate
from trainloom.tasks.transcriber import MAX_CLIP_SECONDS, Phrase, Transcriber, Word, join_words
from trainloom.text.sentences import sentences
from trainloom.text.table import to_csv

MOST_HOURS, MOST_TEXT_BYTES = 4, 2_000_000  # matching takes time in proportion to their product
MARGIN_SECONDS = 0.3  # around a sentence, where its pauses allow
SNAP_LETTERS, SNAP_SECONDS = 4, 0.05  # how far an edge may move to a pause, and each letter's cost
DRIFT_WINDOW, DRIFT_LETTERS = 24, 9  # so many more or fewer letters in a stretch are other words


class Cut(NamedTuple):
    start: float
    end: float
    text: str
    score: float


class Sentence(NamedTuple):
    line: int
    text: str  # as it is written
    letters: list[str]  # of each written word, as the model would spell it


def segment(
    transcriber: Transcriber[Any, Any],
    audio: Path,
    text: Path | None,
    out: Path,
    language: str,
    least: float,
) -> Findings:
    files.require_unused(out)
    written = _read(text, audio, transcriber, language) if text else []
    longest = transcriber.corpus_config.max_seconds
    phrases = list(transcriber.phrases(audio, min(longest, MAX_CLIP_SECONDS)))
    passed: list[dict[str, str]] = []
    if text:
        cuts = []
        for sentence, result in _Matcher(phrases, longest, least, transcriber.normalize).match(
            written
        ):
            if isinstance(result, Cut):
                cuts.append(result)
            else:
                passed.append(
                    {"where": f"{text}:{sentence.line}", "why": result, "text": sentence.text}
                )
    else:
        drafts = ((phrase, join_words(phrase.words)) for phrase in phrases if phrase.words)
        cuts = [Cut(p.start, p.end, draft.text, _score(draft)) for p, draft in drafts]
        passed = [
            {"where": f"{audio} at {cut.start:.1f} s", "why": _too_low(cut.score, least)}
            | {"text": cut.text}
            for cut in cuts
            if cut.score < least
        ]
        cuts = [cut for cut in cuts if cut.score >= least]
    if not cuts:
        cause = f"No sentence of {text} was found" if text else "No speech was heard"
        raise TrainloomError(
            f"{cause} in {audio}. Check the files and the model's language, or lower --min-score."
        )
    _write(audio, cuts, out)

    seconds, scores = sum(cut.end - cut.start for cut in cuts), [cut.score for cut in cuts]
    found = Findings({"corpus": str(out), "clips": len(cuts), "seconds": round(seconds, 2)})
    found.facts = {
        "corpus": str(out) + ("" if text else " (the model's own drafts: correct them first)"),
        "clips": f"{len(cuts):,}, with {seconds:,.0f} of the first {phrases[-1].end:,.0f} s",
        "scores": f"median {np.median(scores):.2f}, lowest {min(scores):.2f}",
    }
    found.add("skipped", f"Passed over: {len(passed):,}", passed, "{where}: {why}\n    {text:.200}")
    return found


def _score(draft: Word) -> float:
    return 1.0 if draft.confidence is None else draft.confidence


def _too_low(score: float, least: float) -> str:
    return f"it scores {score:.2f}, under --min-score {least:g}."


def _read(
    path: Path, audio: Path, transcriber: Transcriber[Any, Any], language: str
) -> list[Sentence]:
    if is_audio(path.name):
        raise TrainloomError(f"{path} is audio. Give one recording, and then its text.")
    if path.is_file() and path.stat().st_size > MOST_TEXT_BYTES:
        raise TrainloomError(f"{path} is over {MOST_TEXT_BYTES:,} bytes. Give one chapter's text.")
    if header_seconds(audio) > MOST_HOURS * 3600:
        raise TrainloomError(
            f"{audio} is over {MOST_HOURS} hours long. Give one chapter at a time."
        )

    def letters(word: str) -> str:
        return transcriber.normalize(word).replace(" ", "")

    found = sentences(lines_of(path, transcriber.corpus_config), language)
    every = [Sentence(line, text, list(map(letters, text.split()))) for line, text in found]
    if not (spoken := [sentence for sentence in every if any(sentence.letters)]):
        raise TrainloomError(f"{path} has no words. Give the text that is read, or none.")
    return spoken


@dataclass
class _Matcher:
    phrases: Sequence[Phrase]
    longest: float
    least: float
    normalize: Callable[[str], str]

    def __post_init__(self) -> None:
        self.times = [
            token._replace(text=letter)
            for phrase in self.phrases
            for word in phrase.words
            for token in word.tokens or [word._replace(text=self.normalize(word.text))]
            for letter in token.text.replace(" ", "")
        ]
        self.heard = "".join(letter.text for letter in self.times)
        self._starts = [phrase.start for phrase in self.phrases]

    def match(self, written: Sequence[Sentence]) -> Iterator[tuple[Sentence, Cut | str]]:
        """Each sentence, or each part of an overlong one, with its clip or why it has none."""
        found, done = locate(["".join(one.letters) for one in written], self.heard), 0
        for index, sentence in enumerate(written):
            if index not in found:
                yield sentence, "not found in the recording."
                continue
            start = max(self._snap(found[index][0]), done)
            done = max(self._snap(found[index][1]), start)
            yield from self._cut(sentence, start, done)

    def _pause(self, at: int) -> float:
        """Before the letter `at`."""
        return self.times[at].start - self.times[at - 1].end if 0 < at < len(self.times) else 1.0

    def _snap(self, at: int, reach: int = SNAP_LETTERS) -> int:
        """A sentence's first and last letters are often misheard, but a pause lies beside them."""
        near = range(max(at - reach, 0), min(at + reach, len(self.times)) + 1)
        return max(near, key=lambda to: min(self._pause(to), 0.5) - SNAP_SECONDS * abs(to - at))

    def _cut(
        self, sentence: Sentence, start: int, end: int
    ) -> Iterator[tuple[Sentence, Cut | str]]:
        letters = "".join(sentence.letters)
        edits = Levenshtein.editops(letters, self.heard[start:end])
        score = round(max(1 - len(edits) / len(letters), 0), 3)
        if end == start or score < self.least:
            yield sentence, _too_low(score, self.least)
            return
        # Where each written letter is, among those heard.
        drift = np.zeros(len(letters) + 1, np.int64)
        for edit in edits:
            gone = edit.tag == "delete"
            drift[edit.src_pos + gone] += (edit.tag == "insert") - gone
        drift = np.append(0, drift.cumsum())
        since, until = self._edge(start, opening=True), self._edge(end, opening=False)
        if until - since > self.longest:
            yield from self._halve(sentence, start, end, drift[1:])
            return
        window = min(DRIFT_WINDOW, len(drift) - 1)
        if np.abs(drift[window:] - drift[:-window]).max() >= DRIFT_LETTERS:
            yield sentence, "some of its words are not said, or others are."
        else:
            yield sentence, Cut(since, until, sentence.text, score)

    def _halve(
        self, sentence: Sentence, start: int, end: int, drift: np.ndarray
    ) -> Iterator[tuple[Sentence, Cut | str]]:
        """At the longest pause between two words, preferring the middle."""
        sizes = list(itertools.accumulate(map(len, sentence.letters)))
        places = {
            n: start + at + int(drift[at]) for n, at in enumerate(sizes, 1) if 0 < at < sizes[-1]
        }
        if not places:
            yield sentence, f"over --corpus.max-seconds {self.longest:g}, with no space to cut at."
            return

        def worth(count: int) -> float:
            at = places[count]
            return (self._pause(self._snap(at, 1)) + 0.05) * min(at - start, end - at) ** 0.5

        count, words = max(places, key=worth), sentence.text.split()
        middle = min(max(self._snap(places[count], 1), start), end)
        for own, since, until in ((slice(count), start, middle), (slice(count, None), middle, end)):
            part = Sentence(sentence.line, " ".join(words[own]), sentence.letters[own])
            yield from self._cut(part, since, until)

    def _edge(self, at: int, opening: bool) -> float:
        """Where to cut beside the letter `at`: in the pause, and short of the neighbour's sound."""
        own = self.times[at if opening else at - 1]
        phrase = self._phrase(own)
        other = self.times[at - 1 if opening else at] if 0 < at < len(self.times) else None
        if other is None or self._phrase(other) is not phrase:
            return phrase.start if opening else phrase.end
        middle = (self.times[at - 1].end + self.times[at].start) / 2
        if opening:
            return max(middle, own.start - MARGIN_SECONDS)
        return min(middle, own.end + MARGIN_SECONDS)

    def _phrase(self, letter: Word) -> Phrase:
        return self.phrases[bisect.bisect(self._starts, letter.start + 1e-3) - 1]


def _write(audio: Path, cuts: Sequence[Cut], out: Path) -> None:
    rows: list[Sequence[object]] = [("file_name", "text", "score", "source_start", "source_end")]
    with files.atomically(out) as draft:
        (draft / "clips").mkdir(parents=True)
        for number, (cut, (samples, rate)) in enumerate(
            zip(cuts, _excerpts(audio, cuts), strict=True), 1
        ):
            name = f"clips/{number:05}.wav"
            (draft / name).write_bytes(wav_bytes(samples, rate))
            rows.append((name, cut.text, cut.score, f"{cut.start:.3f}", f"{cut.end:.3f}"))
        (draft / "metadata.csv").write_bytes(to_csv(rows))


def _excerpts(audio: Path, cuts: Sequence[Cut]) -> Iterator[tuple[np.ndarray, int]]:
    """At the recording's own rate, in one pass. The cuts are in order."""
    blocks, offset = stream_audio(audio), 0
    held, rate, _ = next(blocks)
    for cut in cuts:
        start, end = round(cut.start * rate), round(cut.end * rate)
        while offset + len(held) < end and (block := next(blocks, None)):
            passed = min(max(start - offset, 0), len(held))
            held, offset = np.append(held[passed:], block.samples), offset + passed
        yield held[max(start - offset, 0) : end - offset], rate
