"""`trainloom segment`: cut long recordings, with or without their text, into scored clips."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from trainloom.audio.corpus.clip import read_listing_lines
from trainloom.audio.decode import audio_files, header_seconds, is_audio, stream_audio, wav_bytes
from trainloom.engine.reporter import Findings
from trainloom.errors import TrainloomError
from trainloom.storage import files
from trainloom.tasks.sentence_matching import locate_sentences
from trainloom.tasks.transcriber import MAX_CLIP_SECONDS, Phrase, Transcriber, Word, join_words
from trainloom.text.sentences import sentences
from trainloom.text.table import to_csv

MAX_HOURS, MAX_TEXT_BYTES = 4, 2_000_000  # matching takes time in proportion to their product
UNTIMED_PHRASE_SECONDS = 3.0  # so short that a sentence seldom ends inside one
MARGIN_SECONDS = 0.3  # around a sentence, where its pauses allow
SNAP_LETTERS, SNAP_SECONDS = 4, 0.05  # how far an edge may move to a pause; cost per letter
DRIFT_WINDOW, DRIFT_LETTERS = 24, 9  # this much drift within a window means different words


class Cut(NamedTuple):
    start: float
    end: float
    text: str
    score: float


class Sentence(NamedTuple):
    line: int
    text: str  # as it is written
    letters: list[str]  # for each written word, normalised as the model would spell it


class _Segmented(NamedTuple):
    audio: Path
    cuts: list[Cut]
    skipped: list[dict[str, str]]
    seconds: float  # up to the end of its last phrase


def segment(
    transcriber: Transcriber[Any, Any],
    audio: Path,
    text: Path | None,
    out: Path,
    language: str,
    min_score: float,
) -> Findings:
    """`audio` is a recording with its `text`, or a folder of them with a folder of NAME.txt."""
    is_folder, skipped = audio.is_dir(), []
    if text and text.is_dir() != is_folder:
        raise TrainloomError(f"Only one of {audio} and {text} is a folder. Give two, or two files.")
    recordings = []
    for path in audio_files(audio) if is_folder else [audio]:
        script = text / path.relative_to(audio).with_suffix(".txt") if text and is_folder else text
        try:
            recordings.append(_cut_recording(transcriber, path, script, language, min_score))
            skipped += recordings[-1].skipped
        except TrainloomError as error:
            if not is_folder:
                raise
            skipped.append({"where": str(path), "why": str(error), "text": ""})
    if not recordings:
        raise TrainloomError(f"No recording in {audio} could be cut. {skipped[0]['why']}")
    _write_corpus(recordings, audio if is_folder else None, out)

    cuts = [cut for recording in recordings for cut in recording.cuts]
    seconds, scores = sum(cut.end - cut.start for cut in cuts), [cut.score for cut in cuts]
    total = sum(recording.seconds for recording in recordings)
    findings = Findings({"corpus": str(out), "clips": len(cuts), "seconds": round(seconds, 2)})
    findings.facts = {
        "corpus": str(out) + ("" if text else " (the model's predictions: correct them first)"),
        "clips": f"{len(cuts):,}, with {seconds:,.0f} of the first {total:,.0f} s",
        "scores": f"median {np.median(scores):.2f}, lowest {min(scores):.2f}",
    }
    findings.add(
        "skipped", f"Skipped: {len(skipped):,}", skipped, "{where}: {why}\n    {text:.200}"
    )
    return findings


def _cut_recording(
    transcriber: Transcriber[Any, Any],
    audio: Path,
    text: Path | None,
    language: str,
    min_score: float,
) -> _Segmented:
    written = _read_sentences(text, audio, transcriber, language) if text else []
    max_seconds = transcriber.corpus_config.max_seconds
    limit = min(max_seconds, MAX_CLIP_SECONDS)
    if text and not transcriber.times_words:
        phrases = list(transcriber.phrases(audio, limit, UNTIMED_PHRASE_SECONDS))
    else:
        phrases = list(transcriber.phrases(audio, limit))
    skipped: list[dict[str, str]] = []
    if text:
        cuts = []
        matcher = _Matcher(phrases, max_seconds, min_score, transcriber.normalize)
        for sentence, result in matcher.match(written):
            if isinstance(result, Cut):
                cuts.append(result)
            else:
                skipped.append(
                    {"where": f"{text}:{sentence.line}", "why": result, "text": sentence.text}
                )
    else:
        predictions = ((phrase, join_words(phrase.words)) for phrase in phrases if phrase.words)
        cuts = [
            Cut(phrase.start, phrase.end, prediction.text, _confidence(prediction))
            for phrase, prediction in predictions
        ]
        skipped = [
            {"where": f"{audio} at {cut.start:.1f} s", "why": _too_low(cut.score, min_score)}
            | {"text": cut.text}
            for cut in cuts
            if cut.score < min_score
        ]
        cuts = [cut for cut in cuts if cut.score >= min_score]
    if not cuts:
        cause = f"No sentence of {text} was found" if text else "No speech was recognised"
        raise TrainloomError(
            f"{cause} in {audio}. Check the files and the model's language, or lower --min-score."
        )
    return _Segmented(audio, cuts, skipped, phrases[-1].end)


def _confidence(prediction: Word) -> float:
    return 1.0 if prediction.confidence is None else prediction.confidence


def _too_low(score: float, min_score: float) -> str:
    return f"it scores {score:.2f}, under --min-score {min_score:g}."


def _read_sentences(
    path: Path, audio: Path, transcriber: Transcriber[Any, Any], language: str
) -> list[Sentence]:
    if is_audio(path.name):
        raise TrainloomError(f"{path} is audio. Give one recording, and then its text.")
    if path.is_file() and path.stat().st_size > MAX_TEXT_BYTES:
        raise TrainloomError(f"{path} is over {MAX_TEXT_BYTES:,} bytes. Give one chapter's text.")
    if header_seconds(audio) > MAX_HOURS * 3600:
        raise TrainloomError(f"{audio} is over {MAX_HOURS} hours long. Give one chapter at a time.")

    def letters(word: str) -> str:
        return transcriber.normalize(word).replace(" ", "")

    numbered = sentences(read_listing_lines(path, transcriber.corpus_config), language)
    parsed = [Sentence(line, text, list(map(letters, text.split()))) for line, text in numbered]
    if not (spoken := [sentence for sentence in parsed if any(sentence.letters)]):
        raise TrainloomError(f"{path} has no words. Give the text that is read, or none.")
    return spoken


@dataclass
class _Matcher:
    phrases: Sequence[Phrase]
    max_seconds: float
    min_score: float
    normalize: Callable[[str], str]

    def __post_init__(self) -> None:
        self.timed_letters = [
            token._replace(text=letter)
            for phrase in self.phrases
            for word in phrase.words
            for token in word.tokens or [word._replace(text=self.normalize(word.text))]
            for letter in token.text.replace(" ", "")
        ]
        self.recognized = "".join(letter.text for letter in self.timed_letters)
        self._starts = [phrase.start for phrase in self.phrases]

    def match(self, written: Sequence[Sentence]) -> Iterator[tuple[Sentence, Cut | str]]:
        """Each sentence, or each part of an overlong one, with its clip or why it has none."""
        spans = locate_sentences(
            ["".join(sentence.letters) for sentence in written], self.recognized
        )
        end = 0
        for index, sentence in enumerate(written):
            if index not in spans:
                yield sentence, "not found in the recording."
                continue
            start = max(self._snap(spans[index][0]), end)
            end = max(self._snap(spans[index][1]), start)
            yield from self._cut(sentence, start, end)

    def _pause(self, index: int) -> float:
        """The seconds of silence before the recognised letter `index`."""
        return (
            self.timed_letters[index].start - self.timed_letters[index - 1].end
            if 0 < index < len(self.timed_letters)
            else 1.0
        )

    def _snap(self, index: int, reach: int = SNAP_LETTERS) -> int:
        """Moves `index` to a nearby pause, since a sentence's edges are often misrecognised."""
        nearby = range(max(index - reach, 0), min(index + reach, len(self.timed_letters)) + 1)
        return max(
            nearby,
            key=lambda other: min(self._pause(other), 0.5) - SNAP_SECONDS * abs(other - index),
        )

    def _cut(
        self, sentence: Sentence, start: int, end: int
    ) -> Iterator[tuple[Sentence, Cut | str]]:
        letters = "".join(sentence.letters)
        edits = Levenshtein.editops(letters, self.recognized[start:end])
        score = round(max(1 - len(edits) / len(letters), 0), 3)
        if end == start or score < self.min_score:
            yield sentence, _too_low(score, self.min_score)
            return
        # The offset of each written letter in the recognised ones: insertions minus deletions.
        drift = np.zeros(len(letters) + 1, np.int64)
        for edit in edits:
            deleted = edit.tag == "delete"
            drift[edit.src_pos + deleted] += (edit.tag == "insert") - deleted
        drift = np.append(0, drift.cumsum())
        start_time, end_time = self._edge(start, opening=True), self._edge(end, opening=False)
        if end_time - start_time > self.max_seconds:
            yield from self._halve(sentence, start, end, drift[1:])
            return
        window = min(DRIFT_WINDOW, len(drift) - 1)
        if np.abs(drift[window:] - drift[:-window]).max() >= DRIFT_LETTERS:
            yield sentence, "some of its words are not said, or others are."
        else:
            yield sentence, Cut(start_time, end_time, sentence.text, score)

    def _halve(
        self, sentence: Sentence, start: int, end: int, drift: np.ndarray
    ) -> Iterator[tuple[Sentence, Cut | str]]:
        """Splits at the longest pause between two words, preferring the middle."""
        word_ends = list(itertools.accumulate(map(len, sentence.letters)))
        boundaries = {
            num_words: start + offset + int(drift[offset])
            for num_words, offset in enumerate(word_ends, 1)
            if 0 < offset < word_ends[-1]
        }
        if not boundaries:
            yield (
                sentence,
                f"over --corpus.max-seconds {self.max_seconds:g}, with no space to cut at.",
            )
            return

        def cut_quality(num_words: int) -> float:
            offset = boundaries[num_words]
            return (self._pause(self._snap(offset, 1)) + 0.05) * min(
                offset - start, end - offset
            ) ** 0.5

        num_words = max(boundaries, key=cut_quality)
        words = sentence.text.split()
        middle = min(max(self._snap(boundaries[num_words], 1), start), end)
        halves = (slice(num_words), start, middle), (slice(num_words, None), middle, end)
        for half, half_start, half_end in halves:
            part = Sentence(sentence.line, " ".join(words[half]), sentence.letters[half])
            yield from self._cut(part, half_start, half_end)

    def _edge(self, index: int, opening: bool) -> float:
        """The time to cut before letter `index`: in the pause, short of the neighbouring letter."""
        letter = self.timed_letters[index if opening else index - 1]
        phrase = self._phrase(letter)
        neighbour = (
            self.timed_letters[index - 1 if opening else index]
            if 0 < index < len(self.timed_letters)
            else None
        )
        if neighbour is None or self._phrase(neighbour) is not phrase:
            return phrase.start if opening else phrase.end
        middle = (self.timed_letters[index - 1].end + self.timed_letters[index].start) / 2
        if opening:
            return max(middle, letter.start - MARGIN_SECONDS)
        return min(middle, letter.end + MARGIN_SECONDS)

    def _phrase(self, letter: Word) -> Phrase:
        return self.phrases[bisect.bisect(self._starts, letter.start + 1e-3) - 1]


def _write_corpus(recordings: Sequence[_Segmented], sources: Path | None, out: Path) -> None:
    """The clips of a folder of `sources` get a column that names their recording."""
    header = ["file_name", "text", "score", "source_start", "source_end"]
    rows: list[Sequence[object]] = [header + ["source"] * bool(sources)]
    with files.atomically(out) as folder:
        (folder / "clips").mkdir(parents=True)
        for audio, cuts, *_ in recordings:
            source = [audio.relative_to(sources).as_posix()] if sources else []
            for cut, (samples, rate) in zip(cuts, _excerpts(audio, cuts), strict=True):
                name = f"clips/{len(rows):05}.wav"
                (folder / name).write_bytes(wav_bytes(samples, rate))
                times = f"{cut.start:.3f}", f"{cut.end:.3f}"
                rows.append((name, cut.text, cut.score, *times, *source))
        (folder / "metadata.csv").write_bytes(to_csv(rows))


def _excerpts(audio: Path, cuts: Sequence[Cut]) -> Iterator[tuple[np.ndarray, int]]:
    """Each cut's samples and the recording's sample rate, in one pass. The cuts are in order."""
    blocks, offset = stream_audio(audio), 0
    buffer, rate, _ = next(blocks)
    for cut in cuts:
        start, end = round(cut.start * rate), round(cut.end * rate)
        while offset + len(buffer) < end and (block := next(blocks, None)):
            dropped = min(max(start - offset, 0), len(buffer))
            buffer = np.append(buffer[dropped:], block.samples)
            offset += dropped
        yield buffer[max(start - offset, 0) : end - offset], rate
