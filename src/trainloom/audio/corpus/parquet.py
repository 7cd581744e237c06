"""Hugging Face data sets: parquet files, and the Arrow files of `datasets.save_to_disk`."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus import embedded_audio
from trainloom.audio.corpus.clip import BadRow, Member, Rows
from trainloom.audio.corpus.columnar import Columnar, open_columnar
from trainloom.audio.corpus.fields import (
    AUDIO_COLUMNS,
    text_field,
    to_clip,
    unused_note,
)
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.audio.corpus.times import without_times
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError
from trainloom.text.table import column_name

_SHARD = re.compile(r"\d+-of-\d+|^\d+\.")


def read_columnar(path: Path, config: CorpusConfig) -> Rows:
    try:
        with open_columnar(path) as table:
            yield from _rows(table, path, config)
    except BadRow as error:
        raise TrainloomError(f"{path}: {error}") from None


def _rows(table: Columnar, path: Path, config: CorpusConfig) -> Rows:
    schema = table.schema
    if len(set(schema.names)) < len(schema.names):
        raise BadRow("two columns have the same name. Rename one.")
    embedded = embedded_audio.find_audio_column(schema)
    audio_names = embedded.names if embedded else []
    scalar_columns = {
        column_name(field.name): field.name
        for field in schema
        if not (pa.types.is_nested(field.type) or embedded_audio.is_binary(field.type))
    }
    path_column = next((name for name in AUDIO_COLUMNS if name in scalar_columns), None)
    if embedded is None and path_column is None:
        raise BadRow("no column holds audio or names its files. Add one called audio.")
    text = text_field(list(scalar_columns), config, [column_name(name) for name in audio_names])
    others = [column_name(name) for name in schema.names if name not in audio_names]
    # The shards of a data set have the same columns, and so share one note.
    if note := unused_note(path.parent if _SHARD.search(path.name) else path, others, text, config):
        yield note
    find = AudioFinder(path)
    columns = list(scalar_columns.values())
    if embedded and embedded_audio.has_field(schema.field(embedded.name).type, "path"):
        columns.append(f"{embedded.name}.path")
    members = embedded_audio.members_of(path) if embedded else itertools.repeat(None)
    records = _records(table.batches(columns, 0))
    for number, (record, member) in enumerate(zip(records, members, strict=False), 1):
        row = f"{path}:{number}"
        fields = {name: record[column] for name, column in scalar_columns.items()}
        audio = fields.get(path_column or "")
        # Samples were decoded from the listed file, which is the original where it is at hand.
        if embedded and not (embedded.decoded and audio and Path(find(str(audio))).is_file()):
            if isinstance(member, Member):
                fields = without_times(fields) | {"audio": f"{path}/row-{number}"}
                yield to_clip(fields, "audio", text, row, find, config, member)
                continue
            if member:
                yield Skipped(row, member)
                continue
            if not (audio := (record.get(embedded.name) or {}).get("path") or audio):
                yield Skipped(row, f"{embedded.name} is empty. Fill it in, or remove the row.")
                continue
        yield to_clip(fields | {"audio": audio}, "audio", text, row, find, config)


def _records(batches: Iterator[pa.RecordBatch]) -> Iterator[dict[str, Any]]:
    for batch in batches:
        yield from batch.to_pylist()
