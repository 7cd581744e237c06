"""Parquet files, and the Arrow files of `datasets.save_to_disk`, as batches of rows."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainloom.errors import TrainloomError
from trainloom.text.records import BATCH_ROWS, READ_BYTES


class Columnar(NamedTuple):
    schema: pa.Schema
    batches: Callable[[list[str], int], Iterator[pa.RecordBatch]]  # from columns and a first row


@contextlib.contextmanager
def open_columnar(path: Path) -> Iterator[Columnar]:
    """Turns the errors of opening and of reading into `TrainloomError`."""
    is_arrow = path.suffix.lower() == ".arrow"
    try:
        if is_arrow:
            yield Columnar(_open_arrow(path).schema, functools.partial(_arrow_batches, path))
            return
        with path.open("rb") as stream:
            file = pq.ParquetFile(stream, buffer_size=READ_BYTES, pre_buffer=False)
            yield Columnar(file.schema_arrow, functools.partial(_parquet_batches, file))
    except (pa.ArrowException, OSError, UnicodeError):
        name = "Arrow" if is_arrow else "parquet"
        raise TrainloomError(f"{path} is not a complete {name} file. Download it again.") from None


def _parquet_batches(
    file: pq.ParquetFile, columns: list[str], first: int
) -> Iterator[pa.RecordBatch]:
    groups = range(file.num_row_groups)
    starts = np.cumsum([0, *(file.metadata.row_group(group).num_rows for group in groups)])
    group = int(starts.searchsorted(first, "right")) - 1
    batches = file.iter_batches(BATCH_ROWS, list(groups[group:]), columns)
    return _without_first(first - int(starts[group]), batches)


def _without_first(rows: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if rows < len(batch):
            yield batch.slice(max(rows, 0))
        rows -= len(batch)


def _open_arrow(path: Path) -> pa.RecordBatchStreamReader:
    return pa.ipc.open_stream(pa.memory_map(str(path)))


def _arrow_batches(path: Path, columns: list[str], first: int) -> Iterator[pa.RecordBatch]:
    for batch in _without_first(first, _open_arrow(path)):
        batch.validate(full=True)  # Arrow trusts a file's offsets, and would read out of bounds
        yield pa.record_batch(dict(_select(batch, name) for name in columns))


def _select(batch: pa.RecordBatch, name: str) -> tuple[str, pa.Array]:
    """A column. As in parquet, `audio.path` is the struct `audio` with only that field."""
    if name in batch.schema.names:
        return name, batch[name]
    struct = name.removesuffix(".path")
    return struct, pa.StructArray.from_arrays([batch[struct].field("path")], ["path"])
