"""Drafts for people to correct in ELAN, Praat or a spreadsheet, which `train` then reads."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pympi
from praatio import textgrid

from trainloom.audio.decode import header_seconds
from trainloom.errors import TrainloomError
from trainloom.tasks.transcriber import Phrase, join_words
from trainloom.text.table import to_csv

TEXT_TIER, CONFIDENCE_TIER = "transcription", "confidence"
HANDLING_SECONDS = 3  # to find and open an utterance, on top of listening to it


class Utterance(NamedTuple):
    start: float
    end: float
    text: str
    confidence: float

    @property
    def priority(self) -> float:
        """The letters that are expected to be wrong, for each second of a corrector's time."""
        seconds = self.end - self.start + HANDLING_SECONDS
        return (1 - self.confidence) * len(self.text) / seconds


class Draft(NamedTuple):
    audio: Path
    utterances: list[Utterance]


def draft_of(audio: Path, phrases: Iterable[Phrase]) -> Draft:
    """Times are in whole milliseconds, as ELAN has them, and utterances do not overlap."""
    utterances, position = [], 0.0
    for phrase in (phrase for phrase in phrases if phrase.words):
        spoken = join_words(phrase.words)
        start, position = max(round(phrase.start, 3), position), int(phrase.end * 1000) / 1000
        if start < position:
            letters = [token for word in phrase.words for token in word.tokens or [word]]
            confidence = join_words(letters).confidence
            confidence = 1.0 if confidence is None else confidence
            utterances.append(Utterance(start, position, spoken.text, confidence))
    return Draft(audio, utterances)


def write_eaf(draft: Draft, folder: Path, path: Path) -> None:
    """`folder` is where the file will lie, for its link to the recording."""
    eaf = pympi.Elan.Eaf(author="")
    eaf.remove_tier("default")
    # ELAN decodes no escapes in these URLs, and follows only a link that starts with a dot.
    url = "file:///" + draft.audio.resolve().as_posix().lstrip("/")
    link = _relative(draft.audio, folder)
    link = link if link.startswith("../") or Path(link).is_absolute() else f"./{link}"
    if re.search(r"[\x00-\x1f\ud800-\udfff]", url + link):
        raise TrainloomError(f"{draft.audio}: an ELAN file cannot hold this path. Rename it.")
    mime_type = "audio/x-wav" if draft.audio.suffix.lower() == ".wav" else "audio/*"
    eaf.add_linked_file(url, link, mime_type)
    eaf.add_linguistic_type(CONFIDENCE_TIER, "Symbolic_Association", timealignable=False)
    eaf.add_tier(TEXT_TIER)
    eaf.add_tier(CONFIDENCE_TIER, CONFIDENCE_TIER, TEXT_TIER)
    for start, end, text, confidence in draft.utterances:
        first, last = round(start * 1000), round(end * 1000)
        eaf.add_annotation(TEXT_TIER, first, last, text)
        eaf.add_ref_annotation(CONFIDENCE_TIER, TEXT_TIER, (first + last) / 2, f"{confidence:.2f}")
    eaf.to_file(str(path))


def write_textgrid(draft: Draft, path: Path) -> None:
    ends = (utterance.end for utterance in draft.utterances)
    seconds = max(header_seconds(draft.audio), *ends, 0.001)
    tiers = {
        TEXT_TIER: [utterance[:3] for utterance in draft.utterances],
        CONFIDENCE_TIER: [(start, end, f"{x:.2f}") for start, end, _, x in draft.utterances],
    }
    grid = textgrid.Textgrid(0, seconds)
    for name, intervals in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, intervals, 0, seconds))
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True)


def as_table(drafts: Sequence[Draft], folder: Path) -> bytes:
    """A corpus listing for `folder`, with each utterance's place in the order of `review_list`."""
    ranks = {place: rank for rank, place in enumerate(_ranked(drafts), 1)}
    rows: list[Sequence[object]] = [("file_name", "start", "end", "text", "confidence", "rank")]
    for number, draft in enumerate(drafts):
        name = _relative(draft.audio, folder)
        rows += [
            (name, f"{start:.3f}", f"{end:.3f}", text, f"{confidence:.2f}", ranks[number, index])
            for index, (start, end, text, confidence) in enumerate(draft.utterances)
        ]
    return to_csv(rows)


def review_list(drafts: Sequence[Draft], names: Sequence[str]) -> bytes:
    """The utterances most worth correcting first. It names no audio, so it is no corpus listing."""
    rows: list[Sequence[object]] = [("rank", "draft", "start", "confidence", "heard")]
    for rank, (number, index) in enumerate(_ranked(drafts), 1):
        start, _, text, confidence = drafts[number].utterances[index]
        clock = f"{start // 3600:.0f}:{start // 60 % 60:02.0f}:{start % 60 // 1:02.0f}"
        rows.append((rank, names[number], clock, f"{confidence:.2f}", text))
    return to_csv(rows)


def _ranked(drafts: Sequence[Draft]) -> list[tuple[int, int]]:
    """(draft, utterance) pairs of indices."""
    priorities = {
        (number, index): utterance.priority
        for number, draft in enumerate(drafts)
        for index, utterance in enumerate(draft.utterances)
    }
    return sorted(priorities, key=lambda place: -priorities[place])


def _relative(audio: Path, folder: Path) -> str:
    """Windows has no relative path to another drive."""
    audio, folder = audio.parent.resolve() / audio.name, folder.resolve()
    return Path(os.path.relpath(audio, folder) if audio.drive == folder.drive else audio).as_posix()
