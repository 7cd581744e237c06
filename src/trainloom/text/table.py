"""Delimited tables whose rows each name a file, as spreadsheets and scripts write them."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

DELIMITERS = ",;\t|"
TITLE_ROWS = 20  # how far down the header may be
CELL_LINES = 20  # how many lines a quoted cell may span
_FORMULA = "=+-@"  # a spreadsheet runs a cell that starts with one of these


@dataclass(frozen=True)
class Table:
    lines: list[str]
    header: list[str]  # in the form that `column_name` gives
    width: int  # of the header, with any unnamed cells at its end
    header_line: int  # counting from 1; the rows follow it
    delimiter: str
    quoted: bool = True  # if not, a quote never hides a delimiter or a line break

    @classmethod
    def find(
        cls,
        lines: list[str],
        wanted: Collection[str],
        quoted: bool = True,
        within: int = TITLE_ROWS,
    ) -> "Table | None":
        """The table under the first row that has one of the `wanted` column names, and another."""
        for number, line in enumerate(lines[:within], 1):
            for delimiter in delimiters_of(line):
                header = [column_name(cell) for cell in cells_of(line, delimiter) or []]
                if any(name in wanted for name in header) and sum(map(bool, header)) > 1:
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
        at = self.header_line
        while at < len(self.lines):
            start, at = at, at + 1
            line = self.lines[start]
            cells = cells_of(line, self.delimiter) if self.quoted else line.split(self.delimiter)
            for end in range(at, min(at + CELL_LINES, len(self.lines))):
                if cells is not None or starts_a_row(self.lines[end]):
                    break
                cells = cells_of("\n".join(self.lines[start : end + 1]), self.delimiter)
                at = at if cells is None else end + 1
            if cells is None:
                cells = line.split(self.delimiter)
            if _trimmed([column_name(cell) for cell in cells]) not in ([], self.header):
                yield start + 1, [_unguarded(cell) for cell in cells] if "'" in line else cells


def column_name(cell: str) -> str:
    """'File Name' is 'file_name'."""
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())


def delimiters_of(line: str) -> list[str]:
    """The likeliest first. Prose has commas and semicolons, but no tabs or bars."""
    return sorted(
        DELIMITERS, key=lambda mark: (mark in ",;" or mark not in line, -line.count(mark))
    )


def to_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """As a spreadsheet opens it safely: with a byte-order mark, and no text taken for a formula."""
    buffer = io.StringIO()
    guarded = ([f"'{c}" if str(c).startswith(tuple(_FORMULA)) else c for c in row] for row in rows)
    csv.writer(buffer).writerows(guarded)
    return buffer.getvalue().encode("utf-8-sig", "backslashreplace")


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(tuple(_FORMULA)) else cell


def cells_of(text: str, delimiter: str) -> list[str] | None:
    """None if the quotes do not balance."""
    if '"' not in text:
        return text.split(delimiter)
    try:
        return next(
            csv.reader([text.strip(" ")], delimiter=delimiter, skipinitialspace=True, strict=True)
        )
    except csv.Error:
        return None


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((at for at, cell in enumerate(cells, 1) if cell), default=0)]
