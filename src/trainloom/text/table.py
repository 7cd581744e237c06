"""Delimited tables whose rows each name a file, as spreadsheets and scripts write them."""

import csv
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

DELIMITERS = ",;\t|"
TITLE_ROWS = 20  # how far down the header may be
CELL_LINES = 20  # how many lines a quoted cell may span


@dataclass(frozen=True)
class Table:
    lines: list[str]
    header: list[str]  # in the form that `column_name` gives
    width: int  # of the header, with any unnamed cells at its end
    header_line: int  # counting from 1
    delimiter: str

    @classmethod
    def find(cls, lines: list[str], wanted: Collection[str]) -> "Table | None":
        """The table under the first row that has one of the `wanted` column names."""
        for number, line in enumerate(lines[:TITLE_ROWS], 1):
            for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
                header = [column_name(cell) for cell in _cells(line, delimiter) or []]
                if any(name in wanted for name in header):
                    return cls(lines, _trimmed(header), len(header), number, delimiter)
        return None

    def rows(self, starts_a_row: Callable[[str], object]) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and cells.

        A quote that stays open goes on over the next lines, but never into one that
        `starts_a_row`. Where quotes do not balance they count as text, and swallow nothing.
        """
        at = self.header_line
        while at < len(self.lines):
            start, at = at, at + 1
            cells = _cells(self.lines[start], self.delimiter)
            for end in range(at, min(at + CELL_LINES, len(self.lines))):
                if cells is not None or starts_a_row(self.lines[end]):
                    break
                cells = _cells("\n".join(self.lines[start : end + 1]), self.delimiter)
                at = at if cells is None else end + 1
            if cells is None:
                cells = self.lines[start].split(self.delimiter)
            if _trimmed([column_name(cell) for cell in cells]) not in ([], self.header):
                yield start + 1, cells


def column_name(cell: str) -> str:
    """'File Name' is 'file_name'."""
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())


def _cells(text: str, delimiter: str) -> list[str] | None:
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
