"""Hugging Face parquet sets. The audio inside them is unpacked into the cache, once."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import BadRow, Rows
from trainloom.audio.corpus.fields import AUDIO_COLUMNS, TIME_COLUMNS, text_field, to_clip
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.errors import TrainloomError
from trainloom.storage import files, locks
from trainloom.storage.cache import cache_folder, content_digests
from trainloom.text.records import BATCH_ROWS, READ_BYTES
from trainloom.text.table import column_name


def read_parquet(path: Path, config: CorpusConfig) -> Rows:
    try:
        with path.open("rb") as stream:
            file = pq.ParquetFile(stream, buffer_size=READ_BYTES, pre_buffer=False)
            yield from _rows(file, path, config)
    except (pa.ArrowException, OSError):
        raise TrainloomError(f"{path} is not a whole parquet file. Download it again.") from None
    except BadRow as error:
        raise TrainloomError(f"{path}: {error}") from None


def _rows(file: pq.ParquetFile, path: Path, config: CorpusConfig) -> Rows:
    scalar_columns = {
        column_name(field.name): field.name
        for field in file.schema_arrow
        if not (pa.types.is_nested(field.type) or _holds_bytes(field.type))
    }
    embedded = next((field for field in file.schema_arrow if _holds_bytes(field.type)), None)
    path_column = next((name for name in AUDIO_COLUMNS if name in scalar_columns), None)
    if embedded is None and path_column is None:
        raise BadRow("no column holds audio or names its files. Add one called audio.")
    text = text_field(list(scalar_columns), config)
    find = AudioFinder(path)
    columns = list(scalar_columns.values())
    unpacked = None
    if embedded is not None:
        unpacked = _unpack(file, path, embedded.name)
        if pa.types.is_struct(embedded.type) and embedded.type.get_field_index("path") >= 0:
            columns.append(f"{embedded.name}.path")
    for number, record in enumerate(_records(file, columns), 1):
        fields = {name: record[column] for name, column in scalar_columns.items()}
        audio = fields.get(path_column or "")
        if embedded is not None and unpacked is not None:
            if (audio_path := unpacked / f"row-{number}").exists():
                audio = str(audio_path)
                fields |= dict.fromkeys(TIME_COLUMNS)  # they refer to a longer source recording
            else:
                audio = (record.get(embedded.name) or {}).get("path") or audio
        yield to_clip(fields | {"audio": audio}, "audio", text, f"{path}:{number}", find, config)


def _holds_bytes(data_type: pa.DataType) -> bool:
    if pa.types.is_struct(data_type):
        return bool(data_type.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(data_type) or pa.types.is_large_binary(data_type))


def _records(file: pq.ParquetFile, columns: list[str]) -> Iterator[dict[str, Any]]:
    for batch in file.iter_batches(BATCH_ROWS, columns=columns):
        yield from batch.to_pylist()


def _unpack(file: pq.ParquetFile, path: Path, column: str) -> Path:
    (content,) = content_digests([str(path)])
    folder = cache_folder().absolute() / "unpacked" / f"{content}.rows"
    if not folder.exists():
        with locks.acquire(folder.with_suffix(".lock")):
            files.sweep(folder.parent, folder.stem)
            if not folder.exists():
                with files.atomically(folder) as draft:
                    draft.mkdir()
                    for number, record in enumerate(_records(file, [column]), 1):
                        cell = record[column]
                        if audio_bytes := cell["bytes"] if isinstance(cell, dict) else cell:
                            (draft / f"row-{number}").write_bytes(audio_bytes)
    return folder
