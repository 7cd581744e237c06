"""Hugging Face data sets: parquet files, and the Arrow files of `datasets.save_to_disk`."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus import embedded_audio
from trainloom.audio.corpus.clip import BadRow, Rows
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
from trainloom.text.records import BATCH_ROWS, READ_BYTES
from trainloom.text.table import column_name

Batches = Callable[[list[str]], Iterator[pa.RecordBatch]]  # takes the columns to read
_SHARD = re.compile(r"\d+-of-\d+|^\d+\.")


def read_columnar(path: Path, config: CorpusConfig) -> Rows:
    is_arrow = path.suffix.lower() == ".arrow"
    try:
        if is_arrow:
            schema = _open_arrow(path).schema
            yield from _rows(schema, lambda columns: _arrow_batches(path, columns), path, config)
            return
        with path.open("rb") as stream:
            file = pq.ParquetFile(stream, buffer_size=READ_BYTES, pre_buffer=False)

            def batches(columns: list[str]) -> Iterator[pa.RecordBatch]:
                yield from file.iter_batches(BATCH_ROWS, columns=columns)

            yield from _rows(file.schema_arrow, batches, path, config)
    except (pa.ArrowException, OSError, UnicodeError):
        name = "Arrow" if is_arrow else "parquet"
        raise TrainloomError(f"{path} is not a complete {name} file. Download it again.") from None
    except BadRow as error:
        raise TrainloomError(f"{path}: {error}") from None


def _open_arrow(path: Path) -> pa.RecordBatchStreamReader:
    return pa.ipc.open_stream(pa.memory_map(str(path)))


def _arrow_batches(path: Path, columns: list[str]) -> Iterator[pa.RecordBatch]:
    for batch in _open_arrow(path):
        batch.validate(full=True)  # Arrow trusts a file's offsets, and would read out of bounds
        yield pa.record_batch(dict(_select(batch, name) for name in columns))


def _select(batch: pa.RecordBatch, name: str) -> tuple[str, pa.Array]:
    """A column. As in parquet, `audio.path` is the struct `audio` with only that field."""
    if name in batch.schema.names:
        return name, batch[name]
    struct = name.removesuffix(".path")
    return struct, pa.StructArray.from_arrays([batch[struct].field("path")], ["path"])


def _rows(schema: pa.Schema, batches: Batches, path: Path, config: CorpusConfig) -> Rows:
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
    unpacked = None
    for number, record in enumerate(_records(batches(columns)), 1):
        row = f"{path}:{number}"
        fields = {name: record[column] for name, column in scalar_columns.items()}
        audio = fields.get(path_column or "")
        # Samples were decoded from the listed file, which is the original where it is at hand.
        if embedded and not (embedded.decoded and audio and Path(find(str(audio))).is_file()):
            unpacked = unpacked or embedded_audio.unpack(path, embedded, batches(audio_names))
            if (audio_path := unpacked / f"row-{number}").exists():
                audio = str(audio_path)
                fields = without_times(fields)
            elif (error_path := audio_path.with_suffix(".error")).exists():
                yield Skipped(row, error_path.read_text(encoding="utf-8"))
                continue
            elif not (audio := (record.get(embedded.name) or {}).get("path") or audio):
                yield Skipped(row, f"{embedded.name} is empty. Fill it in, or remove the row.")
                continue
        yield to_clip(fields | {"audio": audio}, "audio", text, row, find, config)


def _records(batches: Iterator[pa.RecordBatch]) -> Iterator[dict[str, Any]]:
    for batch in batches:
        yield from batch.to_pylist()
