"""From a row of named fields to a clip, for tables, manifests and parquet files alike."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trainloom.audio.config import NO_TEXT, CorpusConfig
from trainloom.audio.corpus.clip import BadRow, Clip, as_seconds, lines_of
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError, abridge
from trainloom.text.table import column_name

# Of each kind, the first name that a listing has is the one used.
AUDIO = (
    *("file_name", "audio_filepath", "audio_filename", "filename", "path", "audio", "file"),
    *("wav_filename", "audio_path", "audio_file", "file_path", "filepath", "wav", "fname"),
)
TEXT = ("text", "transcription", "transcript", "sentence", "normalized_text", "text_filepath")
_SPEAKER = ("speaker", "speaker_id", "client_id", "speaker_name", "spk_id")
_SPLIT = ("split", "subset", "partition", "set")
_START, _END = ("offset", "start", "start_time"), ("end", "end_time")
TIMES = (*_START, *_END)
_NOT_TEXT = ("", "id", "duration", "seconds", *TIMES, *AUDIO, *_SPEAKER, *_SPLIT)
_SPREADSHEET_ERRORS = ("#NAME?", "#VALUE!", "#REF!", "#N/A", "#ERROR!")


def text_field(names: Sequence[str], config: CorpusConfig, not_text: Sequence[str] = ()) -> str:
    if config.text_column == NO_TEXT:
        return NO_TEXT
    if wanted := config.text_column:
        numbered = enumerate(names, 1)
        texts = [name for at, name in numbered if column_name(wanted) in (name, str(at))]
    else:
        texts = [name for name in TEXT if name in names][:1]
        texts = texts or [name for name in names if name not in (*_NOT_TEXT, *not_text)]
    if len(set(texts)) != 1:
        raise BadRow(
            f"cannot tell which of {abridge(texts or names, 12)} holds the text. "
            "Give its name or its number as --corpus.text-column."
        )
    return texts[0]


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
    speaker, split = speaker_of(fields), _first(fields, _SPLIT)
    return Clip(find(name), words, row, start, seconds, speaker, split=split)


def speaker_of(fields: Mapping[str, Any]) -> str:
    return _first(fields, _SPEAKER)


def _first(fields: Mapping[str, Any], names: Sequence[str]) -> str:
    given = (fields[name] for name in names if fields.get(name) not in (None, ""))
    return str(next(given, "")).strip()


def _span(fields: Mapping[str, Any]) -> tuple[float, float | None]:
    # Without a start, a duration only describes the file. It is often rounded or stale.
    given, end = _first(fields, _START), _first(fields, _END)
    if not (given or end):
        return 0.0, None
    start = as_seconds(given or 0, "start")
    if end:
        if as_seconds(end, "end") <= start:
            raise BadRow("end is not after start. Correct them.")
        return start, as_seconds(end, "end") - start
    return start, as_seconds(_first(fields, ["duration"]) or 0, "duration") or None
