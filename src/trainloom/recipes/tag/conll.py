"""CoNLL and CoNLL-U: a word a line, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError, pluralize
from trainloom.recipes.shared.encoders.rows import Row
from trainloom.recipes.tag.config import TaggedConfig
from trainloom.text.decoding import stream_lines
from trainloom.text.documents import ENCODING_FLAG
from trainloom.text.words import joined

CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_ID = re.compile(r"[0-9]+([-.][0-9]+)?")  # of a word, a multiword token or an empty node
_METADATA = re.compile(r"#\s*[\w.\- ]+=|# (newdoc|newpar|id )")
_HEADER = re.compile(r"(?i)(word|token|form)s?\s.*(tag|label|ner|pos)s?")
Line = tuple[int, list[str]]


def read_conll(path: Path, config: TaggedConfig) -> Iterator[Row | Skipped]:
    lines = [line.strip() for line in stream_lines(path, config.encoding, ENCODING_FLAG)]
    content = [line for line in lines if line and line[0] != "#"]
    if not content:
        return
    separator = "\t" if 2 * sum("\t" in line for line in content) > len(content) else None
    width = Counter(len(line.split(separator)) for line in content).most_common(1)[0][0]
    if width < 2:
        raise TrainloomError(
            f"{path} is not CoNLL. Write a word and its tag on each line, with a tab between them, "
            "and a blank line after each sentence."
        )
    numbered = sum(bool(_ID.fullmatch(line.split(separator)[0])) for line in content)
    has_ids = width > 2 and numbered > 0.9 * len(content)
    column = _tag_column(path, config.tag_column, width, has_ids and width == len(CONLLU_COLUMNS))
    for sentence in _sentences(lines, separator, width, has_ids):
        yield _row(path, sentence, width, has_ids, column)


def _tag_column(path: Path, asked: str | None, width: int, is_conllu: bool) -> int:
    names = [str(number) for number in range(1, width + 1)]
    if not asked:
        return CONLLU_COLUMNS.index("upos") if is_conllu else width - 1
    for choices in (names, CONLLU_COLUMNS if is_conllu else ()):
        if asked.lower() in choices:
            return choices.index(asked.lower())
    raise TrainloomError(
        f"{path} has no column {asked}. Give --corpus.tag-column a number up to {width}"
        + (", or upos, xpos, feats or deprel." if is_conllu else ".")
    )


def _sentences(
    lines: Sequence[str], separator: str | None, width: int, has_ids: bool
) -> Iterator[list[Line]]:
    sentence: list[Line] = []
    for number, line in enumerate(lines, 1):
        cells = [cell.strip() for cell in line.split(separator)]
        # "#" is a word too, where the line has the columns of one.
        if line[:1] == "#" and (
            has_ids or _METADATA.match(line) or (len(cells) != width and not sentence)
        ):
            continue
        if number == 1 and _HEADER.fullmatch(line):
            continue
        ends = not line or cells[0] == "-DOCSTART-"
        if sentence and (
            ends
            or (
                has_ids
                and cells[0] == "1"
                and sentence[-1][1][0].isdecimal()
                and sentence[-1][1][0] != "0"
            )
        ):
            yield sentence
            sentence = []
        if not ends:
            sentence.append((number, cells))
    if sentence:
        yield sentence


def _row(path: Path, sentence: list[Line], width: int, has_ids: bool, column: int) -> Row | Skipped:
    """A multiword token gives way to its words, and empty nodes are left out."""
    words, tags = [], []
    for number, cells in sentence:
        if has_ids and _ID.fullmatch(cells[0]) and not cells[0].isdecimal():
            continue
        if len(cells) != width or not cells[has_ids]:
            count = pluralize(len(list(filter(None, cells))), "column")
            why = f"it has {count}, and other lines have {width}"
            return Skipped(f"{path}:{number}", f"{why}. Correct it, and its sentence is used.")
        if not cells[column] or (
            cells[column] == "_" and CONLLU_COLUMNS[column:][:1] != ("feats",)
        ):
            why = "its word has no tag. Add one, or give another --corpus.tag-column."
            return Skipped(f"{path}:{number}", why)
        words.append(cells[has_ids])
        tags.append(cells[column])
    if not words:
        return Skipped(f"{path}:{sentence[0][0]}", "its sentence has no words. Delete it.")
    text, spans = joined(words)
    return Row(f"{path}:{sentence[0][0]}", (text,), tuple(tags), spans)
