"""Tables with a row for each clip: audio folders, LJSpeech, MBSpeech, and anyone's CSV or TSV."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import BadRow, Note, Rows, lines_of
from trainloom.audio.corpus.fields import AUDIO_COLUMNS, text_field, to_clip
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.audio.decode import AUDIO_EXTENSION, is_audio
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError
from trainloom.text.table import MAX_HEADER_LINE, Table, column_name, likely_delimiters, split_cells

SAMPLE_ROWS = 200  # sampled to infer what unnamed columns hold
_NUMBER = re.compile(r"\s*\d+([.,]\d+)?\s*")


class _FirstRow(NamedTuple):
    line: int  # from 0
    delimiter: str
    column: int  # of the audio


def read_table(listing: Path, config: CorpusConfig) -> Rows:
    lines = lines_of(listing, config)
    find = AudioFinder(listing)
    starts_a_row: Callable[[str], object] = AUDIO_EXTENSION.search
    first = first_row(lines, find)
    if table := Table.find(lines, AUDIO_COLUMNS, within=first.line if first else MAX_HEADER_LINE):
        audio = next(name for name in AUDIO_COLUMNS if name in table.header)
    elif first is None:
        raise TrainloomError(
            f"{listing} has no column of audio files beside one of text. "
            "Make its first line: file_name,text"
        )
    else:
        table, audio = _infer_table(lines, first)
        starts_a_row = re.compile(
            rf"{AUDIO_EXTENSION.pattern}|^\S*\d{re.escape(table.delimiter)}"
        ).search
    header, last = table.header, len(table.header) - 1
    where = f"{listing}:{max(table.header_line, 1)}"
    try:
        text = text_field(header, config, [audio, *_numeric_columns(table)])
    except BadRow as error:
        raise TrainloomError(f"{where}: {error}") from None
    if duplicated := [name for name in (audio, text) if header.count(name) > 1]:
        raise TrainloomError(f"{where}: two columns are called {duplicated[0]}. Rename one.")
    if not config.text_column and any(name.startswith("column ") for name in header):
        yield Note(
            f"{listing} has no header, so its text is taken from column {header.index(text) + 1}. "
            "--corpus.text-column chooses another."
        )
    for number, cells in table.rows(starts_a_row):
        row = f"{listing}:{number}"
        if header[last] == text:  # then extra cells come from unquoted delimiters in the text
            cells[last:] = [table.delimiter.join(cells[last:]).rstrip(table.delimiter + " ")]
        elif len(cells) > table.width or "".join(cells[len(header) :]).strip():
            yield Skipped(row, f"{len(cells)} cells for {len(header)} columns. Quote the text.")
            continue
        fields = dict(zip(header, cells, strict=False))
        if "raw text" in fields and not fields.get(text):
            fields[text] = fields["raw text"]
        if "in seconds" in fields and not _NUMBER.fullmatch(fields["in seconds"]):
            yield Skipped(row, f"{fields['in seconds']!r} is not a number. Correct the row.")
        else:
            yield to_clip(fields, audio, text, row, find, config)


def first_row(lines: list[str], find: AudioFinder) -> _FirstRow | None:
    """The first line with a cell that names audio, and another cell."""

    def names_audio(cell: str) -> bool:
        return is_audio(cell.strip()) or (is_audio(path := find(cell)) and os.path.isfile(path))

    for index, line in enumerate(lines[:MAX_HEADER_LINE]):
        for delimiter in likely_delimiters(line):
            cells = split_cells(line, delimiter) or line.split(delimiter)
            column = next((i for i, cell in enumerate(cells) if names_audio(cell)), None)
            if column is not None and len(cells) > 1:
                return _FirstRow(index, delimiter, column)
    return None


def _infer_table(lines: list[str], row: _FirstRow) -> tuple[Table, str]:
    """Infers the table and its audio column when the header is missing or in unknown words."""
    first, delimiter, column = row
    while first and _is_row(lines[first - 1].split(delimiter), column):
        first -= 1  # over rows whose audio is missing
    above = next((i for i in reversed(range(first)) if lines[i].strip(" ,;\t|")), None)
    names = [] if above is None else split_cells(lines[above], delimiter) or []
    header = [column_name(name) for name in names if name.strip()]
    if above is not None and len(header) > max(column, 1):
        return Table(lines, header, len(names), above + 1, delimiter), header[column]
    return _infer_header(Table(lines, [], 0, first, delimiter), column), "audio"


def _is_row(cells: list[str], column: int) -> bool:
    return len(cells) > max(column, 1) and bool(re.fullmatch(r"\S*\d\S*", cells[column]))


def _infer_header(table: Table, audio: int) -> Table:
    """Infers column names. They contain spaces, so cannot clash with a real column's name."""
    rows = [row for row in table.sample(SAMPLE_ROWS) if len(row) > max(audio, 1)]
    counts = sorted(map(len, rows))
    width = counts[len(counts) // 2] if table.delimiter in "|\t" else counts[0]
    columns = list(zip(*(row for row in rows if len(row) >= width), strict=False))[:width]
    header = ["in seconds" if _holds_numbers(cells) else "" for cells in columns]
    header[audio] = "audio"
    free = [i for i, name in enumerate(header) if not name and "".join(columns[i]).strip()]
    free = free or [max(set(range(width)) - {audio})]
    free = [i for i in free if not _holds_names(columns[i])] or free
    mean_lengths = {i: mean(map(len, columns[i])) for i in free}
    if table.delimiter == "|":  # id|raw|normalised
        text = max(i for i in free if mean_lengths[i] >= 0.7 * max(mean_lengths.values()))
        header[text] = "text"
        if free[0] < text:
            header[free[0]] = "raw text"
            table = replace(table, quoted=False)
    elif len(free) == 1 or (table.delimiter == "," and _is_prose(header, columns, free)):
        header[free[0]] = "text"
        header = header[: free[0] + 1] if len(free) > 1 and free[0] > audio else header
    header = [name or f"column {i}" for i, name in enumerate(header, 1)]
    return replace(table, header=header, width=len(header))


def _is_prose(header: list[str], columns: list[tuple[str, ...]], free: list[int]) -> bool:
    """Whether the free columns are one text with commas, as they are after path,seconds."""
    spaced = all(cell.startswith(" ") for i in free[1:] for cell in columns[i])
    return spaced or header[:2] == ["audio", "in seconds"]


def _holds_names(cells: tuple[str, ...]) -> bool:
    """Such as speakers: single words that have digits or underscores, or never change."""
    constant = len(cells) > 1 and len(set(cells)) == 1 and " " not in cells[0]
    return constant or all(re.fullmatch(r"\S*[\d_]\S*", cell) for cell in cells)


def _holds_numbers(cells: tuple[str, ...]) -> bool:
    return mean(bool(_NUMBER.fullmatch(cell)) for cell in cells) > 0.6


def _numeric_columns(table: Table) -> list[str]:
    """Columns that hold numbers, unless that leaves none for the text."""
    columns = zip(table.header, zip(*table.sample(SAMPLE_ROWS), strict=False), strict=False)
    numeric = [name for name, cells in columns if _holds_numbers(cells)]
    return numeric if len(numeric) + 1 < len(table.header) else []
