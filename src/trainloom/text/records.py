"""Rows of named fields from parquet or JSON lines, streamed, or from a JSON array."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainloom import limits
from trainloom.errors import TrainloomError
from trainloom.text.decoding import inner_suffix, read_head, read_text, stream_parts
from trainloom.text.table import column_name

BATCH_ROWS = 64
READ_BYTES = 1 << 20  # so that a row group is streamed, and not read whole


def is_records(path: Path) -> bool:
    return inner_suffix(path) in (".parquet", ".jsonl", ".ndjson", ".json")


def read_records(
    path: Path, encoding: str | None, lenient: bool = False
) -> Iterator[tuple[int, dict[str, Any] | None]]:
    """Each row's number and its fields by `column_name`, or None if it is not an object.

    If `lenient`, invalid bytes arrive as lone surrogates.
    """
    is_parquet = path.suffix.lower() == ".parquet"
    rows = _parquet(path) if is_parquet else _json_lines(path, encoding, lenient)
    for number, row in rows:
        yield number, _named(row)


def is_json_array(path: Path) -> bool:
    return inner_suffix(path) == ".json" and read_head(path, 1000).lstrip().startswith("[")


def read_json_array(
    path: Path, encoding: str | None
) -> Iterator[tuple[int, dict[str, Any] | None]]:
    """As `read_records`, numbered by place in the array. A bare string is a record's text."""
    text = read_text(path, encoding, "--corpus.encoding", limits.MAX_DOCUMENT_BYTES)
    try:
        rows = json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise TrainloomError(
            f"{path}:{error.lineno}: not valid JSON ({error.msg}). Check its quotes and commas."
        ) from None
    except (ValueError, RecursionError):
        raise TrainloomError(
            f"{path} nests too deeply, or has an enormous number. Write one flat object a line."
        ) from None
    for number, row in enumerate(rows, 1):
        yield number, {"text": row} if isinstance(row, str) else _named(row)


def _named(row: object) -> dict[str, Any] | None:
    return {column_name(key): cell for key, cell in row.items()} if isinstance(row, dict) else None


def _json_lines(path: Path, encoding: str | None, lenient: bool) -> Iterator[tuple[int, Any]]:
    cut = (lambda line: [line]) if lenient else None
    for number, line in stream_parts(path, encoding, "--corpus.encoding", cut):
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError):
                yield number, None


def _parquet(path: Path) -> Iterator[tuple[int, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as stream:
            file = pq.ParquetFile(stream, buffer_size=READ_BYTES, pre_buffer=False)
            # Embedded audio and images are structs or bytes.
            skipped = pa.types.is_struct, pa.types.is_binary, pa.types.is_large_binary
            names = [
                field.name for field in file.schema_arrow if not any(f(field.type) for f in skipped)
            ]
            batches = file.iter_batches(BATCH_ROWS, columns=names)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
    except (pa.ArrowException, OSError):
        raise TrainloomError(f"{path} is not a complete parquet file. Download it again.") from None
