"""JSON listings: NeMo's and SpeechBrain's manifests, a metadata.jsonl, and Lhotse cuts."""

from pathlib import Path
from typing import Any

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import BadRow, MixedRows, Rows
from trainloom.audio.corpus.fields import AUDIO_COLUMNS, text_field, to_clip, unused_note
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.audio.corpus.json_rows import read_json_rows
from trainloom.audio.corpus.lhotse import CutReader
from trainloom.audio.corpus.open_spans import skip_open_spans
from trainloom.engine.data.examples import Skipped
from trainloom.text.table import column_name

_SKIP_FIELD = "_skipme"  # NeMo's: true, 1, or the reason as text


def read_manifest(listing: Path, config: CorpusConfig) -> Rows:
    yield from skip_open_spans(MixedRows(_rows(listing, config)), read_json_rows(listing, config))


def _rows(listing: Path, config: CorpusConfig) -> Rows:
    find = AudioFinder(listing)
    cuts = CutReader(find)
    names: dict[str, None] = {}
    text_columns: dict[str, None] = {}
    for row, value in read_json_rows(listing, config):
        if not isinstance(value, dict):
            yield Skipped(row, "not a JSON object. Check its quotes, commas and backslashes.")
            continue
        fields = {column_name(key): cell for key, cell in value.items()}
        try:
            if config.rejected == "skip":
                refuse_rejected(fields)
            if str(fields.get("type")).endswith("Cut"):
                yield from cuts.read(fields, row)
            elif audio := next((name for name in AUDIO_COLUMNS if name in fields), None):
                if isinstance(fields[audio], dict) and "path" in fields[audio]:  # Dataset.to_json
                    fields[audio] = fields[audio]["path"]
                text = text_field(list(fields), config)
                names |= dict.fromkeys(fields)
                text_columns[text] = None
                yield to_clip(fields, audio, text, row, find, config)
            else:
                raise BadRow("no field names an audio file. Add audio_filepath.")
        except BadRow as error:
            yield Skipped(row, str(error))
    text = next(iter(text_columns), "")
    listed = [name for name in names if name == text or name not in text_columns]
    if note := unused_note(listing, listed, text, config):
        yield note


def refuse_rejected(fields: dict[str, Any]) -> None:
    """Raises for a row that is marked to be skipped, and takes the mark out of `fields`."""
    custom = fields.get("custom")  # where a Lhotse cut has it
    mark = fields.pop(_SKIP_FIELD, custom.get(_SKIP_FIELD) if isinstance(custom, dict) else None)
    if mark:
        reason = f" ({mark})" if isinstance(mark, str) else ""
        raise BadRow(
            f"the manifest marks it {_SKIP_FIELD}{reason}. --corpus.rejected use reads it."
        )
