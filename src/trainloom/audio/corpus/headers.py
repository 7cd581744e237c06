"""Finding a listing's columns, and inferring them if its header is missing or in unknown words."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from statistics import mean
from typing import NamedTuple

from trainloom.audio.corpus.clip import BadRow, as_seconds
from trainloom.audio.corpus.fields import AUDIO_COLUMNS, TRANSCRIPT_SUFFIXES
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.audio.decode import is_audio
from trainloom.text.table import MAX_HEADER_LINE, Table, column_name, likely_delimiters, split_cells

SAMPLE_ROWS = 200  # sampled to infer what columns hold
NUMBER = re.compile(r"\s*(\d+:){0,2}\d+([.,]\d+)?\s*")
# Inferred names contain a space, so cannot clash with a real column's name.
RAW_TEXT, NUMBERS = "raw text", "in seconds"

Column = tuple[str, ...]


class Listing(NamedTuple):
    table: Table
    audio: str  # the column's name
    has_header: bool


class _FirstRow(NamedTuple):
    line: int  # from 0
    delimiter: str
    column: int  # of the audio


def find_listing(lines: Sequence[str], find: AudioFinder) -> Listing | None:
    first = first_row(lines, find)
    if table := Table.find(lines, AUDIO_COLUMNS, within=first.line if first else MAX_HEADER_LINE):
        columns = sampled_columns(table)
        names = [name for name in AUDIO_COLUMNS if name in table.header]
        if audio := [name for name in names if not holds_paths(columns.get(name, ()))]:
            return Listing(table, audio[0], has_header=True)
    return _infer_listing(lines, first) if first else None


def first_row(lines: Sequence[str], find: AudioFinder) -> _FirstRow | None:
    """The first line with a cell that names audio, and another cell."""
    # "7" for 007.wav is the last resort, since it may as well be a row's number.
    return _first_row(lines, find, unpadded=False) or _first_row(lines, find, unpadded=True)


def sampled_columns(table: Table) -> dict[str, Column]:
    columns = zip(*table.sample(SAMPLE_ROWS), strict=False)
    return dict(zip(table.header, columns, strict=False))


def holds_numbers(cells: Column) -> bool:
    return mean(bool(NUMBER.fullmatch(cell)) for cell in cells) > 0.6


def holds_paths(cells: Column) -> bool:
    """Whether the cells name transcript files, each its own."""
    paths = {cell for cell in cells if cell.strip().lower().endswith(TRANSCRIPT_SUFFIXES)}
    return len(paths) > 0.6 * len(cells)


def _first_row(lines: Sequence[str], find: AudioFinder, unpadded: bool) -> _FirstRow | None:
    def names_audio(cell: str) -> bool:
        if is_audio(name := cell.strip()):
            return True
        exists = is_audio(path := find(cell)) and os.path.isfile(path)
        return exists and (unpadded or not name.isdecimal() or PurePath(path).stem == name)

    for index, line in enumerate(lines[:MAX_HEADER_LINE]):
        for delimiter in likely_delimiters(line):
            cells = split_cells(line, delimiter) or line.split(delimiter)
            if len(cells) > 1:
                column = next((i for i, cell in enumerate(cells[:100]) if names_audio(cell)), None)
                if column is not None:
                    return _FirstRow(index, delimiter, column)
    return None


def _infer_listing(lines: Sequence[str], row: _FirstRow) -> Listing | None:
    first, delimiter, column = row
    while first and _is_row(lines[first - 1].split(delimiter), column):
        first -= 1  # over rows whose audio is missing
    above = next((i for i in reversed(range(first)) if lines[i].strip(" ,;\t|")), None)
    cells = [] if above is None else split_cells(lines[above], delimiter) or []
    names = [column_name(cell) for cell in cells]
    if above is not None and sum(map(bool, names)) > 1 and "".join(names[column : column + 1]):
        last = max(i for i, name in enumerate(names) if name)
        table = Table(lines, names[: last + 1], len(names), above + 1, delimiter)
        return Listing(table, names[column], has_header=True)
    table = Table(lines, [], 0, first, delimiter)
    rows = [cells for cells in table.sample(SAMPLE_ROWS) if len(cells) > max(column, 1)]
    return Listing(_infer_header(table, rows, column), "audio", has_header=False) if rows else None


def _is_row(cells: list[str], column: int) -> bool:
    is_name = len(cells) > max(column, 1) and not re.search(r"\s", cells[column])
    return is_name and bool(re.search(r"\d", cells[column]))


def _infer_header(table: Table, rows: list[list[str]], audio: int) -> Table:
    counts = sorted(map(len, rows))
    width = counts[len(counts) // 2] if table.delimiter in "|\t" else counts[0]
    columns = list(zip(*(row for row in rows if len(row) >= width), strict=False))[:width]
    if table.delimiter == "|" and (audio, width) == (0, 3) and _is_piper(*columns):
        return replace(table, header=["audio", "speaker", "text"], width=3)
    header = [NUMBERS if holds_numbers(cells) else "" for cells in columns]
    header[audio] = "audio"
    numeric = [i for i, name in enumerate(header) if name == NUMBERS]
    if len(numeric) == 2 and _are_segments(columns[audio], *(columns[i] for i in numeric)):
        header[numeric[0]], header[numeric[1]] = "start", "end"
    free = [i for i, name in enumerate(header) if not name and "".join(columns[i]).strip()]
    free = free or [max(set(range(width)) - {audio})]
    prose = [i for i in free if not _holds_names(columns[i]) and not holds_paths(columns[i])]
    paths = [i for i in free if holds_paths(columns[i])]
    if paths and not any(" " in cell.strip() for i in prose for cell in columns[i]):
        prose = prose if len(prose) == 1 and not _repeats(columns[prose[0]]) else paths
    free = prose or free
    mean_lengths = {i: mean(map(len, columns[i])) for i in free}
    if table.delimiter == "|":  # id|raw|normalised
        text = max(i for i in free if mean_lengths[i] >= 0.7 * max(mean_lengths.values()))
        header[text] = "text"
        if free[0] < text:
            header[free[0]] = RAW_TEXT
            table = replace(table, quoted=False)
    elif len(free) == 1 or (table.delimiter == "," and _is_prose(header, columns, free)):
        header[free[0]] = "text"
        header = header[: free[0] + 1] if len(free) > 1 and free[0] > audio else header
    header = [name or f"column {i}" for i, name in enumerate(header, 1)]
    return replace(table, header=header, width=len(header))


def _is_piper(ids: Column, second: Column, third: Column) -> bool:
    """Tells id|speaker|text from id|raw|normalised, id|seconds|text and id|text|speaker."""
    second_words, third_words = (mean(len(c.split()) for c in cells) for cells in (second, third))
    has_fractions = holds_numbers(second) and not all(cell.strip().isdecimal() for cell in second)
    pairs = set(zip(second, third, strict=True))
    are_alike = mean(a.strip().casefold() == b.strip().casefold() for a, b in pairs) > 0.3
    if has_fractions or are_alike or not 0.5 < second_words <= min(third_words, 3):
        return False
    if len(set(second)) == 1 and re.fullmatch(r"(?i)[a-z]{2}([-_][a-z]{2})?", second[0]):
        return False  # id|language|text
    if third_words <= 1 and _holds_names(third) and not _holds_names(second):
        return False
    # A raw text has one normalised form, whereas a speaker says many things.
    if len(pairs) < 1.2 * len(set(second)):
        too_few_to_repeat = len(ids) <= 10 and second_words == 1 and third_words >= 2
        return too_few_to_repeat and all(re.match(r"[A-Za-z][\w-]*$", cell) for cell in second)
    if third_words <= 1 and len(set(second)) > len(set(third)):  # both are lists of words
        in_ids = all(name in clip_id for clip_id, name in zip(ids, second, strict=True))
        return in_ids or mean(map(len, third)) >= 0.7 * mean(map(len, second))
    return True


def _are_segments(audio: Column, starts: Column, ends: Column) -> bool:
    """Whether a recording is listed several times, with two times that rise."""
    try:
        spans = zip(starts, ends, strict=True)
        return _repeats(audio) and all(as_seconds(a, "") < as_seconds(b, "") for a, b in spans)
    except BadRow:
        return False


def _repeats(cells: Column) -> bool:
    return len(set(cells)) <= 0.7 * len(cells)


def _is_prose(header: list[str], columns: Sequence[Column], free: list[int]) -> bool:
    """Whether the free columns are one text with commas, as they are after path,seconds."""
    spaced = all(cell.startswith(" ") for i in free[1:] for cell in columns[i])
    return spaced or header[:2] == ["audio", NUMBERS]


def _holds_names(cells: Column) -> bool:
    """Such as speakers: single words that have digits or underscores, or never change."""
    constant = len(cells) > 1 and len(set(cells)) == 1 and " " not in cells[0]
    return constant or all(re.search(r"[\d_]", c) and not re.search(r"\s", c) for c in cells)
