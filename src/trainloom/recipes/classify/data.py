"""Labelled texts: tables, or a folder of text files for each label."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from trainloom import limits
from trainloom.engine.config.schema import Purpose
from trainloom.engine.data.examples import Skipped
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, abridge
from trainloom.recipes.classify.config import LabelledConfig
from trainloom.recipes.classify.label_cells import clean_label, split_labels
from trainloom.recipes.shared.encoders import tables
from trainloom.recipes.shared.encoders.rows import (
    Read,
    Row,
    Rows,
    files_in,
    has_suffix,
    read_files,
    read_splits,
)
from trainloom.recipes.shared.encoders.tables import TEXT_COLUMNS, Table, cell_text
from trainloom.text import documents
from trainloom.text.decoding import read_text
from trainloom.text.splits import other_words, split_from_names
from trainloom.text.table import column_name

PLURAL_COLUMNS = ("labels", "categories", "classes", "topics", "tags")
LABEL_COLUMNS = (
    *("label_text", "label", "category", "class", "topic", "intent", "sentiment", "tag", "target"),
    *PLURAL_COLUMNS,
)
TEXT_SUFFIXES = ("", ".txt", ".text", ".md")
MAX_LABEL_CHARACTERS, MAX_HEADER_WORDS = 200, 2


def read_labelled(path: Path, config: LabelledConfig, purpose: Purpose, reporter: Reporter) -> Rows:
    root, names = files_in(path)
    places = _places([x for x in names if len(x.parts) > 1 and has_suffix(x, TEXT_SUFFIXES)])
    if len(places) <= sum(has_suffix(name, tables.SUFFIXES) for name in names):
        return read_files(
            path, tables.SUFFIXES, lambda x: _file(x, config, reporter), purpose, reporter
        )
    splits: dict[Purpose, list[PurePath]] = {}
    for name, (split, _) in places.items():
        splits.setdefault(split, []).append(name)
    rows = read_splits(
        path, splits, lambda x: [_document(root / x, places[x][1], config)], purpose, reporter
    )
    reason = "it is not a .txt file in a label's folder. Move it there, or out of the data."
    unread = sorted(names - places.keys())
    rows.skipped = [*rows.skipped, *(Skipped(str(root / name), reason) for name in unread)]
    return rows


def _places(names: Sequence[PurePath]) -> dict[PurePath, tuple[Purpose, str]]:
    """Each file's split, and its label: the top folder that is not a split's.

    A label may be named "development", so a level holds splits only if all its folders are such.
    """

    def holds_splits(level: int) -> bool:
        folders = {name.parts[level] for name in names if len(name.parts) > level + 1}
        return bool(folders) and all(split_from_names([x]) and not other_words(x) for x in folders)

    level = next(filter(holds_splits, (0, 1)), None)
    places = {}
    for name in names:
        folders = list(name.parts[:-1])
        split = [folders.pop(level)] if level is not None and level < len(folders) else []
        if folders:
            places[name] = split_from_names(split) or "train", clean_label(folders[0])
    return places


def _document(path: Path, label: str, config: LabelledConfig) -> Row | Skipped:
    try:
        text = read_text(path, config.encoding, documents.ENCODING_FLAG, limits.MAX_DOCUMENT_BYTES)
    except TrainloomError as error:
        return Skipped(str(path), str(error).removeprefix(str(path)).lstrip(":0123456789 "))
    if not text.strip():
        return Skipped(str(path), "it is empty. Delete it.")
    return Row(str(path), (text.strip(),), (label,))


def _file(path: Path, config: LabelledConfig, reporter: Reporter) -> Read:
    asked = [column_name(name) for name in (config.text_column, config.label_column) if name]
    known = {*TEXT_COLUMNS, *LABEL_COLUMNS, *(name for name in asked if not name.isdecimal())}
    for table in tables.read_tables(path, known, config.encoding):
        yield from table.skipped
        if table.rows:
            yield from _labelled(table, config, reporter)


def _labelled(table: Table, config: LabelledConfig, reporter: Reporter) -> Iterator[Row | Skipped]:
    text_column, label_columns = _columns(table, config)
    rows = table.rows
    if len(label_columns) > 1:
        labels = [[x for x in label_columns if _flag(fields.get(x)) == "1"] for _, fields in rows]
    else:
        cells = [fields.get(label_columns[0]) for _, fields in rows]
        is_name = len(cell_text(rows[0][1].get(text_column)).split()) <= MAX_HEADER_WORDS
        if (
            not table.has_header
            and is_name
            and cells.count(cells[0]) == 1 < len(cells) / len(set(cells))
        ):
            reporter.warn(f"Taking the first row of {table.path} for a header.")
            rows, cells = rows[1:], cells[1:]
        labels = split_labels(cells, label_columns[0] in PLURAL_COLUMNS, config.label_separators)
    unused = [name for name in table.columns if name not in (text_column, *label_columns)]
    reporter.note(
        f"Reading {table.path}: the text from column {text_column}, and labels from "
        f"{abridge(label_columns)}." + f" Unused: {abridge(unused)}." * bool(unused)
    )
    may_be_empty = len(label_columns) > 1 or any(len(row_labels) > 1 for row_labels in labels)
    for (where, fields), row_labels in zip(rows, labels, strict=True):
        is_blank = all(fields.get(column) in (None, "") for column in label_columns)
        if not (text := cell_text(fields.get(text_column))):
            yield Skipped(where, "it has no text. Add one, or delete the row.")
        elif not row_labels and (is_blank or not may_be_empty):
            advice = "Add one, or [] if none applies" if may_be_empty else "Add one"
            yield Skipped(where, f"it has no label. {advice}.")
        elif max(map(len, row_labels), default=0) > MAX_LABEL_CHARACTERS:
            yield Skipped(
                where, f"its label has over {MAX_LABEL_CHARACTERS} characters. Check its columns."
            )
        else:
            yield Row(where, (text,), tuple(sorted(set(row_labels))))


def _columns(table: Table, config: LabelledConfig) -> tuple[str, list[str]]:
    """That of the text, and that of the labels or one of zeros and ones for each label."""
    text = table.column(config.text_column, TEXT_COLUMNS, "--corpus.text-column")
    label = table.column(config.label_column, LABEL_COLUMNS, "--corpus.label-column")

    def values(column: str) -> Counter[str]:
        return Counter(str(fields.get(column, "")).strip() for _, fields in table.rows)

    others = [
        name for name in table.columns if name not in (text, label) and set(values(name)) != {""}
    ]
    flags = [
        x
        for x in table.columns
        if x in (*others, label) and set(map(_flag, values(x))) <= {"0", "1", "", "None"}
    ]
    is_one_of_them = label in flags and label not in ("label", "target") and not config.label_column
    if text and len(flags) > 1 and (not label or is_one_of_them):
        return text, flags
    if not (text or label) and len(others) == 2:  # labels repeat, and are the shorter
        others.sort(key=lambda name: (len(values(name)), sum(map(len, values(name)))))
        label = others.pop(0)
    if len(others) == 1:
        text, label = text or others[0], label or others[0]
    if not (text and label) or text == label:
        raise TrainloomError(
            f"{table.path} needs a column of texts and one of labels, and its columns are: "
            f"{table}. Name them text and label, or give --corpus.text-column and "
            "--corpus.label-column."
        )
    return text, [label]


def _flag(cell: object) -> str:
    text = clean_label(cell_text(cell))
    return {"true": "1", "false": "0"}.get(text.lower(), text)
