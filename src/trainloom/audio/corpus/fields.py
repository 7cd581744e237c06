"""From a row of named fields to a clip, for tables, manifests and parquet files alike."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trainloom.audio.config import NO_TEXT, CorpusConfig
from trainloom.audio.corpus.clip import BadRow, Clip, Member, Note, read_listing_lines
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.audio.corpus.times import span_of, time_columns
from trainloom.audio.decode import is_audio
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError, abridge
from trainloom.text.table import column_name
from trainloom.text.word_files import read_docx

# Column names in order of preference.
AUDIO_COLUMNS = (
    *("file_name", "audio_filepath", "audio_filename", "filename", "path", "audio", "file"),
    *("wav_filename", "audio_path", "audio_file", "file_path", "filepath", "wav", "fname"),
)
TEXT_COLUMNS = (
    "text",
    "transcription",
    "transcript",
    "sentence",
    "normalized_text",
    "text_filepath",
)
TRANSCRIPT_SUFFIXES = (".txt", ".lab", ".text", ".trn", ".docx")
_SUFFIX = re.compile(r"\.[a-z]\w{1,8}\Z")
_MARKED_UP_SUFFIXES = (
    *(".srt", ".vtt", ".ass", ".eaf", ".textgrid", ".trs", ".cha", ".json", ".xml", ".html"),
    *(".htm", ".rtf", ".doc", ".odt", ".pdf", ".xlsx", ".ods", ".csv", ".tsv"),
)
_SPEECHBRAIN_TEXT = ("wrd", "words")  # elsewhere, words can be a count or a list
SPEAKER_COLUMNS = ("speaker", "speaker_id", "client_id", "speaker_name", "spk_id")
_SPLIT = ("split", "subset", "partition", "set")
_NOT_TEXT = ("", "id", "length", "seconds", *AUDIO_COLUMNS, *SPEAKER_COLUMNS, *_SPLIT)
_TRANSCRIPT_COLUMN = re.compile(r"(text|txt|transcript|transcription)_?(file_?(path|name)?|path)")
# The last two are written by spreadsheets.py.
_SPREADSHEET_ERROR = re.compile(
    r"#(NAME\?|N/A|(VALUE|REF|ERROR|DIV/0|NUM|NULL|SPILL|CALC)!|DATE\(.*\)|UNCALCULATED!)|Err:\d{3}"
)


def text_field(names: Sequence[str], config: CorpusConfig, not_text: Sequence[str] = ()) -> str:
    if config.text_column == NO_TEXT:
        return NO_TEXT
    if requested := config.text_column:
        numbered = enumerate(names, 1)
        candidates = [
            name for number, name in numbered if column_name(requested) in (name, str(number))
        ]
    elif not (candidates := [name for name in TEXT_COLUMNS if name in names][:1]):
        excluded = {*_NOT_TEXT, *not_text, *(column.name for column in time_columns(names))}
        candidates = [name for name in names if name not in excluded]
        candidates = [name for name in _SPEECHBRAIN_TEXT if name in candidates][:1] or candidates
    if len(set(candidates)) != 1:
        raise BadRow(
            f"cannot tell which of {abridge(candidates or names, 12)} holds the text. "
            "Give its name or its number as --corpus.text-column."
        )
    return candidates[0]


def unused_note(
    listing: Path | str,
    names: Sequence[str],
    text_column: str,
    config: CorpusConfig,
    audio_column: str = "",
) -> Note | None:
    """Names the columns that `to_clip` does not read."""
    audio = audio_column or next((name for name in AUDIO_COLUMNS if name in names), "")
    times = {column.role: column.name for column in reversed(time_columns(names))}
    used = {"", audio, text_column, *times.values(), *SPEAKER_COLUMNS, *_SPLIT}
    if config.text_column == NO_TEXT:
        used.update(TEXT_COLUMNS)
    if unused := [name for name in dict.fromkeys(names) if name not in used]:
        return Note(f"{listing} has columns that are not used: {abridge(unused, 30)}.")
    return None


def to_clip(
    fields: Mapping[str, Any],
    audio: str,
    text: str,
    row: str,
    find: AudioFinder,
    config: CorpusConfig,
    member: Member | None = None,
) -> Clip | Skipped:
    name = fields.get(audio)
    if isinstance(name, dict) and "file" in name:  # SpeechBrain's part of a file
        fields = {**fields, "start_sample": name.get("start"), "stop_sample": name.get("stop")}
        name = name["file"]
    speaker = _first_value(fields, [column for column in SPEAKER_COLUMNS if column != text])
    split = _first_value(fields, _SPLIT)
    try:
        if not isinstance(name, str) or not name.strip():
            raise BadRow(f"{audio} is not a file's name. Fill it in.")
        words = _transcript(fields.get(text), text, find, config)
        for label, cell in (("file's name", name), ("text", words), ("speaker", speaker)):
            if _SPREADSHEET_ERROR.fullmatch(cell):
                raise BadRow(
                    f"a spreadsheet has replaced the {label} with {cell}. Type it again, as text."
                )
        start, seconds = span_of(fields, path := name if member else find(name), config)
    except (BadRow, TrainloomError) as error:
        return Skipped(row, str(error))
    return Clip(path, words, row, start, seconds, speaker, split=split, member=member)


def speaker_of(fields: Mapping[str, Any]) -> str:
    return _first_value(fields, SPEAKER_COLUMNS)


def _first_value(fields: Mapping[str, Any], names: Sequence[str]) -> str:
    values = (fields[name] for name in names if fields.get(name) not in (None, ""))
    return str(next(values, "")).strip()


def _transcript(cell: object, column: str, find: AudioFinder, config: CorpusConfig) -> str:
    """The cell's text, or that of the file which it names."""
    if not isinstance(cell, str | None) and type(cell) is not int:
        raise BadRow(f"{column} is not text. Write it as a string.")
    text = "" if cell is None else str(cell)
    name = text.strip()
    is_path_column = bool(name and _TRANSCRIPT_COLUMN.fullmatch(column))
    is_transcript = is_path_column or name.lower().endswith(TRANSCRIPT_SUFFIXES)
    if not (is_transcript or _SUFFIX.search(name.lower())):
        return text
    if not os.path.isfile(path := find(name)):
        is_sentence = not is_path_column and " " in name and not re.search(r"[/\\]", name)
        if is_transcript and not is_sentence:
            raise BadRow(f"the transcript {path} does not exist. Add it, or correct its name.")
        return text
    if is_transcript and not path.lower().endswith(_MARKED_UP_SUFFIXES):
        return _read_transcript(Path(path), config)
    if is_transcript or not is_audio(path):  # the text "example.com" finds example.com.wav
        raise BadRow(
            f"the transcript {path} is not a .txt or .docx file. Save its words as one. Subtitles, "
            "ELAN files and TextGrids are read beside their recordings if there is no listing."
        )
    return text


def _read_transcript(path: Path, config: CorpusConfig) -> str:
    if path.suffix.lower() != ".docx":
        return " ".join(read_listing_lines(path, config))
    if (paragraphs := read_docx(path)) is None:
        raise BadRow(f"{path} is damaged, locked or not a Word file. Save it again as .docx.")
    return " ".join(" ".join(paragraphs).split())
