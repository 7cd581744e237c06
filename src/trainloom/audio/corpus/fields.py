"""From a row of named fields to a clip, for tables, manifests and parquet files alike."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trainloom.audio.config import NO_TEXT, CorpusConfig
from trainloom.audio.corpus.clip import BadRow, Clip, Note, as_seconds, lines_of
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError, abridge
from trainloom.text.table import column_name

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
_SPEAKER = ("speaker", "speaker_id", "client_id", "speaker_name", "spk_id")
_SPLIT = ("split", "subset", "partition", "set")
_START, _END = ("offset", "start", "start_time"), ("end", "end_time")
TIME_COLUMNS = (*_START, *_END)
_NOT_TEXT = ("", "id", "duration", "seconds", *TIME_COLUMNS, *AUDIO_COLUMNS, *_SPEAKER, *_SPLIT)
_SPREADSHEET_ERRORS = ("#NAME?", "#VALUE!", "#REF!", "#N/A", "#ERROR!")


def text_field(names: Sequence[str], config: CorpusConfig, not_text: Sequence[str] = ()) -> str:
    if config.text_column == NO_TEXT:
        return NO_TEXT
    if requested := config.text_column:
        numbered = enumerate(names, 1)
        candidates = [
            name for number, name in numbered if column_name(requested) in (name, str(number))
        ]
    else:
        candidates = [name for name in TEXT_COLUMNS if name in names][:1]
        candidates = candidates or [name for name in names if name not in (*_NOT_TEXT, *not_text)]
    if len(set(candidates)) != 1:
        raise BadRow(
            f"cannot tell which of {abridge(candidates or names, 12)} holds the text. "
            "Give its name or its number as --corpus.text-column."
        )
    return candidates[0]


def unused_note(
    listing: Path, names: Sequence[str], text_column: str, config: CorpusConfig
) -> Note | None:
    """Names the columns that `to_clip` does not read."""
    audio = next((name for name in AUDIO_COLUMNS if name in names), "")
    used = {"", audio, text_column, "duration", *TIME_COLUMNS, *_SPEAKER, *_SPLIT}
    unused = [name for name in dict.fromkeys(names) if name not in used]
    return (
        Note(f"{listing} has columns that are not used: {abridge(unused, 12)}.") if unused else None
    )


def to_clip(
    fields: Mapping[str, Any],
    audio: str,
    text: str,
    row: str,
    find: AudioFinder,
    config: CorpusConfig,
) -> Clip | Skipped:
    name, words = fields.get(audio), fields.get(text)
    try:
        if not isinstance(name, str) or not name.strip():
            raise BadRow(f"{audio} is not a file's name. Fill it in.")
        if not isinstance(words, str | None) and type(words) is not int:
            raise BadRow(f"{text} is not text. Write it as a string.")
        words = "" if words is None else str(words)
        if words in _SPREADSHEET_ERRORS:
            raise BadRow(f"a spreadsheet has replaced the text with {words}. Type it again.")
        if text == "text_filepath":
            words = " ".join(lines_of(Path(find(words)), config))
        start, seconds = _span(fields)
    except (BadRow, TrainloomError) as error:
        return Skipped(row, str(error))
    speaker, split = speaker_of(fields), _first_value(fields, _SPLIT)
    return Clip(find(name), words, row, start, seconds, speaker, split=split)


def speaker_of(fields: Mapping[str, Any]) -> str:
    return _first_value(fields, _SPEAKER)


def _first_value(fields: Mapping[str, Any], names: Sequence[str]) -> str:
    values = (fields[name] for name in names if fields.get(name) not in (None, ""))
    return str(next(values, "")).strip()


def _span(fields: Mapping[str, Any]) -> tuple[float, float | None]:
    # Without a start, a duration only describes the file. It is often rounded or stale.
    start_field, end_field = _first_value(fields, _START), _first_value(fields, _END)
    if not (start_field or end_field):
        return 0.0, None
    start = as_seconds(start_field or 0, "start")
    if end_field:
        if as_seconds(end_field, "end") <= start:
            raise BadRow("end is not after start. Correct them.")
        return start, as_seconds(end_field, "end") - start
    return start, as_seconds(_first_value(fields, ["duration"]) or 0, "duration") or None
