"""Tables with a row for each clip: audio folders, LJSpeech, MBSpeech, and anyone's CSV or TSV."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import mean

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import BadRow, Rows, lines_of
from trainloom.audio.corpus.fields import AUDIO, text_field, to_clip
from trainloom.audio.corpus.finder import Finder
from trainloom.audio.decode import NAMES_AUDIO, is_audio
from trainloom.engine.data import Skipped
from trainloom.errors import TrainloomError
from trainloom.text.table import TITLE_ROWS, Table, cells_of, column_name, delimiters_of

SAMPLE_ROWS = 200  # looked at to tell what unnamed columns hold
_NUMBER = re.compile(r"\s*\d+([.,]\d+)?\s*")


def read_table(listing: Path, config: CorpusConfig, home: Path | None = None) -> Rows:
    """`home` is where the audio lies, if not beside the listing."""
    lines, find = lines_of(listing, config), Finder(listing, home)
    starts_a_row: Callable[[str], object] = NAMES_AUDIO.search
    if table := Table.find(lines, AUDIO):
        audio = next(name for name in AUDIO if name in table.header)
    else:
        table, audio = _by_content(listing, lines, find)
        starts_a_row = re.compile(
            rf"{NAMES_AUDIO.pattern}|^\S*\d{re.escape(table.delimiter)}"
        ).search
    header, last = table.header, len(table.header) - 1
    where = f"{listing}:{max(table.header_line, 1)}"
    try:
        text = text_field(header, config, [audio, *_numeric(table)])
    except BadRow as error:
        raise TrainloomError(f"{where}: {error}") from None
    if twice := [name for name in (audio, text) if header.count(name) > 1]:
        raise TrainloomError(f"{where}: two columns are called {twice[0]}. Rename one.")
    for number, cells in table.rows(starts_a_row):
        row = f"{listing}:{number}"
        if header[last] == text:  # then any further cells are its own unquoted delimiters
            cells[last:] = [table.delimiter.join(cells[last:]).rstrip(table.delimiter + " ")]
        elif len(cells) > table.width or "".join(cells[len(header) :]).strip():
            yield Skipped(row, f"{len(cells)} cells for {len(header)} columns. Quote the text.")
            continue
        fields = dict(zip(header, cells, strict=False))
        if "raw text" in fields and not fields[text]:
            fields[text] = fields["raw text"]
        if "in seconds" in fields and not _NUMBER.fullmatch(fields["in seconds"]):
            yield Skipped(row, f"{fields['in seconds']!r} is not a number. Correct the row.")
        else:
            yield to_clip(fields, audio, text, row, find, config)


def _by_content(listing: Path, lines: list[str], find: Finder) -> tuple[Table, str]:
    """A table with no header, or one in words that we do not know, and its audio column."""

    def names_audio(cell: str) -> bool:
        return is_audio(cell.strip()) or (is_audio(path := find(cell)) and os.path.isfile(path))

    for at, line in enumerate(lines[:TITLE_ROWS]):
        for delimiter in delimiters_of(line):
            cells = cells_of(line, delimiter) or line.split(delimiter)
            column = next((i for i, cell in enumerate(cells) if names_audio(cell)), None)
            if column is None or len(cells) < 2:
                continue
            first = at  # rows whose audio is missing may come before this one
            while first and _is_row(lines[first - 1].split(delimiter), column):
                first -= 1
            above = next((i for i in reversed(range(first)) if lines[i].strip(" ,;\t|")), None)
            names = [] if above is None else cells_of(lines[above], delimiter) or []
            header = [column_name(name) for name in names if name.strip()]
            if above is not None and len(header) > max(column, 1):
                return Table(lines, header, len(names), above + 1, delimiter), header[column]
            return _headerless(Table(lines, [], 0, first, delimiter), column), "audio"
    raise TrainloomError(f"{listing} names no audio files. Make its first line: file_name,text")


def _is_row(cells: list[str], column: int) -> bool:
    return len(cells) > max(column, 1) and bool(re.fullmatch(r"\S*\d\S*", cells[column]))


def _headerless(table: Table, audio: int) -> Table:
    """Names the columns. They have spaces, which no real column's name has."""
    rows = [row for row in table.sample(SAMPLE_ROWS) if len(row) > max(audio, 1)]
    counts = sorted(map(len, rows))
    width = counts[len(counts) // 2] if table.delimiter in "|\t" else counts[0]
    columns = list(zip(*(row for row in rows if len(row) >= width), strict=False))[:width]
    header = ["in seconds" if _holds_numbers(cells) else "" for cells in columns]
    header[audio] = "audio"
    free = [at for at, name in enumerate(header) if not name and "".join(columns[at]).strip()]
    free = free or [max(set(range(width)) - {audio})]
    sizes = {at: mean(map(len, columns[at])) for at in free}
    if table.delimiter == "|":  # id|raw|normalised, or a speaker's name beside the text
        *raw, text = (at for at in free if sizes[at] >= 0.7 * max(sizes.values()))
        header[text] = "text"
        if raw:
            header[raw[0]] = "raw text"
            table = replace(table, quoted=False)
    elif all(row.startswith(" ") for at in free[1:] for row in columns[at]):  # commas of prose
        header[free[0]] = "text"
        header = header[: free[0] + 1] if free[0] > audio else header
    header = [name or f"column {at}" for at, name in enumerate(header, 1)]
    return replace(table, header=header, width=len(header))


def _holds_numbers(cells: tuple[str, ...]) -> bool:
    return mean(bool(_NUMBER.fullmatch(cell)) for cell in cells) > 0.6


def _numeric(table: Table) -> list[str]:
    """Columns that hold numbers, unless that leaves none for the text."""
    columns = zip(table.header, zip(*table.sample(SAMPLE_ROWS), strict=False), strict=False)
    found = [name for name, cells in columns if _holds_numbers(cells)]
    return found if len(found) + 1 < len(table.header) else []
