"""Recognising annotation files, by their names and their first bytes."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.annotations.audacity import parse_labels
from trainloom.audio.corpus.annotations.document import Parsed, document_lines, untiered
from trainloom.audio.corpus.annotations.elan import parse_eaf
from trainloom.audio.corpus.annotations.elan_table import parse_elan_table
from trainloom.audio.corpus.annotations.label_studio import parse_label_studio
from trainloom.audio.corpus.annotations.media import MEDIA_EXTENSION, MediaIndex
from trainloom.audio.corpus.annotations.subtitles import parse_subtitles
from trainloom.audio.corpus.annotations.textgrid import parse_textgrid
from trainloom.audio.corpus.annotations.whisper_table import WHISPER_HEAD, parse_whisper_table
from trainloom.audio.corpus.clip import BadRow, Clip
from trainloom.errors import TrainloomError
from trainloom.text.decoding import read_head

SNIFFED_BYTES, SNIFFED_LINES = 1 << 16, 5


class Format(NamedTuple):
    layout: str
    parse: Callable[[Path, CorpusConfig], Parsed]


def _parse_transcript(path: Path, config: CorpusConfig) -> Parsed:
    clip = Clip("", " ".join(document_lines(path, config)).strip(), str(path))
    return [untiered(path, [clip], "transcripts")]


ELAN = Format("ELAN", parse_eaf)
TEXTGRID = Format("Praat TextGrid", parse_textgrid)
LABEL_STUDIO = Format("Label Studio", parse_label_studio)
ELAN_TABLE = Format("ELAN export", parse_elan_table)
WEBVTT = Format("WebVTT", parse_subtitles)
SRT = Format("SRT", parse_subtitles)
WHISPER = Format("Whisper TSV", parse_whisper_table)
AUDACITY = Format("Audacity labels", parse_labels)
TRANSCRIPT = Format("plain transcripts", _parse_transcript)
# Of two annotations of one recording, the first is read: the others are usually exported from it.
FORMATS = (ELAN, TEXTGRID, LABEL_STUDIO, ELAN_TABLE, WEBVTT, SRT, WHISPER, AUDACITY, TRANSCRIPT)

BY_SUFFIX = {".eaf": ELAN, ".textgrid": TEXTGRID, ".vtt": WEBVTT, ".srt": SRT}
SNIFFED_SUFFIXES = (".txt", ".csv", ".tsv", ".json")

_TASK_KEY = re.compile(r'"(annotations|completions)"\s*:\s*\[|"(annotation_id|lead_time)"\s*:')
_ELAN_HEADER = re.compile(r"(?i) - (hh:mm:ss\.ms|ss\.msec|msec)\b|begin time.{1,3}end time")
_LISTING_HEADER = re.compile(r'(?i)(^|[\t,;])"?(start\w*|offset|file_?name|path)"?[\t,;]')
_ELAN_ROW = re.compile(r'(^|[\t,;]) ?("?\d[\d:.,]{0,20}"?[\t,;] ?){2}')
_DECIMAL_PAIR = re.compile(r"(\d+\.\d+[,;] ?){2}")
_LABEL = re.compile(r"(-?\d+([.,]\d+)?([eE][-+]\d+)?(\t|$)){2}(?![\d.]+\t)")


def format_of(path: Path, media: Callable[[], MediaIndex]) -> Format | None:
    suffix = path.suffix.lower()
    if suffix not in SNIFFED_SUFFIXES:
        return BY_SUFFIX.get(suffix)
    head = _head(path)
    if suffix == ".json":
        is_export = head.startswith(("[", "{")) and not re.search(r"\}\s*\n\{", head)
        is_export &= '"data"' in head or '"annotation_id"' in head or '"result"' in head
        return LABEL_STUDIO if is_export and _is_audio_task(head) else None
    if suffix == ".tsv" and WHISPER_HEAD.match(head):
        return WHISPER
    for line in head.split("\n")[:SNIFFED_LINES]:  # a title or a broken row may come first
        if "annotation_id" in line and "lead_time" in line:
            return LABEL_STUDIO if MEDIA_EXTENSION.search(head) else None
        if line.lstrip('"').startswith("#file:"):
            return ELAN_TABLE
        if MEDIA_EXTENSION.search(line) or _LISTING_HEADER.search(line):
            return None
        if suffix == ".txt" and _LABEL.match(line):
            return AUDACITY
        if _ELAN_HEADER.search(line):
            return None if MEDIA_EXTENSION.search(head) else ELAN_TABLE
        if _is_elan_row(path, line, media):
            return ELAN_TABLE
    return None


def _is_audio_task(head: str) -> bool:
    # A task's data comes after its annotations, which may be longer than the head.
    names_audio = MEDIA_EXTENSION.search(head) or re.search(r'"to_name"\s*:\s*"audio', head)
    return bool(names_audio and _TASK_KEY.search(head))


def _is_elan_row(path: Path, line: str, media: Callable[[], MediaIndex]) -> bool:
    """Without a header, an export is a tier's name, times and text, in a recording's namesake."""
    if not (times := _ELAN_ROW.search(line[:400])):
        return False
    if path.suffix.lower() == ".txt" and not ("\t" in times[0] or _DECIMAL_PAIR.match(line)):
        return False  # prose with numbers
    try:
        return ".eaf" in line.lower() or media().named_like(path) is not None
    except BadRow:
        return True


def _head(path: Path) -> str:
    try:
        return read_head(path, SNIFFED_BYTES).lstrip(" \n") if path.is_file() else ""
    except TrainloomError:
        return ""  # the reader of listings reports it
