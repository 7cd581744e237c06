"""Tables with a row for each clip: audio folders, LJSpeech, Piper, and anyone's CSV or workbook."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trainloom.audio.config import NO_TEXT, CorpusConfig
from trainloom.audio.corpus import spreadsheets
from trainloom.audio.corpus.clip import BadRow, Clip, MixedRows, Note, Rows, read_long_listing
from trainloom.audio.corpus.fields import (
    AUDIO_COLUMNS,
    TEXT_COLUMNS,
    text_field,
    to_clip,
    unused_note,
)
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.audio.corpus.headers import (
    NUMBER,
    NUMBERS,
    RAW_TEXT,
    Listing,
    find_listing,
    holds_numbers,
    holds_paths,
    sampled_columns,
)
from trainloom.audio.corpus.open_spans import skip_open_spans
from trainloom.audio.corpus.times import MAX_PLAUSIBLE_SECONDS, UNIT_ADVICE, time_columns
from trainloom.audio.decode import AUDIO_EXTENSION
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError, abridge, pluralize
from trainloom.storage.records import Records
from trainloom.text.splits import split_from_names
from trainloom.text.table import Table

_PROSE_DELIMITERS = ",;"
NumberedRows = Sequence[tuple[int, list[str]]]


def read_table(path: Path, config: CorpusConfig) -> Rows:
    find = AudioFinder(path)
    if path.suffix.lower() in spreadsheets.SUFFIXES:
        yield from _read_workbook(path, find, config)
    elif listing := find_listing(read_long_listing(path, config), find):
        yield from _read_listing(listing, str(path), find, config)
    else:
        raise _no_listing(path)


def _no_listing(path: Path) -> TrainloomError:
    return TrainloomError(
        f"{path} has no column of audio files beside one of text. "
        "Make its first line: file_name,text"
    )


def _read_workbook(path: Path, find: AudioFinder, config: CorpusConfig) -> Rows:
    """Each sheet that lists clips. A sheet that is named like a split is that split."""
    sheets = spreadsheets.read_sheets(path)
    listings = {name: listing for name, lines in sheets if (listing := find_listing(lines, find))}
    if not listings:
        raise _no_listing(path)
    # A sheet of remarks on some files must not pass for their transcripts.
    headers = {
        name: listing.table.header for name, listing in listings.items() if listing.has_header
    }
    with_text = [name for name, header in headers.items() if set(header) & set(TEXT_COLUMNS)]
    chosen = with_text or list(headers or listings)
    if len(sheets) > 1:
        others = abridge((name for name, _ in sheets if name not in chosen), 30)
        left_out = f" Hidden, or not a list of clips: {others}." if others else ""
        yield Note(f"{path}: reading the sheets {abridge(chosen, 30)}.{left_out}")
    for name in chosen:
        where = f"{path}[{name}]" if len(sheets) > 1 else str(path)
        split = split_from_names([name]) if len(chosen) > 1 else None
        for row in _read_listing(listings[name], where, find, config):
            yield replace(row, split=row.split or split) if split and isinstance(row, Clip) else row


def _read_listing(listing: Listing, where: str, find: AudioFinder, config: CorpusConfig) -> Rows:
    table, audio, has_header = listing
    try:
        text = _text_column(listing, config)
    except BadRow as error:
        raise TrainloomError(f"{where}:{max(table.header_line, 1)}: {error}") from None
    starts_a_row = AUDIO_EXTENSION.pattern
    if not has_header or audio not in AUDIO_COLUMNS:  # then a row may start with a bare id
        starts_a_row += rf"|^\S*\d{re.escape(table.delimiter)}|^[^\s|]+\|[^|]*\|"
    rows = Records(table.rows(re.compile(starts_a_row).search))
    names = _column_names(table, rows)
    if not has_header and not config.text_column and (summary := _inferred_columns(names, text)):
        yield Note(f"{where} has no header, so {summary}. --corpus.text-column chooses another.")
    labels = [f"column {i}" if name == NUMBERS else name for i, name in enumerate(names, 1)]
    labels = [label for label in labels if label != RAW_TEXT]
    if note := unused_note(where, labels, text, config, audio):
        yield note
    results = MixedRows(_clips(listing, names, text, rows, where, find, config))
    _check_time_unit(results)
    records = ((f"{where}:{n}", dict(zip(names, cells, strict=False))) for n, cells in rows)
    yield from skip_open_spans(results, records)
    yield from _open_span_note(names, rows, where)


def _text_column(listing: Listing, config: CorpusConfig) -> str:
    header, columns = listing.table.header, sampled_columns(listing.table)
    numeric = [name for name, cells in columns.items() if holds_numbers(cells)]
    not_text = [listing.audio, *(numeric if len(numeric) + 1 < len(header) else [])]
    try:
        text = text_field(header, config, not_text)
    except BadRow:
        paths = [name for name, cells in columns.items() if holds_paths(cells)]
        has_prose = any(
            " " in "".join(map(str.strip, columns[n]))
            for n in columns.keys() - {*paths, listing.audio, "speaker"}
        )
        if len(paths) != 1 or has_prose or config.text_column:
            raise
        text = paths[0]
    times = [column.name for column in time_columns(header)]
    if duplicated := [name for name in (listing.audio, text, *times) if header.count(name) > 1]:
        raise BadRow(f"two columns are called {duplicated[0]}. Rename one.")
    return text


def _column_names(table: Table, rows: NumberedRows) -> list[str]:
    """The header, with a number for each filled column whose name is missing or comes again."""
    header = table.header
    if table.delimiter not in _PROSE_DELIMITERS:  # else such cells may be pieces of the text
        header = header + [""] * (table.width - len(header))
    if all(header) and len(set(header)) == len(header):
        return header
    filled = {i for _, cells in rows for i, cell in enumerate(cells) if cell.strip()}
    last_use = {name: i for i, name in enumerate(header)}
    return [
        name if (name and last_use[name] == i) or i not in filled else f"column {i + 1}"
        for i, name in enumerate(header)
    ]


def _inferred_columns(names: list[str], text: str) -> str:
    """Empty for the layouts that leave no doubt, such as id|text and LJSpeech's."""
    if set(names) <= {"audio", "text", RAW_TEXT, NUMBERS}:
        return ""
    roles = {"speaker": "speaker", "start": "start", "end": "end", text: "text"}
    return " and ".join(
        f"its {roles[name]} is taken from column {i}"
        for i, name in enumerate(names, 1)
        if name in roles
    )


def _clips(
    listing: Listing,
    names: list[str],
    text: str,
    rows: NumberedRows,
    where: str,
    find: AudioFinder,
    config: CorpusConfig,
) -> Rows:
    table, last = listing.table, len(names) - 1
    in_prose = table.delimiter in _PROSE_DELIMITERS
    # With no text needed, the last column still takes the pieces that it was split into.
    ends_in_text = names[last] == text or (text == NO_TEXT and names[last] in TEXT_COLUMNS)
    shifted = _shifted_rows(rows, names.index(text)) if in_prose and text in names[:last] else {}
    joined = []
    for number, cells in rows:
        row, has_extra = f"{where}:{number}", bool("".join(cells[last + 1 :]).strip())
        if in_prose and ends_in_text:
            if has_extra and _has_decimal_commas(names, cells):
                yield Skipped(
                    row, "its times seem to have decimal commas. Quote them, or use dots."
                )
                continue
            joined += [str(number)] * has_extra
            cells[last:] = [table.delimiter.join(cells[last:]).rstrip(table.delimiter + " ")]
        elif has_extra or (len(cells) > table.width and not ends_in_text):
            advice = "Quote the text" if in_prose else "Remove the extra ones, or add their names"
            yield Skipped(row, f"{len(cells)} cells for {len(names)} columns. {advice}.")
            continue
        fields = dict(zip(names, cells, strict=False))
        if RAW_TEXT in fields and not fields.get(text):
            fields[text] = fields[RAW_TEXT]
        if number in shifted:
            cause = f"{shifted[number]!r} looks like the rest of the text, in the next column"
            yield Skipped(row, f"{cause}. Quote the text, or remove the space before that cell.")
        elif NUMBERS in fields and not NUMBER.fullmatch(fields[NUMBERS]):
            yield Skipped(row, f"{fields[NUMBERS]!r} is not a number. Correct the row.")
        else:
            yield to_clip(fields, listing.audio, text, row, find, config)
    if joined and listing.has_header and text != NO_TEXT:
        yield Note(
            f"{where} has {pluralize(len(joined), 'row')} with more cells than the header, at line "
            f"{abridge(joined)}. The extra cells are read as part of the text."
        )


def _shifted_rows(rows: NumberedRows, text: int) -> dict[int, str]:
    """Rows such as `a.wav,well, two`, where the text has run into a column that the row omits."""
    spaced = Counter(cells[text + 1].startswith(" ") for _, cells in rows if len(cells) > text + 1)
    if not 0 < spaced[True] <= max(spaced.total() / 2, 1):  # more is how the listing is written
        return {}
    known = {cells[text + 1] for _, cells in rows if len(cells) > text + 1}
    return {
        number: cell
        for number, cells in rows
        if len(cells) > text + 1 and cells[text + 1].startswith(" ")
        if not cells[text].startswith(" ")
        if (cell := cells[text + 1].strip()) and cell not in known and not NUMBER.fullmatch(cell)
    }


def _has_decimal_commas(names: list[str], cells: list[str]) -> bool:
    """As in `a.wav,0,5,1,25,text`: the times are whole, and the text starts with a bare number."""
    positions = [
        names.index(column.name) for column in time_columns(names) if column.role != "duration"
    ]
    return bool(positions) and all(
        re.fullmatch(r"[\d:]+", cells[i]) for i in (*positions, len(names) - 1)
    )


def _open_span_note(names: list[str], rows: NumberedRows, where: str) -> Rows:
    """Names the rows that fill in only one of start and end, which may be an oversight."""
    positions = {column.role: names.index(column.name) for column in reversed(time_columns(names))}
    if {"start", "end"} <= positions.keys():
        edges = positions["start"], positions["end"]
        lines = [
            str(number)
            for number, cells in rows
            if sum(i < len(cells) and bool(cells[i].strip()) for i in edges) == 1
        ]
        if lines:
            yield Note(
                f"{where} has no start or no end at line {abridge(lines)}. "
                "The recording's own start or end is used."
            )


def _check_time_unit(results: Sequence[Clip | Skipped | Note]) -> None:
    """Refuses a listing in another unit whole, since its early rows can pass for seconds."""
    misfits = (r for r in results if isinstance(r, Skipped) and r.why.endswith(UNIT_ADVICE))
    lengths = (row.seconds for row in results if isinstance(row, Clip) and row.seconds)
    if (misfit := next(misfits, None)) and all(n > MAX_PLAUSIBLE_SECONDS for n in lengths):
        raise TrainloomError(f"{misfit.where}: {misfit.why}")
