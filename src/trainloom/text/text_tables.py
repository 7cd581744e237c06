"""CSV and TSV files with a column of text, streamed row by row."""

import csv
import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from trainloom import limits
from trainloom.text.decoding import stream_parts
from trainloom.text.table import MAX_HEADER_LINE, column_name, likely_delimiters, split_cells

SUFFIXES = (".csv", ".tsv")
Line = tuple[int, str]


class TextTable(NamedTuple):
    header: list[str]  # as `column_name` gives it. Without a header, the columns' numbers.
    text_index: int | None  # None if no column has one of the names
    rows: Iterator[tuple[int, list[str]]]  # each with the line that it starts on


def read_table(path: Path, columns: Sequence[str], encoding: str | None, flag: str) -> TextTable:
    """The table under the first row that has one of `columns`. A number means no header."""
    csv.field_size_limit(limits.MAX_LINE_BYTES)
    lines = stream_parts(path, encoding, flag, lambda line: [line])
    head = list(itertools.islice(lines, MAX_HEADER_LINE))
    for position, (_, line) in enumerate(head, 1):
        for delimiter in likely_delimiters(line):
            header = _names(line, delimiter)
            if name := next((name for name in columns if name in header), None):
                # In a lone column, an unquoted comma is part of the text.
                delimiter = delimiter if len(header) > 1 else "\t"
                rows = split_rows(itertools.chain(head[position:], lines), delimiter)
                unrepeated = (row for row in rows if not _is_header(row[1], header))
                return TextTable(header, header.index(name), unrepeated)
    first_line = next((line for _, line in head if line.strip()), "")
    delimiter = likely_delimiters(first_line)[0]
    names = _names(first_line, delimiter)
    numbers = [str(number) for number in range(1, len(names) + 1)]
    if columns[0] in numbers:
        rows = split_rows(itertools.chain(head, lines), delimiter)
        return TextTable(numbers, numbers.index(columns[0]), rows)
    return TextTable(names, None, iter(()))


def _names(line: str, delimiter: str) -> list[str]:
    return [column_name(cell) for cell in split_cells(line, delimiter) or line.split(delimiter)]


def _is_header(cells: list[str], header: list[str]) -> bool:
    return len(cells) == len(header) and all(
        len(cell) < 100 and column_name(cell) == name
        for cell, name in zip(cells, header, strict=True)
    )


def split_rows(lines: Iterator[Line], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Where quotes do not balance they count as text, and swallow no row."""
    unread: deque[Line] = deque()
    while first := unread.popleft() if unread else next(lines, None):
        number, line = first
        cells = split_cells(line, delimiter)
        if cells is None and not unread:
            cells = _multiline_row(line, lines, delimiter, unread)
        if any(map(str.strip, cells := cells or line.split(delimiter))):
            yield number, cells


def _multiline_row(
    first_line: str, lines: Iterator[Line], delimiter: str, unread: deque[Line]
) -> list[str] | None:
    """The row whose quote stays open on `first_line`. If there is none, fills `unread`."""

    def continuation() -> Iterator[str]:
        yield first_line + "\n"
        size = 0
        while size <= limits.MAX_LINE_BYTES and (line := next(lines, None)):
            unread.append(line)
            size += len(line[1]) + 100  # with a line's overhead in memory
            yield line[1] + "\n"

    try:
        cells = next(
            csv.reader(continuation(), delimiter=delimiter, skipinitialspace=True, strict=True)
        )
    except csv.Error:
        return None
    # Most TSV is written without quoting, so two stray quotes must not join rows.
    if delimiter == "\t" and all("\t" in line for _, line in unread) and "\t" in "".join(cells):
        return None
    unread.clear()
    return cells
