"""A whole table of named columns, from CSV, TSV, a spreadsheet, JSON or parquet."""

import csv
import itertools
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trainloom import limits
from trainloom.audio.corpus import spreadsheets
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError, abridge, pluralize
from trainloom.text import records, text_tables
from trainloom.text.decoding import stream_lines
from trainloom.text.documents import ENCODING_FLAG
from trainloom.text.table import DELIMITERS, MAX_HEADER_LINE, column_name, split_cells

RECORD_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet")
SUFFIXES = (*text_tables.SUFFIXES, *spreadsheets.SUFFIXES, *RECORD_SUFFIXES)
TEXT_COLUMNS = (
    *("text", "sentence", "content", "review", "comment", "comment_text", "message", "body"),
    *("document", "tweet", "utterance", "description", "question", "title"),
)
SNIFFED_LINES = 200


class Table(NamedTuple):
    path: str
    columns: list[str]  # as `column_name` gives them. Without a known header, "1", "2" and so on.
    rows: list[tuple[str, dict[str, Any]]]  # each with its file and line
    skipped: list[Skipped]
    has_header: bool = True  # if not, the first row may still be one, with names that we lack

    def column(self, asked: str | None, usual: Sequence[str], flag: str) -> str | None:
        """The one that `flag` has `asked` for by name or number, or else the first usual one."""
        if not asked:
            return next((name for name in usual if name in self.columns), None)
        if (name := column_name(asked)) in self.columns:
            return name
        if name.isdecimal() and name.isascii() and 0 < int(name[:9]) <= len(self.columns):
            return self.columns[int(name) - 1]
        raise TrainloomError(f"{self.path} has no column {asked}. Give {flag} one of: {self}.")

    def __str__(self) -> str:
        return abridge(self.columns, 12)


def read_tables(path: Path, known: Collection[str], encoding: str | None) -> list[Table]:
    """One, or one for each sheet. A header is a row with one of the `known` names."""
    csv.field_size_limit(limits.MAX_LINE_BYTES)
    if records.is_records(path):
        tables = [read_records(path, encoding)]
    elif path.suffix.lower() in spreadsheets.SUFFIXES:
        sheets = spreadsheets.read_sheets(path)
        tables = [_delimited(f"{path}:{name}", lines, "\t", known) for name, lines in sheets]
    elif path.suffix.lower() == ".xls":
        raise TrainloomError(f"{path} is in Excel's old format. Save it as .xlsx or CSV UTF-8.")
    else:
        lines = list(stream_lines(path, encoding, ENCODING_FLAG))
        tables = [_delimited(str(path), lines, _delimiter(lines, known), known)]
    return [table for table in tables if table.rows or table.skipped]


def read_records(path: Path, encoding: str | None) -> Table:
    read = records.read_json_array if records.is_json_array(path) else records.read_records
    table, names = Table(str(path), [], [], []), dict[str, None]()
    class_names: dict[str, list[str]] | None = None
    for number, fields in read(path, encoding):
        if fields is None:
            why = "it is not a JSON object. Write one object a line."
            table.skipped.append(Skipped(f"{path}:{number}", why))
            continue
        class_names = _class_names(path) if class_names is None else class_names
        for column in class_names.keys() & fields.keys():
            fields[column] = _named(fields[column], class_names[column])
        names |= dict.fromkeys(fields)
        table.rows.append((f"{path}:{number}", fields))
    return table._replace(columns=list(names))


def cell_text(cell: object) -> str:
    """Empty for a cell that holds no text or number."""
    if isinstance(cell, float):
        return "" if cell != cell else str(cell).removesuffix(".0")
    return str(cell).strip() if isinstance(cell, str | int) else ""


def _delimiter(lines: Sequence[str], known: Collection[str]) -> str:
    """That of a known header, or else the one that gives most lines equally many cells."""
    sample = list(itertools.islice(filter(str.strip, lines), SNIFFED_LINES))
    if sample and column_name(sample[0].strip('"')) in known:
        return "\t"  # in a lone column, a comma is part of the text

    def evidence(mark: str) -> tuple[bool, float]:
        rows = [split_cells(line, mark) or line.split(mark) for line in sample]
        widths = [len(cells) for cells in rows if len(cells) > 1]
        commonest = max(map(widths.count, set(widths)), default=0)
        # Prose has commas, but no tabs.
        return _header_index(rows, known) is not None, commonest * (2 if mark == "\t" else 1)

    return max("\t" + DELIMITERS, key=evidence)


def _header_index(rows: Iterable[Sequence[str]], known: Collection[str]) -> int | None:
    """Only titles, which have fewer cells, may come before it."""
    sample = [list(map(column_name, cells)) for cells in itertools.islice(rows, SNIFFED_LINES)]
    widest = 0
    for index, names in enumerate(sample[:MAX_HEADER_LINE]):
        # A label such as "question" comes again in its column, and a column's name does not.
        below = {cell for row in sample[index:] if row != names for cell in enumerate(row)}
        width = len(list(filter(None, names)))
        if width > max(widest, 1) and any(
            x[1] in known and x not in below for x in enumerate(names)
        ):
            return index
        widest = max(widest, width)
    return None


def _delimited(path: str, lines: Sequence[str], delimiter: str, known: Collection[str]) -> Table:
    rows = list(text_tables.split_rows(iter(enumerate(lines, 1)), delimiter))
    header_index = _header_index((cells for _, cells in rows), known)
    if (
        header_index is None
        and rows
        and len(rows[0][1]) == 1
        and column_name(rows[0][1][0]) in known
    ):
        header_index = 0
    header = rows[header_index or 0][1] if rows else []
    columns = [str(number) for number in range(1, len(header) + 1)]
    if header_index is not None:
        names = list(map(column_name, header))
        is_usable = [name and name not in names[:index] for index, name in enumerate(names)]
        columns = [x if ok else n for x, ok, n in zip(names, is_usable, columns, strict=True)]
        rows = [row for row in rows[header_index + 1 :] if row[1] != header]
    table = Table(path, columns, [], [], header_index is not None)
    for number, cells in rows:
        if any(map(str.strip, cells[len(columns) :])):
            why = (
                f"it has {pluralize(len(cells), 'cell')} for {pluralize(len(columns), 'column')}. "
                f"Put quotes around a text that holds {delimiter!r}."
            )
            table.skipped.append(Skipped(f"{path}:{number}", why))
        else:
            table.rows.append((f"{path}:{number}", dict(zip(columns, cells, strict=False))))
    return table


def _class_names(path: Path) -> dict[str, list[str]]:
    """Hugging Face's parquet files hold labels as numbers, and their names apart."""
    if path.suffix.lower() != ".parquet":
        return {}
    import pyarrow.parquet as pq

    try:
        features = json.loads(pq.read_schema(path).metadata[b"huggingface"])["info"]["features"]
        inner = {key: x.get("feature", x) for key, x in features.items() if isinstance(x, Mapping)}
        return {column_name(key): list(x["names"]) for key, x in inner.items() if "names" in x}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


def _named(cell: object, names: Sequence[str]) -> object:
    if isinstance(cell, list):
        return [_named(item, names) for item in cell]
    if isinstance(cell, int):  # -1 stands for no label
        return names[cell] if 0 <= cell < len(names) else None
    return cell
