"""ELAN's tab-delimited and CSV exports: a row for each annotation, or a column for each tier."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.annotations.document import (
    Document,
    MediaLink,
    Parsed,
    Tier,
    document_lines,
    segment,
)
from trainloom.audio.corpus.clip import BadRow, Clip, as_seconds
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError
from trainloom.text.table import split_cells

MAX_COLUMNS = 1000
_MEDIA_LINE = re.compile(r'"?#(?P<url>.+?) -- offset: (?P<offset>-?\d{1,12})')
_TIME = re.compile(r"\d[\d:.,]*")
# The words are in the language of ELAN's menus, but the formats are not.
_TIME_HEADER = re.compile(
    r"(?i)[^\t,;]{1,40} - (hh:mm:ss[.:\w]*|ss\.msec|msec|(PAL|NTSC|SMPTE)[^\t,;]*)"
    r"|(begin|end) time|duration"
)


class _Row(NamedTuple):
    where: str
    cells: list[str]


class _Times(NamedTuple):
    columns: range  # all that hold times
    begin: int
    end: int
    end_is_duration: bool
    in_milliseconds: bool

    def span(self, first: _Row, last: _Row, text: str) -> Clip | Skipped:
        try:
            start = self._seconds(first, self.begin)
            end = self._seconds(last, self.end)
            end += self._seconds(last, self.begin) if self.end_is_duration else 0
        except BadRow as error:
            return Skipped(first.where, str(error))
        return segment(first.where, start, end, text)

    def _seconds(self, row: _Row, column: int) -> float:
        return as_seconds(row.cells[column], "the cell") / (1000 if self.in_milliseconds else 1)


def parse_elan_table(path: Path, config: CorpusConfig) -> Parsed:
    lines = document_lines(path, config)
    links = [
        MediaLink(match["url"], int(match["offset"]) / 1000)
        for match in map(_MEDIA_LINE.match, lines)
        if match
    ]
    unread: list[Skipped] = []
    rows = list(_rows(path, lines, unread))
    has_header = rows and any(map(_TIME_HEADER.fullmatch, rows[0].cells))
    header = rows.pop(0).cells if has_header else []
    if not rows:
        raise TrainloomError(f"{path} has no annotations. Export it again, with its tiers.")
    width = len(header) or sorted(len(row.cells) for row in rows)[len(rows) // 2]
    if width > MAX_COLUMNS:
        raise TrainloomError(f"{path} has {width:,} columns. Export only the transcription tiers.")
    unread += [
        Skipped(row.where, f"{len(row.cells)} cells for {width} columns. Export it again.")
        for row in rows
        if any(row.cells[width:])
    ]
    rows = [
        _Row(where, cells[:width] + [""] * (width - len(cells)))
        for where, cells in rows
        if not any(cells[width:])
    ]
    columns = list(zip(*(row.cells for row in rows), strict=True))
    times = _time_columns(path, header, columns)
    if links and links[0].offset:
        raise TrainloomError(
            f"{path} does not say whether its times include the media's offset. Give the .eaf file."
        )
    file_columns = [i for i, cells in enumerate(columns) if cells[0].lower().endswith(".eaf")]
    values = [i for i in range(times.columns.stop, width) if i not in file_columns]
    if (text_column := next((i for i in values if any(columns[i])), None)) is None:
        raise TrainloomError(f"{path} has no text after its times. Export it again from ELAN.")
    by_file: dict[str, list[_Row]] = {}
    for row in rows:
        by_file.setdefault(row.cells[file_columns[-1]] if file_columns else "", []).append(row)
    documents = []
    for name, file_rows in by_file.items():
        if header and not times.columns.start:
            tiers = [Tier(header[i], _column_rows(file_rows, i, values, times)) for i in values]
        else:
            tiers = _row_tiers(file_rows, text_column, times)
        task = f"{path} ({name})" if name else ""
        documents.append(Document(path, tiers, [MediaLink(name)] if name else links, task))
    return [*documents, *unread]


def _rows(path: Path, lines: list[str], unread: list[Skipped]) -> Iterator[_Row]:
    """The header, if any, and the rows. Adds the other lines to `unread`."""
    delimiter = None
    for number, line in enumerate(lines, 1):
        if not line.strip(' \t,;"') or _MEDIA_LINE.match(line):
            continue
        where, cells = f"{path}:{number}", None
        if (delimiter := delimiter or _delimiter(line)) == "\t":
            # Tab-delimited text is not quoted, unless a spreadsheet has saved it.
            cells = ('"' in line and split_cells(line, "\t")) or line.split("\t")
        elif delimiter:
            cells = split_cells(line, delimiter)
        if cells:
            yield _Row(where, [cell.strip() for cell in cells])
        else:
            unread.append(
                Skipped(where, "not a whole row of times and text. Correct or remove it.")
            )


def _delimiter(line: str) -> str | None:
    """The mark that sets times, or their headers, apart. The text may hold any of the others."""
    for mark in "\t;,":
        cells = [cell.strip(' "') for cell in line.split(mark)]
        if sum(bool(_TIME.fullmatch(cell) or _TIME_HEADER.fullmatch(cell)) for cell in cells) > 1:
            return mark
    return None


def _time_columns(path: Path, header: list[str], columns: Sequence[Sequence[str]]) -> _Times:
    """ELAN writes the begin in each chosen format, then the end in each, then the duration."""
    if header:
        indexes = [i for i, name in enumerate(header[: len(columns)]) if _TIME_HEADER.match(name)]
    else:
        indexes = [i for i, cells in enumerate(columns[:-1]) if _holds_times(cells)]
    if indexes and not header and _format(columns[indexes[0]]) == "milliseconds":
        # A participant may be a number. Milliseconds never come before another format.
        formats = [_format(columns[i]) for i in indexes]
        indexes = indexes[1:] if formats[1:2] != formats[:1] else indexes
    formats = [_format(columns[i]) for i in indexes]
    usable = [name for name in ("clock", "seconds", "milliseconds") if formats.count(name) > 1]
    if not usable:
        raise TrainloomError(
            f"{path} has no begin and end times. Export it with both, as hh:mm:ss.ms or ss.msec."
        )
    begin, end, *duration = (indexes[i] for i, name in enumerate(formats) if name == usable[0])
    pairs = list(zip(columns[begin], columns[end], strict=True))
    if duration:
        end_is_duration = False
    elif header:
        end_is_duration = header[end].lower().startswith(("dur", "dauer", "duur"))
    else:
        end_is_duration = 2 * sum(_is_less(second, first) for first, second in pairs) >= len(pairs)
    in_milliseconds = usable[0] == "milliseconds" and not (header and "ss." in header[begin])
    return _Times(range(indexes[0], indexes[-1] + 1), begin, end, end_is_duration, in_milliseconds)


def _holds_times(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(_TIME.fullmatch(cell)) for cell in cells) > len(cells)


def _format(cells: Sequence[str]) -> str:
    if colons := max(cell.count(":") for cell in cells):
        return "clock" if colons < 3 else "frames"
    return "seconds" if any("." in cell or "," in cell for cell in cells) else "milliseconds"


def _is_less(time: str, other: str) -> bool:
    try:
        return as_seconds(time, "") < as_seconds(other, "")
    except BadRow:
        return False


def _row_tiers(rows: list[_Row], column: int, times: _Times) -> list[Tier]:
    tiers: dict[tuple[str, str], Tier] = {}
    for row in rows:
        name, participant, *_ = [*row.cells[: times.columns.start], "", ""]
        tier = Tier(name or "default", [], participant=participant)
        tiers.setdefault((name, participant), tier).rows.append(
            times.span(row, row, row.cells[column])
        )
    return list(tiers.values())


def _column_rows(
    rows: list[_Row], column: int, values: list[int], times: _Times
) -> list[Clip | Skipped]:
    """An annotation is repeated in the row of each subdivision that another tier makes of it."""
    runs: list[list[_Row]] = []
    for row in rows:
        if not row.cells[column]:
            continue
        previous = runs[-1][-1].cells if runs else None
        if (
            previous
            and previous[column] == row.cells[column]
            and (
                previous[times.begin] == row.cells[times.begin]
                or previous[times.end] == row.cells[times.begin]
            )
            and any(previous[i] != row.cells[i] for i in values)
        ):
            runs[-1].append(row)
        else:
            runs.append([row])
    return [times.span(run[0], run[-1], run[0].cells[column]) for run in runs]
