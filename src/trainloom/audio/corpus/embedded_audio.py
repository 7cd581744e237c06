"""Audio inside a parquet or Arrow file, encoded or as samples."""

import io
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import soundfile
import xxhash

from trainloom.audio.corpus.clip import BadRow, Member
from trainloom.audio.corpus.columnar import open_columnar
from trainloom.audio.corpus.fields import AUDIO_COLUMNS
from trainloom.storage.arrays import Appender, Arrays
from trainloom.storage.cache import entry
from trainloom.storage.hashes import content_digests
from trainloom.storage.records import Records
from trainloom.text.table import column_name

_SAMPLE_COLUMNS = (*AUDIO_COLUMNS, "array", "audio_array", "speech", "waveform", "samples")
_RATE_COLUMNS = ("sampling_rate", "sample_rate", "samplerate", "sr")
_MAX_RATE, _MAX_CHANNELS = 768_000, 64
_MAX_SKIPPED_ROWS = 100  # to go further, the file is opened again at the row
_VERSION = 1


class AudioColumn(NamedTuple):
    name: str
    decoded: bool  # it holds samples, not the bytes of a file
    rate_name: str | None = None  # another column, with the sample rate

    @property
    def names(self) -> list[str]:
        return [self.name, self.rate_name] if self.rate_name else [self.name]


def find_audio_column(schema: pa.Schema) -> AudioColumn | None:
    for field in schema:
        if is_binary(field.type) or has_field(field.type, "bytes"):
            return AudioColumn(field.name, decoded=False)
    rate_name = next((name for name in schema.names if column_name(name) in _RATE_COLUMNS), None)
    for field in schema:
        named = column_name(field.name) in _SAMPLE_COLUMNS
        if has_field(field.type, "array") or (named and _is_list(field.type)):
            return AudioColumn(field.name, decoded=True, rate_name=rate_name)
    return None


def is_binary(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_binary(data_type) or pa.types.is_large_binary(data_type))


def has_field(data_type: pa.DataType, name: str) -> bool:
    return bool(pa.types.is_struct(data_type) and data_type.get_field_index(name) >= 0)


def members_of(path: Path) -> Iterator[Member | str | None]:
    """For each row its audio, or what is wrong with that, or None if it has none."""

    def build(out: Appender) -> dict[str, Any]:
        Records(
            [len(audio), xxhash.xxh3_64_intdigest(audio)] if isinstance(audio, bytes) else audio
            for _, audio in _audio_from(path, 0)
        ).save(out, "members")
        return {}

    scanned = Arrays.cached(entry("shards", _VERSION, content_digests([str(path)]).tolist()), build)
    for row, audio in enumerate(Records[Any].stored(scanned, "members")):
        yield Member(str(path), row, *audio) if isinstance(audio, list) else audio


class RowReader:
    """Reads rows' audio. It is quick when they come in order."""

    def __init__(self, path: Path) -> None:
        self._path, self._next_row = path, 0
        self._rows: Generator[tuple[int, bytes | str | None], None, None] | None = None

    def read(self, member: Member) -> bytes:
        if not (self._rows and 0 <= member.position - self._next_row < _MAX_SKIPPED_ROWS):
            self.close()
            self._rows = _audio_from(self._path, member.position)
        self._next_row = member.position + 1
        audio = next((audio for row, audio in self._rows if row == member.position), None)
        return audio if isinstance(audio, bytes) else b""

    def close(self) -> None:
        if self._rows:
            self._rows.close()


def _audio_from(path: Path, first: int) -> Generator[tuple[int, bytes | str | None], None, None]:
    """From row `first` on: each row's number, and its audio as a file's bytes or its fault."""
    with open_columnar(path) as table:
        if not (column := find_audio_column(table.schema)):
            return
        for row, (cell, rate) in enumerate(
            _cells(column, table.batches(column.names, first)), first
        ):
            try:
                if column.decoded:
                    yield row, _encode(cell, rate)
                else:
                    file = cell["bytes"] if has_field(cell.type, "bytes") else cell
                    yield row, file.as_py() or None
            except BadRow as error:
                yield row, str(error)


def _cells(column: AudioColumn, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Any, Any]]:
    for batch in batches:
        rates = batch[column.rate_name].to_pylist() if column.rate_name else [None] * len(batch)
        for cell, rate in zip(batch[column.name], rates, strict=True):
            yield (cell if cell.is_valid else pa.scalar(None)), rate


def _encode(cell: pa.Scalar, rate: Any) -> bytes | None:
    if has_field(cell.type, "array"):
        rates = (cell[name].as_py() for name in _RATE_COLUMNS if has_field(cell.type, name))
        cell, rate = cell["array"], next(rates, rate)
    if not (cell.is_valid and _is_list(cell.type) and len(cell)):
        return None
    if not (isinstance(rate, int | float) and 1 <= rate <= _MAX_RATE):
        raise BadRow("its samples have no valid rate. Give one in a sampling_rate column.")
    # AU keeps floats exactly, as WAV does, but has no timestamp to change the file's digest.
    soundfile.write(buffer := io.BytesIO(), _samples(cell.values), int(rate), "FLOAT", format="AU")
    return buffer.getvalue()


def _samples(values: pa.Array) -> np.ndarray:
    """(frames, channels), from a list of samples, of channels or of frames."""
    num_lists = len(values)
    if _is_list(values.type):
        if len(np.unique(values.value_lengths().to_numpy(zero_copy_only=False))) > 1:
            raise BadRow("its channels differ in length. Export it again.")
        values = values.flatten()
    if not (pa.types.is_floating(values.type) or pa.types.is_signed_integer(values.type)):
        raise BadRow(f"its samples are of type {values.type}. Store them as floats.")
    with np.errstate(over="ignore"):  # the decoder reports infinite samples
        samples: np.ndarray = values.to_numpy(zero_copy_only=False).astype(np.float32)
    if pa.types.is_integer(values.type):  # Python's lists widen 16-bit samples to 64 bits
        if values.type.bit_width < 16 or np.abs(samples).max(initial=0) > 2**15:
            raise BadRow("its samples are integers, but not 16-bit ones. Store them as floats.")
        samples /= 2**15
    samples = samples.reshape(num_lists, -1)
    samples = samples.T if samples.shape[1] > samples.shape[0] else samples
    if not 1 <= samples.shape[1] <= _MAX_CHANNELS:
        raise BadRow(f"its array has the shape {samples.shape}, which no waveform has. Store one.")
    return samples


def _is_list(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
