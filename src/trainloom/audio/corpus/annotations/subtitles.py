"""SRT and WebVTT subtitles."""

import html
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

# A mistyped time or arrow still starts a cue, so that its text does not join the one before.
_TIMING = re.compile(
    r"\s*+(-?\d++:[\w:.,]*+)\s*+(?:[-–—]++\s*+>|[-–—]++(?=\s*+\d++:\d++:))\s*(\S*)"
)
_COMMENT = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*+)?\s++([^<>]++)>")
_MARKUP = re.compile(
    r"(?i)<rt>[^<]*+|</?(?:[ibusvc]|font|lang|ruby|rt|span|em|strong)(?:[.\s][^<>]*+)?>"
    r"|<\d[\d:.]*+>|\{\\[^{}]*+\}|\{/?[ibu]\}"
)
_LINE_BREAK = re.compile(r"(?i:<br ?/?>)|\\[Nnh]")
_TURN_MARK = re.compile(r"^\s*(?:>>+|[-–—](?!\d))")
_SPEAKER_LABEL = re.compile(r"\[?(\w[\w .'-]{0,39}?)\]?: +(?=\S)")


class _Cue(NamedTuple):
    row: str
    start: str
    end: str
    lines: list[str]  # without markup
    speaker: str


def parse_subtitles(path: Path, config: CorpusConfig) -> Parsed:
    lines = document_lines(path, config)
    cues = list(_cues(path, lines))
    if not cues:
        raise TrainloomError(f"{path} has no line such as 00:00:01,000 --> 00:00:02,500. Add one.")
    notes = []
    if _is_rolling(cues):
        cues = list(_without_repeats(cues))
        notes.append("Rolling captions repeat their lines. Each line is read once.")
    rows = [segment(cue.row, cue.start, cue.end, " ".join(cue.lines), cue.speaker) for cue in cues]
    rows = _with_labelled_speakers(rows)
    if _lingers(rows):
        rows = [*itertools.starmap(_until_next, itertools.pairwise(rows)), rows[-1]]
        notes.append("Captions that stay on screen under the next one are ended where it starts.")
    return [replace(untiered(path, rows, path.suffix[1:].lower()), notes=notes)]


def _cues(path: Path, lines: list[str]) -> Iterator[_Cue]:
    timings = [(i, match) for i, line in enumerate(lines) if (match := _TIMING.match(line))]
    is_vtt = bool(timings) and any(line.startswith("WEBVTT") for line in lines[: timings[0][0]])
    numbered = bool(timings and timings[0][0]) and lines[timings[0][0] - 1].strip().isdecimal()
    stops = [index for index, _ in timings[1:]]
    for (index, timing), stop in zip(timings, [*stops, len(lines)], strict=False):
        body = [line.strip() for line in lines[index + 1 : stop]]
        if stop < len(lines) and body:  # the last line may be the next cue's number or name
            stands_alone = len(body) > 1 and not body[-2]
            if (is_vtt and stands_alone) or (body[-1].isdecimal() and (numbered or stands_alone)):
                body.pop()
        elif numbered and (last := "\n".join(body).rstrip().split("\n"))[-2:-1] == [""]:
            body = last[:-1] if last[-1].isdecimal() else body  # the file was cut off there
        blocks = (list(block) for filled, block in itertools.groupby(body, bool) if filled)
        text = "\n".join(
            line for block in blocks if not (is_vtt and _COMMENT.match(block[0])) for line in block
        )
        voices = {html.unescape(name).strip() for name in _VOICE.findall(text)}
        plain = html.unescape(_MARKUP.sub("", _LINE_BREAK.sub("\n", text)))
        cleaned = (_TURN_MARK.sub("", line).strip() for line in plain.split("\n"))
        speaker = voices.pop() if len(voices) == 1 else ""
        yield _Cue(f"{path}:{index + 1}", timing[1], timing[2], [*filter(None, cleaned)], speaker)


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
