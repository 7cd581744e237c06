"""A streaming pass over a workbook's XML, for what calamine does not check or report.

calamine allocates each sheet as a dense rectangle, and aborts the process if that fails. It also
returns a formula's error as an empty cell.
"""

import re
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainloom import limits

MAX_EXPANSION = 100  # lower than for text: a sheet's XML shrinks some 10 to 30 times
_CELL_REFERENCE = re.compile(r"([A-Z]{1,7})(\d{1,10})")
_ODS_CELLS = ("table-cell", "covered-table-cell")


@dataclass
class SheetMarks:
    """Rows and columns count from 0."""

    errors: dict[tuple[int, int], str] = field(default_factory=dict)  # by (row, column)
    merges: list[tuple[int, int, int]] = field(default_factory=list)  # first row, column, rows
    height: int = 0
    width: int = 0


def scan_workbook(path: Path) -> Mapping[str, SheetMarks]:
    """Each sheet's marks, by its name. Raises if the workbook is over a limit."""
    with zipfile.ZipFile(path) as archive:
        unzipped = sum(member.file_size for member in archive.infolist())
        if unzipped > limits.MAX_UNZIPPED_BYTES:
            limit = f"{limits.MAX_UNZIPPED_BYTES // limits.GIB} GiB"
            raise limits.exceeded(path, "its unzipped size", limit, "Save it as CSV UTF-8")
        if unzipped > max(limits.EXPANSION_FLOOR_BYTES, MAX_EXPANSION * path.stat().st_size):
            raise limits.exceeded(
                path, "its expansion", f"{MAX_EXPANSION} times", "Save it as CSV UTF-8"
            )
        if path.suffix.lower() == ".ods":
            (ods := _OdsScanner(path)).scan(archive, "content.xml")
            return ods.sheets
        xlsx = _XlsxScanner(path)
        for part in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels"):
            xlsx.scan(archive, part)
        if any(name.lower() == "xl/sharedstrings.xml" for name in archive.namelist()):
            xlsx.scan(archive, "xl/sharedstrings.xml")
        for name, relation in xlsx.relations.copy().items():
            xlsx.open_sheet(name)
            xlsx.scan(archive, "xl/" + xlsx.targets[relation].lstrip("/").removeprefix("xl/"))
        return xlsx.sheets


def check_text_size(path: Path, characters: int) -> None:
    if characters > limits.MAX_DOCUMENT_BYTES:
        limit = f"{limits.MAX_DOCUMENT_BYTES // limits.MIB} MiB"
        raise limits.exceeded(path, "the text of its cells", limit, "Save it as CSV UTF-8")


class _Scanner:
    """A target for lxml's parser, which then builds no tree."""

    def __init__(self, path: Path) -> None:
        self.sheets: dict[str, SheetMarks] = defaultdict(SheetMarks)
        self._path, self._name = path, ""
        self._row = self._column = self._cells = self._characters = self._text_size = 0
        self._text = ""  # the last piece of it

    def scan(self, archive: zipfile.ZipFile, part: str) -> None:
        from lxml import etree

        (name,) = (
            name for name in archive.namelist() if name.replace("\\", "/").lower() == part.lower()
        )
        with archive.open(name) as stream:
            target: Any = self  # lxml's stubs demand every optional callback
            etree.parse(stream, etree.XMLParser(target=target, resolve_entities=False))

    def open_sheet(self, name: str) -> None:
        if name in self.sheets:
            raise ValueError(name)
        self._name, self._row, self._column = name, 0, 0
        self.sheets[name] = SheetMarks()

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._open(_local(tag), {_local(key): value for key, value in attributes.items()})

    def end(self, tag: str) -> None:
        self._close(_local(tag))

    def data(self, text: str) -> None:
        self._text, self._text_size = text, self._text_size + len(text)

    def doctype(self, *declaration: str) -> None:
        raise ValueError(declaration)

    def close(self) -> None:
        pass

    def _open(self, tag: str, attributes: dict[str, str]) -> None:
        raise NotImplementedError

    def _close(self, tag: str) -> None:
        raise NotImplementedError

    def _fill(self, rows: int, columns: int, characters: int) -> None:
        """Counts a block of cells that starts at the current one."""
        sheet = self.sheets[self._name]
        height = max(sheet.height, self._row + rows)
        width = max(sheet.width, self._column + columns)
        added = height * width - sheet.height * sheet.width
        sheet.height, sheet.width = height, width
        self._add_cells(added)
        self._characters += rows * columns * characters
        check_text_size(self._path, self._characters)

    def _merge(self, row: int, column: int, rows: int) -> None:
        if rows > 1:
            self._add_cells(rows)
            self.sheets[self._name].merges.append((row, column, rows))

    def _add_cells(self, cells: int) -> None:
        self._cells += cells
        if self._cells > limits.MAX_SHEET_CELLS:
            sheet = self.sheets[self._name]
            raise limits.exceeded(
                self._path,
                f"sheet {self._name!r}, filled to row {sheet.height:,} and column {sheet.width:,},",
                f"{limits.MAX_SHEET_CELLS:,} cells",
                "Delete stray cells far from the table, or save it as CSV UTF-8",
            )


class _XlsxScanner(_Scanner):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.relations: dict[str, str] = {}  # by sheet name
        self.targets: dict[str, str] = {}  # by relation
        self._shared_sizes: list[int] = []
        self._type, self._has_value, self._has_formula = "", False, False

    def _open(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "c":
            if "r" in attributes:
                self._row, self._column = _position(attributes["r"])
            self._type, self._has_value, self._has_formula = attributes.get("t", ""), False, False
        elif tag == "row" and "r" in attributes:
            self._row = _count(attributes["r"]) - 1
        elif tag == "mergeCell":
            first, _, last = attributes["ref"].partition(":")
            row, column = _position(first)
            self._merge(row, column, _position(last or first)[0] - row + 1)
        elif tag == "sheet":
            self.relations[attributes["name"]] = attributes["id"]
        elif tag == "Relationship":
            self.targets[attributes["Id"]] = attributes["Target"]
        elif tag == "sst" and int(attributes.get("uniqueCount") or 0) > limits.MAX_SHEET_CELLS:
            raise ValueError(attributes)
        if tag in ("c", "v", "si"):
            self._text, self._text_size = "", 0

    def _close(self, tag: str) -> None:
        if tag in ("v", "is"):
            self._has_value = bool(self._text_size) or self._type == "str"
            is_shared = self._type == "s" and self._text.strip()
            self._fill(1, 1, self._shared_sizes[int(self._text)] if is_shared else self._text_size)
            if self._type == "e":
                self.sheets[self._name].errors[self._row, self._column] = self._text
        elif tag == "f":
            self._has_formula = True
        elif tag == "c":
            if self._has_formula and not self._has_value:
                self._fill(1, 1, 0)
                self.sheets[self._name].errors[self._row, self._column] = "#UNCALCULATED!"
            self._column += 1
        elif tag == "row":
            self._row, self._column = self._row + 1, 0
        elif tag == "si":
            self._shared_sizes.append(self._text_size)


class _OdsScanner(_Scanner):
    _rows = 1  # that the current row stands for
    _cell: Mapping[str, str] = {}

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        # LibreOffice marks an error in a second value-type, of its own namespace.
        is_error = any(
            key.endswith("value-type") and attributes[key] == "error" for key in attributes
        )
        super().start(tag, {**attributes, "error": ""} if is_error else attributes)

    def _open(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "table":
            self.open_sheet(attributes.get("name", ""))
        elif tag == "table-row":
            self._rows, self._column = _count(attributes.get("number-rows-repeated", "1")), 0
        elif tag in _ODS_CELLS:
            self._cell, self._text, self._text_size = attributes, "", 0
        elif tag == "s":  # a run of spaces
            self._text_size += _count(attributes.get("c", "1"))

    def _close(self, tag: str) -> None:
        if tag == "table-row":
            self._row += self._rows
        elif tag in _ODS_CELLS:
            cell = self._cell
            columns = _count(cell.get("number-columns-repeated", "1"))
            has_value = any("value" in key for key in cell)
            if has_value or "formula" in cell:
                self._fill(self._rows, columns, self._text_size + sum(map(len, cell.values())))
                self._merge(self._row, self._column, _count(cell.get("number-rows-spanned", "1")))
                if "error" in cell or not has_value:
                    error = self._text if has_value else "#UNCALCULATED!"
                    self.sheets[self._name].errors.update(
                        ((self._row + down, self._column + across), error)
                        for down in range(self._rows)
                        for across in range(columns)
                    )
            self._column += columns


def _local(name: str) -> str:
    return name.rpartition("}")[2]


def _count(text: str) -> int:
    if (count := int(text)) < 1:
        raise ValueError(text)
    return count


def _position(reference: str) -> tuple[int, int]:
    """(1, 26) for AA2."""
    if not (match := _CELL_REFERENCE.fullmatch(reference.upper())):
        raise ValueError(reference)
    column = sum(26**place * (ord(c) - 64) for place, c in enumerate(reversed(match[1])))
    return _count(match[2]) - 1, column - 1
