"""SRT and WebVTT subtitles."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.annotations.document import (
    Parsed,
    document_lines,
    end_of,
    segment,
    untiered,
)
from trainloom.audio.corpus.clip import Clip
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError
from trainloom.text.html_pages import unescape

_TIMING = re.compile(  # or a line that was meant as one
    r"(-?\d++:[\w:.,]*+)\s*+(?:[-–—]++\s*+>|[-–—]*+(?=\s*+\d++:\d++:))\s*+(\S*)"
    r"|(?=.*\d:\d)(?=.*-->)"
)
_CLOCK = re.compile(r"(\d\d?:(?=[0-5]?\d:))?(\d\d?:[0-5]?\d)([.,]\d+)?")
_MISTYPED, _MISTYPED_SECONDS = "99:60:00,000", 100 * 3600  # later than any _CLOCK
_EXAMPLE = "00:00:01,000 --> 00:00:02,500"
_COMMENT = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*+)?\s++([^<>]++)>")
_MARKUP = re.compile(
    r"(?i)<rt>[^<]*+|</?(?:[ibusvc]|font|lang|ruby|rt|span|em|strong)(?:[.\s][^<>]*+)?>"
    r"|<\d[^\s<>]*+>|\{\\[^{}]*+\}|\{/?[ibu]\}"
)
_LINE_BREAK = re.compile(r"(?i:<br ?/?>)|\\[Nnh]")
_TURN_MARK = re.compile(r"^\s*(?:>>+|[-–—](?!\d))")
_SPEAKER_LABEL = re.compile(r"\[?(\w[\w .'-]{0,39}?)\]?: +(?=\S)")


class _Cue(NamedTuple):
    row: str
    start: float
    end: float
    lines: list[str]  # without markup
    speaker: str


def parse_subtitles(path: Path, config: CorpusConfig) -> Parsed:
    if not (cues := list(_cues(path, document_lines(path, config)))):
        raise TrainloomError(f"{path} has no line such as {_EXAMPLE}. Add one.")
    notes = []
    if _is_rolling(cues):
        cues = list(_without_repeats(cues))
        notes.append("Rolling captions repeat their lines. Each line is read once.")
    rows = _with_labelled_speakers([_row(cue) for cue in cues])
    if _lingers(rows):
        rows = [*itertools.starmap(_until_next, itertools.pairwise(rows)), rows[-1]]
        notes.append("Captions that stay on screen under the next one are ended where it starts.")
    return [replace(untiered(path, rows, path.suffix[1:].lower()), notes=notes)]


def _cues(path: Path, lines: list[str]) -> Iterator[_Cue]:
    from pysubs2 import SSAFile

    # Its own removal of tags would take <v Ana>, <noise> and {laughs} too.
    events = SSAFile.from_string("\n".join(_as_strict_srt(lines)), "srt", keep_html_tags=True)
    for number, event in enumerate(events, 1):
        voices = {unescape(name).strip() for name in _VOICE.findall(event.text)}
        plain = unescape(_MARKUP.sub("", _LINE_BREAK.sub("\n", event.text)))
        cleaned = (_TURN_MARK.sub("", line).strip() for line in plain.split("\n"))
        speaker = voices.pop() if len(voices) == 1 else ""
        times = event.start / 1000, event.end / 1000
        yield _Cue(f"{path}, cue {number}", *times, [*filter(None, cleaned)], speaker)


def _as_strict_srt(lines: list[str]) -> Iterator[str]:
    """To pysubs2, a line with two full times starts a cue, and all else but a number is text."""
    is_vtt = any(line.startswith("WEBVTT") for line in lines)
    for filled, group in itertools.groupby(map(str.strip, lines), bool):
        block = list(group) if filled else [""]
        is_named = len(block) > 1 and _TIMING.match(block[1])
        if is_vtt and (is_named or _COMMENT.match(block[0])):
            block = list(itertools.dropwhile(lambda line: not _TIMING.match(line), block))
        for index, line in enumerate(block):
            if timing := _TIMING.match(line):
                yield " --> ".join(map(_full_time, timing.groups(""))) + "\n"
            else:  # escapes keep times in the text, and a number that ends it, from being syntax.
                yield line.replace(":", "&#58;") + "&#32;" * (0 < index == len(block) - 1)


def _full_time(time: str) -> str:
    clock = _CLOCK.fullmatch(time)
    return f"{clock[1] or '0:'}{clock[2]}{clock[3] or ',0'}" if clock else _MISTYPED


def _row(cue: _Cue) -> Clip | Skipped:
    if _MISTYPED_SECONDS in (cue.start, cue.end):
        return Skipped(cue.row, f"a time is mistyped. Write its times as {_EXAMPLE}.")
    return segment(cue.row, cue.start, cue.end, " ".join(cue.lines), cue.speaker)


def _is_rolling(cues: list[_Cue]) -> bool:
    """Whether most cues start with the line that the one before ended with."""
    pairs = list(itertools.pairwise(cue.lines for cue in cues if cue.lines))
    repeats = [lines for previous, lines in pairs if previous[-1] == lines[0]]
    return 2 * len(repeats) > len(pairs) and any(len(lines) > 1 for lines in repeats)


def _without_repeats(cues: list[_Cue]) -> Iterator[_Cue]:
    shown: list[str] = []
    for cue in cues:
        sizes = range(min(len(shown), len(cue.lines), 4), 0, -1)
        repeated = next((size for size in sizes if shown[-size:] == cue.lines[:size]), 0)
        if cue.lines[repeated:]:
            yield cue._replace(lines=cue.lines[repeated:])
        shown = cue.lines


def _with_labelled_speakers(rows: list[Clip | Skipped]) -> list[Clip | Skipped]:
    """Meeting transcripts start nearly every cue with "Name: ". Elsewhere a colon is text."""
    labels = [_SPEAKER_LABEL.match(row.text) if isinstance(row, Clip) else None for row in rows]
    if sum(map(bool, labels)) < max(2, 0.8 * len(rows)):
        return rows
    return [
        replace(row, text=row.text[label.end() :], speaker=row.speaker or label[1])
        if label and isinstance(row, Clip)
        else row
        for row, label in zip(rows, labels, strict=True)
    ]


def _lingers(rows: list[Clip | Skipped]) -> bool:
    clips = [row for row in rows if isinstance(row, Clip)]
    overlaps = sum(
        clip.speaker == following.speaker and clip.overlaps(following)
        for clip, following in itertools.pairwise(clips)
    )
    return overlaps > max(1, len(clips) / 2)


def _until_next(row: Clip | Skipped, following: Clip | Skipped) -> Clip | Skipped:
    if isinstance(row, Skipped) or isinstance(following, Skipped):
        return row
    if row.start < following.start < end_of(row):
        return replace(row, seconds=round(following.start - row.start, 6))
    return row
