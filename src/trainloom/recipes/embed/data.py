"""Pairs of texts that belong together, each with any hard negatives."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from trainloom.engine.data.examples import Skipped
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, abridge
from trainloom.recipes.embed.config import PairsConfig
from trainloom.recipes.shared.encoders.rows import Row
from trainloom.recipes.shared.encoders.tables import Table, cell_text, read_tables
from trainloom.text.table import column_name

ANCHORS = (
    "anchor",
    "query",
    "question",
    "sentence1",
    "sentence_1",
    "text1",
    "source",
    "src",
    "title",
)
POSITIVES = (
    *("positive", "pos", "positives", "answer", "passage", "document", "context", "sentence2"),
    *("sentence_2", "text2", "target", "tgt", "translation", "text"),
)
_GRADE = re.compile(r"label|score|similar|relevan|duplicate|entail")
_NAME = re.compile(r"\s*[\w-]{0,20}\s*")
_NEGATIVE = re.compile(r"(hard_)?neg(ative)?s?_?\d*")
_ID = re.compile(r"(.*_)?(id|idx|index)")
FLAG = "--corpus.columns"


def read_pairs(path: Path, config: PairsConfig, reporter: Reporter) -> Iterator[Row | Skipped]:
    asked = [name for name in map(column_name, config.columns) if not name.isdecimal()]
    for table in read_tables(
        path, {*ANCHORS, *POSITIVES, "label", "score", *asked}, config.encoding
    ):
        yield from table.skipped
        if table.rows:
            yield from _pairs(table, config, reporter)


def _pairs(table: Table, config: PairsConfig, reporter: Reporter) -> Iterator[Row | Skipped]:
    anchor, positive, *negatives = columns = _columns(table, config)
    rows = table.rows
    if not table.has_header and _is_header(table):
        reporter.warn(f"Taking the first row of {table.path} for a header.")
        rows = rows[1:]
    unused = [name for name in table.columns if name not in columns]
    reporter.note(
        f"Reading {table.path}: anchors from column {anchor}, positives from {positive}"
        + f", hard negatives from {abridge(negatives)}" * bool(negatives)
        + f". Unused: {abridge(unused)}" * bool(unused)
        + "."
    )
    for where, fields in rows:
        text, matches = cell_text(fields.get(anchor)), _texts(fields.get(positive))
        if not (text and matches):
            yield Skipped(where, "one text of its pair is missing. Add it, or delete the row.")
            continue
        hard = [x for name in negatives for x in _texts(fields.get(name)) if x not in matches]
        yield from (Row(where, (text, match, *hard)) for match in matches)


def _texts(cell: object) -> list[str]:
    return list(filter(None, map(cell_text, cell if isinstance(cell, list) else [cell])))


def _columns(table: Table, config: PairsConfig) -> list[str]:
    if config.columns:
        if len(config.columns) < 2:
            raise TrainloomError(f"{FLAG} needs at least two, as in {FLAG} query,answer.")
        return [str(table.column(name, (), FLAG)) for name in config.columns]
    # Those of numbers are ids or grades.
    texts = [name for name in table.columns if not _ID.fullmatch(name) and _has_words(table, name)]
    if grade := next((name for name in table.columns if _is_grade(table, name, texts)), None):
        raise TrainloomError(
            f"Column {grade} of {table.path} seems to grade its pairs, and every row is taken for "
            f"a match. Keep only the rows that match, and name their columns with {FLAG}."
        )
    negatives = [name for name in texts if _NEGATIVE.fullmatch(name)]
    pair = [table.column(None, names, "") for names in (ANCHORS, POSITIVES)]
    if pair[0] in texts and pair[1] in texts:
        return [*map(str, pair), *negatives]
    if len(others := [name for name in texts if name not in negatives]) == 2:
        return [*others, *negatives]
    raise TrainloomError(
        f"{table.path} needs two columns of text, and its columns are: {table}. Name them anchor, "
        f"positive and, if there is one, negative. Or give them in that order, as {FLAG} 1,2,3."
    )


def _has_words(table: Table, column: str) -> bool:
    cells = (
        fields.get(column)
        for _, fields in table.rows[not table.has_header and len(table.rows) > 1 :]
    )
    return any(char.isalpha() for cell in cells for text in _texts(cell) for char in text)


def _is_grade(table: Table, column: str, text_columns: Sequence[str]) -> bool:
    values = {cell_text(fields.get(column)).lower() for _, fields in table.rows} - {""}
    if _ID.fullmatch(column) or not values:
        return False
    if not table.has_header:  # numbers, and not in the first column as ids are
        return column not in (*text_columns, "1")
    return bool(_GRADE.search(column)) or values in ({"0", "1"}, {"true", "false"})


def _is_header(table: Table) -> bool:
    """Such as "en, fa" above sentences."""
    is_name = [all(map(_NAME.fullmatch, row.values())) for _, row in table.rows]
    return is_name[0] and 2 * sum(is_name) <= len(is_name)
