"""Labelled texts: tables, or a folder of text files for each label."""

import ast
import contextlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from trainloom import limits
from trainloom.engine.config.schema import Purpose
from trainloom.engine.data.examples import Skipped
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, abridge
from trainloom.recipes.classify.config import LabelledConfig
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
MAX_LABEL_CHARACTERS = 200


def read_labelled(path: Path, config: LabelledConfig, purpose: Purpose, reporter: Reporter) -> Rows:
    root, names = files_in(path)
    texts = [
        name for name in names if _is_in_label_folder(name) and has_suffix(name, TEXT_SUFFIXES)
    ]
    if len(texts) <= sum(has_suffix(name, tables.SUFFIXES) for name in names):
        return read_files(
            path, tables.SUFFIXES, lambda x: _file(x, config, reporter), purpose, reporter
        )
    splits: dict[Purpose, list[PurePath]] = {}
    for name in texts:  # a label may be named "development", so only the folders above it count
        above = (part for part in name.parts[:-2] if not other_words(part))
        splits.setdefault(split_from_names(above) or "train", []).append(name)
    rows = read_splits(
        path, splits, lambda name: [_document(root / name, config)], purpose, reporter
    )
    reason = "it is not a .txt file in a label's folder. Move it there, or out of the data."
    unread = sorted(set(names) - set(texts))
    rows.skipped = [*rows.skipped, *(Skipped(str(root / name), reason) for name in unread)]
    return rows


def _is_in_label_folder(name: PurePath) -> bool:
    return len(name.parts) > 2 or (len(name.parts) == 2 and name.parts[0].lower() != "train")


def _document(path: Path, config: LabelledConfig) -> Row | Skipped:
    try:
        text = read_text(path, config.encoding, documents.ENCODING_FLAG, limits.MAX_DOCUMENT_BYTES)
    except TrainloomError as error:
        return Skipped(str(path), str(error).removeprefix(str(path)).lstrip(":0123456789 "))
    if not text.strip():
        return Skipped(str(path), "it is empty. Delete it.")
    return Row(str(path), (text.strip(),), (_label(path.parent.name),))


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
        labels = [
            [x for x in label_columns if cell_text(fields.get(x)) == "1"] for _, fields in rows
        ]
    else:
        cells = [fields.get(label_columns[0]) for _, fields in rows]
        if not table.has_header and cells.count(cells[0]) == 1 < len(cells) / len(set(cells)):
            reporter.note(f"Taking the first row of {table.path} for a header.")
            rows, cells = rows[1:], cells[1:]
        labels = _split_labels(cells, label_columns[0] in PLURAL_COLUMNS, config.label_separators)
    unused = [name for name in table.columns if name not in (text_column, *label_columns)]
    reporter.note(
        f"Reading {table.path}: the text from column {text_column}, and labels from "
        f"{abridge(label_columns)}." + f" Unused: {abridge(unused)}." * bool(unused)
    )
    may_be_empty = len(label_columns) > 1 or any(len(row_labels) > 1 for row_labels in labels)
    for (where, fields), row_labels in zip(rows, labels, strict=True):
        is_blank = fields.get(label_columns[0]) in (None, "")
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
    flags = [name for name in others if values(name).keys() <= {"0", "1"}]
    if text and not label and len(flags) > 1:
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


def _split_labels(
    cells: Sequence[object], is_plural: bool, separators: str | None
) -> list[list[str]]:
    texts = set(map(cell_text, cells))
    if separators is None:
        # "Arts, crafts" is one label, unless such parts stand alone in other rows.
        parts = [map(str.strip, text.split(",")) for text in texts if "," in text]
        are_lists = 2 * sum(any(part in texts for part in own) for own in parts) > len(parts)
        separators = "|;" + "," * (is_plural or are_lists)

    def split(cell: object) -> list[str]:
        if isinstance(cell, str) and re.fullmatch(r"\[[^\[\]]{0,9999}\]", cell.strip()):
            with contextlib.suppress(
                ValueError, SyntaxError, TypeError, RecursionError, MemoryError
            ):
                cell = ast.literal_eval(cell.strip())  # as pandas writes a list
        if not isinstance(cell, list):
            text = cell_text(cell)
            cell = re.split(f"[{re.escape(separators)}]", text) if separators else [text]
        return [_label(text) for text in map(cell_text, cell) if text]

    return list(map(split, cells))


def _label(text: str) -> str:
    text = re.sub(r"^(-?\d+)\.0$", r"\1", text)  # as pandas writes numbers in a column with gaps
    return " ".join(unicodedata.normalize("NFC", text).split())
