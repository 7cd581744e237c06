"""Precomputed tokens in parquet or JSON lines, cached once as memory-mapped arrays."""

import contextlib
import functools
import itertools
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trainloom import limits
from trainloom.audio.corpus.clip import BadRow
from trainloom.audio.corpus.fields import speaker_of
from trainloom.engine.config.schema import Purpose
from trainloom.errors import TrainloomError, abridge
from trainloom.recipes.rwkv_tts.config import TokenCorpusConfig
from trainloom.storage.arrays import Appender, Arrays
from trainloom.storage.cache import digest, entry
from trainloom.storage.hashes import content_digests
from trainloom.storage.records import Records
from trainloom.text.decoding import read_head
from trainloom.text.documents import list_files
from trainloom.text.records import is_records, read_records
from trainloom.text.splits import split_from_names
from trainloom.text.table import column_name

TEXT_COLUMNS = ("text_normalized", "text")
MAX_SNIFFED = 20  # files of a folder, and rows of each, that are searched for tokens
_MAX_TOKEN_CHARS = 32  # of a token written in a string, with its spacing
_VERSION = 2


class Row(NamedTuple):
    number: int
    start: int
    end: int
    digest: int
    text: str | None
    speaker: str


class Converted(NamedTuple):
    arrays: Arrays  # "tokens" has all rows' tokens, concatenated
    rows: list[Row]
    bad_rows: list[tuple[int, str]]  # row number and reason


def token_files(path: Path, config: TokenCorpusConfig) -> dict[Purpose, list[Path]]:
    """Token files by split. Empty if `path` holds something else, such as an audio corpus."""
    all_files = [path] if path.is_file() else list_files(path)
    splits: dict[Purpose, list[Path]] = {}
    candidates = [file for file in all_files if is_records(file)]
    if any(_has_tokens(file, config) for file in candidates[:MAX_SNIFFED]):
        for file in candidates:
            if (
                file.suffix != ".json"
                or _has_tokens(file, config)
                or _mentions_tokens(file, config)
            ):
                split = split_from_names(file.relative_to(path).parts) or "train"
                splits.setdefault(split, []).append(file)
    return splits


def _mentions_tokens(file: Path, config: TokenCorpusConfig) -> bool:
    """Tells a .json file of token rows from one that only describes the dataset."""
    return bool(re.search(rf'"{re.escape(config.token_column)}":\s*\[', read_head(file, 1 << 20)))


def _has_tokens(file: Path, config: TokenCorpusConfig) -> bool:
    with contextlib.suppress(TrainloomError):
        first_rows = itertools.islice(read_records(file, config.encoding), MAX_SNIFFED)
        return any(column_name(config.token_column) in (fields or ()) for _, fields in first_rows)
    return False


def convert(file: Path, config: TokenCorpusConfig, size: int) -> Converted:
    columns = config.token_column, config.text_column, config.encoding
    key = _VERSION, content_digests([str(file)]).tolist(), columns, size
    arrays = Arrays.cached(entry("tokens", *key), functools.partial(_write, file, config, size))
    rows = [Row(*row) for row in Records[list[Any]].stored(arrays, "rows")]
    return Converted(arrays, rows, list(arrays.index["faults"]))


def _write(file: Path, config: TokenCorpusConfig, size: int, out: Appender) -> dict[str, Any]:
    rows, faults, end = Records[Row](), [], 0
    text_columns = [column_name(config.text_column)] if config.text_column else TEXT_COLUMNS
    for number, fields in read_records(file, config.encoding):
        try:
            if fields is None:
                raise BadRow("not a JSON object. Check its quotes, commas and backslashes.")
            if (column := column_name(config.token_column)) not in fields:
                raise BadRow(f"it has no {column}, only {abridge(fields, 8)}. Add the tokens.")
            tokens = parse_tokens(fields[column], size)
        except BadRow as error:
            faults.append((number, str(error)))
            continue
        cell = next((fields[name] for name in text_columns if name in fields), None)
        text = str(cell) if isinstance(cell, str | int) else None
        out.add("tokens", tokens)
        start, end = end, end + len(tokens)
        rows.append(Row(number, start, end, digest(tokens.tolist()), text, speaker_of(fields)))
    rows.save(out, "rows")
    return {"faults": faults}


def parse_tokens(cell: Any, size: int) -> np.ndarray:
    """Parse int32 token ids from a list, a list of one list, or either written as a string."""
    if isinstance(cell, str) and len(cell) > _MAX_TOKEN_CHARS * limits.MAX_ROW_TOKENS:
        raise _too_many_tokens()
    if isinstance(cell, list) and len(cell) > limits.MAX_ROW_TOKENS:
        raise _too_many_tokens()
    try:
        if isinstance(cell, str):
            spaced = cell.replace(",", " ").replace("[", " [ ").replace("]", " ] ").split()
            cell = json.loads(f"[{','.join(spaced).replace('[,', '[').replace(',]', ']')}]")
        # As objects, since an array of strings would give each the room of the longest.
        values = np.array(cell if isinstance(cell, list) else None, object)
        has_numbers = set(map(type, values.ravel())) <= {int, float, str}
        values = values.astype(float) if has_numbers else values
    except (ValueError, OverflowError, RecursionError):
        values = np.array(None)
    if values.size > limits.MAX_ROW_TOKENS:
        raise _too_many_tokens()
    if not values.size:
        raise BadRow("it has no tokens. Encode the clip again, or remove the row.")
    if values.dtype.kind != "f" or (values != np.round(values)).any():
        raise BadRow("the tokens are not a list of whole numbers. Write them as [12, 7, 90].")
    if values.size != max(values.shape):
        raise BadRow(f"the tokens have the shape {values.shape}. Use a codec with one codebook.")
    values = values.ravel()
    if (outside := np.flatnonzero((values < 0) | (values >= size))).size:
        raise BadRow(
            f"token {values[outside[0]]:.0f}, at position {outside[0] + 1}, is outside the "
            f"codebook of 0 to {size - 1}. Check --codec.name, and drop any end or padding token."
        )
    return values.astype(np.int32)


def _too_many_tokens() -> BadRow:
    return BadRow(
        f"the row is over the limit of {limits.MAX_ROW_TOKENS:,} tokens. "
        "Cut the recording into sentences, and encode each."
    )
