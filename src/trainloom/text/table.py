"""Delimited tables whose rows each name a file, as spreadsheets and scripts write them."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

DELIMITERS = ",;\t|"
MAX_HEADER_LINE = 20  # title rows may come before the header
MAX_CELL_LINES = 20  # for a quoted cell with line breaks
_FORMULA_PREFIXES = "=+-@"  # a spreadsheet runs a cell that starts with one of these


@dataclass(frozen=True)
class Table:
    lines: Sequence[str]
    header: list[str]  # in the form that `column_name` gives
    width: int  # of the header, with any unnamed cells at its end
    header_line: int  # counting from 1; the rows follow it
    delimiter: str
    quoted: bool = True  # if not, a quote never hides a delimiter or a line break

    @classmethod
    def find(
        cls,
        lines: Sequence[str],
        columns: Collection[str],
        quoted: bool = True,
        within: int = MAX_HEADER_LINE,
    ) -> "Table | None":
        """The table under the first row that has one of `columns` and at least one other name."""
        for number, line in enumerate(lines[:within], 1):
            for delimiter in likely_delimiters(line):
                header = [column_name(cell) for cell in split_cells(line, delimiter) or []]
                if any(name in columns for name in header) and sum(map(bool, header)) > 1:
                    quoted |= delimiter != "\t" or '"' in line  # another program saved it again
                    return cls(lines, _trimmed(header), len(header), number, delimiter, quoted)
        return None

    def sample(self, count: int) -> list[list[str]]:
        """The first rows, each taken to be one line."""
        return [cells for _, cells in itertools.islice(self.rows(lambda line: True), count)]

    def rows(self, starts_a_row: Callable[[str], object]) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and cells.

        A quote that stays open goes on over the next lines, but never into one that
        `starts_a_row`. Where quotes do not balance they count as text, and swallow nothing.
        """
        position = self.header_line
        while position < len(self.lines):
            start, position = position, position + 1
            line = self.lines[start]
            if line.rstrip() == "```":  # the end of a table that was copied from Markdown
                continue
            cells = split_cells(line, self.delimiter) if self.quoted else line.split(self.delimiter)
            for end in range(position, min(position + MAX_CELL_LINES, len(self.lines))):
                if cells is not None or starts_a_row(self.lines[end]):
                    break
                cells = split_cells("\n".join(self.lines[start : end + 1]), self.delimiter)
                position = position if cells is None else end + 1
            if cells is None:
                cells = line.split(self.delimiter)
            if not self._is_blank_or_header(cells):
                yield (
                    start + 1,
                    [_unescape_formula(cell) for cell in cells] if "'" in line else cells,
                )

    def _is_blank_or_header(self, cells: list[str]) -> bool:
        if cells and column_name(cells[0]) not in ("", *self.header[:1]):  # nearly every row
            return False
        return _trimmed([column_name(cell) for cell in cells]) in ([], self.header)


def column_name(cell: str) -> str:
    """'File Name' is 'file_name'."""
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())


def likely_delimiters(line: str) -> list[str]:
    """Delimiters, likeliest first. Prose has commas and semicolons, but no tabs or bars."""
    return sorted(
        DELIMITERS, key=lambda mark: (mark in ",;" or mark not in line, -line.count(mark))
    )


def to_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """CSV that a spreadsheet opens safely: with a byte-order mark, and with formulas escaped."""
    buffer = io.StringIO()
    escaped = (
        [f"'{c}" if str(c).startswith(tuple(_FORMULA_PREFIXES)) else c for c in row] for row in rows
    )
    csv.writer(buffer).writerows(escaped)
    return buffer.getvalue().encode("utf-8-sig", "backslashreplace")


def _unescape_formula(cell: str) -> str:
    return (
        cell[1:] if cell.startswith("'") and cell[1:].startswith(tuple(_FORMULA_PREFIXES)) else cell
    )


def split_cells(text: str, delimiter: str) -> list[str] | None:
    """A row's cells, or None if its quotes do not balance."""
    if '"' not in text:
        return text.split(delimiter)
    try:
        return next(
            csv.reader([text.strip(" ")], delimiter=delimiter, skipinitialspace=True, strict=True)
        )
    except csv.Error:
        return None


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((number for number, cell in enumerate(cells, 1) if cell), default=0)]
