"""CoNLL and CoNLL-U: a word a line, and a blank line after each sentence."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from trainloom.engine.data.examples import Skipped
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, pluralize
from trainloom.recipes.shared.encoders.rows import Row
from trainloom.recipes.tag.config import TaggedConfig
from trainloom.recipes.tag.entities import marks_entities
from trainloom.text.decoding import stream_lines
from trainloom.text.documents import ENCODING_FLAG
from trainloom.text.words import joined

CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_ID = re.compile(r"[0-9]+([-.][0-9]+)?")  # of a word, a multiword token or an empty node
_METADATA = re.compile(r"#\s*[\w.\- ]+=|# (newdoc|newpar|id )")
_COLUMN_NAME = re.compile(r"(?i)(sentence|sent|word|token|form|tag|label|ner|pos|id|[ _#-])+s?")
Line = tuple[int, list[str]]


class _Columns(NamedTuple):
    width: int
    first: Literal["word numbers", "sentence numbers", "other"]
    word: int
    tag: int


def read_conll(path: Path, config: TaggedConfig, reporter: Reporter) -> Iterator[Row | Skipped]:
    texts = [line.strip() for line in stream_lines(path, config.encoding, ENCODING_FLAG)]
    if not (content := [text for text in texts if text and text[0] != "#"]):
        return
    separator = "\t" if 2 * sum("\t" in text for text in content) > len(content) else None
    lines = [
        (n, [x.strip() for x in text.split(separator)] if text else [])
        for n, text in enumerate(texts, 1)
    ]
    is_header = all(len(x) < 20 and _COLUMN_NAME.fullmatch(x) for x in lines[0][1])
    if is_header and len(content) > 1:
        del lines[0]
    columns = _columns(path, [x for _, x in lines if x and x[0][:1] != "#"], config.tag_column)
    reporter.note(
        f"Reading {path}: words from column {columns.word + 1}, and tags from {columns.tag + 1}."
    )
    for sentence in _sentences(lines, columns):
        yield _row(path, sentence, columns)


def _columns(path: Path, rows: Sequence[list[str]], asked: str | None) -> _Columns:
    if (count := Counter(map(len, rows)).most_common(1)[0][0]) < 2:
        raise TrainloomError(
            f"{path} is not CoNLL. Write a word and its tag on each line, with a tab between them, "
            "and a blank line after each sentence."
        )
    values = (
        list(zip(*(x for x in rows if len(x) == count and x[0] != "-DOCSTART-"), strict=True))
        or [("",)] * count
    )
    has_ids = count > 2 and sum(bool(_ID.fullmatch(x)) for x in values[0]) > 0.9 * len(values[0])
    is_conllu = has_ids and count == len(CONLLU_COLUMNS)
    repeats = sum(a == b for a, b in itertools.pairwise(values[0]))
    if asked:
        tag = _asked_column(path, asked, count, is_conllu)
    elif is_conllu:
        tag = CONLLU_COLUMNS.index("upos")
    else:
        of_entities = (
            n
            for n, own in enumerate(values)
            if marks_entities(set(own)) and any("-" in x for x in own)
        )
        tag = max(of_entities, default=count - 1)
    word = next(column for column in range(has_ids, count) if column != tag)
    if has_ids and not is_conllu and 2 * repeats >= len(values[0]):
        return _Columns(count, "sentence numbers", word, tag)
    return _Columns(count, "word numbers" if has_ids else "other", word, tag)


def _asked_column(path: Path, asked: str, count: int, is_conllu: bool) -> int:
    numbers = [str(number) for number in range(1, count + 1)]
    for choices in (numbers, CONLLU_COLUMNS if is_conllu else ()):
        if asked.lower() in choices:
            return choices.index(asked.lower())
    raise TrainloomError(
        f"{path} has no column {asked}. Give --corpus.tag-column a number up to {count}"
        + (", or upos, xpos, feats or deprel." if is_conllu else ".")
    )


def _sentences(lines: Sequence[Line], columns: _Columns) -> Iterator[list[Line]]:
    sentence: list[Line] = []
    for number, cells in lines:
        if cells and _is_comment(cells, columns, bool(sentence)):
            continue
        is_break = not cells or cells[0] == "-DOCSTART-"
        if sentence and (is_break or _begins_sentence(sentence[-1][1][0], cells[0], columns)):
            yield sentence
            sentence = []
        if not is_break:
            sentence.append((number, cells))
    if sentence:
        yield sentence


def _is_comment(cells: list[str], columns: _Columns, within_sentence: bool) -> bool:
    """A "#" is a word too, where the line has the columns of one."""
    if not cells[0].startswith("#"):
        return False
    is_misfit = len(cells) != columns.width and not within_sentence
    return columns.first != "other" or is_misfit or bool(_METADATA.match(" ".join(cells)))


def _begins_sentence(previous_id: str, id_: str, columns: _Columns) -> bool:
    """Even without a blank line before it."""
    if columns.first == "sentence numbers":
        return id_ != previous_id
    is_first = id_ == "1" or id_.startswith("1-")
    return (
        columns.first == "word numbers"
        and is_first
        and previous_id.isdecimal()
        and previous_id != "0"
    )


def _row(path: Path, sentence: list[Line], columns: _Columns) -> Row | Skipped:
    """A multiword token gives way to its words, and empty nodes are left out."""
    words, tags = [], []
    for number, cells in sentence:
        if columns.first == "word numbers" and _ID.fullmatch(cells[0]) and not cells[0].isdecimal():
            continue
        if len(cells) != columns.width or not cells[columns.word]:
            count = pluralize(len(list(filter(None, cells))), "column")
            why = f"it has {count}, and other lines have {columns.width}"
            return Skipped(f"{path}:{number}", f"{why}. Correct it, and its sentence is used.")
        may_be_blank = columns.tag == CONLLU_COLUMNS.index("feats")
        if not (tag := cells[columns.tag]) or (tag == "_" and not may_be_blank):
            why = "its word has no tag. Add one, or give another --corpus.tag-column."
            return Skipped(f"{path}:{number}", why)
        words.append(cells[columns.word])
        tags.append(tag)
    if not words:
        return Skipped(f"{path}:{sentence[0][0]}", "its sentence has no words. Delete it.")
    text, spans = joined(words)
    return Row(f"{path}:{sentence[0][0]}", (text,), tuple(tags), spans)
