"""Excel and OpenDocument workbooks, with each sheet as tab-separated lines."""

import csv
import datetime
import io
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from trainloom.audio.corpus.finder import AudioFinder
from trainloom.audio.corpus.headers import first_row
from trainloom.audio.corpus.sheet_scan import SheetMarks, check_text_size, scan_workbook
from trainloom.errors import TrainloomError
from trainloom.storage import watch

SUFFIXES = (".xlsx", ".xlsm", ".ods")
_ISO_DURATION = re.compile(r"PT(\d+)H(\d+)M([\d.]+)S")  # calamine leaves ODS times over 24 h so


class Sheet(NamedTuple):
    name: str
    lines: list[str]  # one for each row. A hidden sheet has none.


def lists_clips(path: Path) -> bool:
    """Whether a sheet names audio files. A workbook that cannot be read is no listing."""
    try:
        sheets = read_sheets(path)
    except TrainloomError:
        return False
    find = AudioFinder(path)
    return any(first_row(sheet.lines, find) for sheet in sheets)


def read_sheets(path: Path) -> list[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    watch.file(path)
    if not path.is_file():
        raise TrainloomError(f"{path} is not a file. Check the path.")
    damaged = (
        *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError),  # from the archive
        *(SyntaxError, ValueError, LookupError, OverflowError, CalamineError),  # from its XML
    )
    try:
        marks = scan_workbook(path)
        with CalamineWorkbook.from_path(path) as workbook:
            return [
                Sheet(name, _lines(path, workbook.get_sheet_by_name(name), marks[name]))
                if metadata.visible == SheetVisibleEnum.Visible
                else Sheet(name, [])
                for name, metadata in zip(
                    workbook.sheet_names, workbook.sheets_metadata, strict=True
                )
            ]
    except PermissionError as error:
        raise TrainloomError(f"{path}: {error.strerror}. Make it readable.") from None
    except BaseException as error:
        # A panic in Rust is raised as a BaseException whose class cannot be imported.
        if not isinstance(error, damaged) and type(error).__name__ != "PanicException":
            raise
        raise TrainloomError(
            f"{path} is damaged, has a password, or is not a {path.suffix} file. "
            "Open it, and save it again without a password or as CSV UTF-8."
        ) from None


def _lines(path: Path, sheet: Any, marks: SheetMarks) -> list[str]:
    rows: list[list[object]] = sheet.to_python(skip_empty_area=False)
    rows += [[] for _ in range(len(rows), marks.height)]

    def put(row: int, column: int, value: object) -> None:
        rows[row] += [""] * (column + 1 - len(rows[row]))
        rows[row][column] = value

    for (row, column), error in marks.errors.items():
        put(row, column, error)
    for top, column, count in marks.merges:  # a cell merged downwards counts for each of its rows
        if top < len(rows) and column < len(rows[top]):
            for row in range(top + 1, min(top + count, len(rows))):
                put(row, column, rows[top][column])
    left = sheet.start[1] if sheet.start and not marks.errors else 0  # past empty columns
    lines, characters = [], 0
    for cells in rows:
        lines.append(_line(cells[left:]) if cells.count("") < len(cells) else "")
        check_text_size(path, characters := characters + len(lines[-1]))
    return lines


def _line(cells: list[object]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, delimiter="\t").writerow(map(_cell_text, cells))
    return buffer.getvalue().removesuffix("\r\n")


def _cell_text(value: object) -> str:
    match value:
        case str() if duration := _ISO_DURATION.fullmatch(value):
            return ":".join(duration.groups())
        case float() if value.is_integer():  # an id, which a spreadsheet stores as 7.0
            return str(int(value))
        case datetime.timedelta() if value >= datetime.timedelta():
            minutes, seconds = divmod(value.days * 86_400 + value.seconds, 60)
            return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}.{value.microseconds:06}"
        case datetime.date():  # no listing needs one, so "1/2" or "May 5" was converted
            return f"#DATE({value})"
    return str(value)
