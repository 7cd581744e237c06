"""JSON and parquet records: a text with its spans, or words with their tags."""

import bisect
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from trainloom.engine.data.examples import Skipped
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, pluralize
from trainloom.recipes.shared.encoders.rows import Row
from trainloom.recipes.shared.encoders.tables import cell_text, read_records
from trainloom.recipes.tag.config import TaggedConfig
from trainloom.recipes.tag.entities import OUTSIDE
from trainloom.text.words import joined, word_spans

SPAN_FIELDS = ("spans", "entities", "ents", "label", "labels")
TAG_FIELDS = ("tags", "ner_tags", "labels", "upos", "pos_tags", "ner", "pos")
FLAG = "--corpus.tag-column"
_OFFSET = re.compile(r"-?[0-9]{1,15}")


def read_tagged_records(
    path: Path, config: TaggedConfig, reporter: Reporter
) -> Iterator[Row | Skipped]:
    table = read_records(path, config.encoding)
    yield from table.skipped
    if not table.rows:
        return
    words = table.column(None, ("tokens", "words"), "")
    tags = table.column(config.tag_column, TAG_FIELDS, FLAG)
    if words and tags and "spans" not in (config.tag_column or table.columns):
        yield from (_with_tags(where, x.get(words), x.get(tags)) for where, x in table.rows)
        return
    if not (
        "text" in table.columns and (spans := table.column(config.tag_column, SPAN_FIELDS, FLAG))
    ):
        raise TrainloomError(
            f"{path} has the fields {table}. Give each record a text and its spans, or tokens and "
            f"their tags. {FLAG} names another field for those."
        )
    widened: list[str] = []
    for where, fields in table.rows:
        try:
            lists = [fields.get(x) for x in ([spans] if config.tag_column else SPAN_FIELDS)]
            listed = next((x for x in lists if x and isinstance(x, list)), fields.get(spans))
            yield _with_spans(where, fields.get("text"), listed or [], widened)
        except ValueError as error:
            yield Skipped(where, str(error))
    if widened:
        reporter.warn(
            f"Widened to whole words: {pluralize(len(widened), 'span')}, such as in {widened[0]}. "
            "A span's end is the offset after its last character."
        )


def _with_tags(where: str, words: object, tags: object) -> Row | Skipped:
    if not (isinstance(words, list) and isinstance(tags, list) and words):
        return Skipped(where, "it lacks a list of tokens, or of tags. Add it.")
    if len(words) != len(tags):
        why = f"it has {pluralize(len(words), 'token')} and {pluralize(len(tags), 'tag')}."
        return Skipped(where, f"{why} Give one tag for each.")
    if not all(map(cell_text, [*words, *tags])):
        return Skipped(where, "a token or a tag is empty. Fill it in, or delete both.")
    text, spans = joined(list(map(cell_text, words)))
    return Row(where, (text,), tuple(map(cell_text, tags)), spans)


def _with_spans(where: str, text: object, spans: object, widened: list[str]) -> Row:
    if not isinstance(text, str) or not (words := word_spans(text)):
        raise ValueError("it has no text. Add one, or delete the record.")
    starts, ends = zip(*words, strict=True)
    tags = [OUTSIDE] * len(words)
    for start, end, label in (
        _span(x, text) for x in (spans if isinstance(spans, list) else [spans])
    ):
        first, last = bisect.bisect_right(ends, start), bisect.bisect_left(starts, end)
        if set(tags[first:last]) != {OUTSIDE}:
            raise ValueError(f"its span from {start} to {end} overlaps another. Keep one of them.")
        if starts[first] < start or ends[last - 1] > end:
            widened.append(where)
        tags[first:last] = [f"B-{label}", *[f"I-{label}"] * (last - first - 1)]
    return Row(where, (text,), tuple(tags), words)


def _span(span: Any, text: str) -> tuple[int, int, str]:
    quoted = None
    if isinstance(span, Mapping):
        quoted = span.get("text")
        label = next(
            filter(None, map(span.get, ("label", "labels", "type", "entity", "tag"))), None
        )
        offsets = [span.get(key, span.get(f"{key}_offset")) for key in ("start", "end")]
        span = [*offsets, label[0] if isinstance(label, list) else label]
    match span:
        case [first, last, label] if (
            cell_text(label)
            and _OFFSET.fullmatch(cell_text(first))
            and _OFFSET.fullmatch(cell_text(last))
        ):
            start, end = int(cell_text(first)), int(cell_text(last))
            if not (0 <= start < end <= len(text) and text[start:end].strip()):
                raise ValueError(
                    f"its span from {start} to {end} covers none of its text. Correct it."
                )
            if isinstance(quoted, str) and quoted.strip() != text[start:end].strip():
                raise ValueError(
                    f"its span from {start} to {end} covers {text[start:end]!r:.40}, and says "
                    f"{quoted!r:.40}. Count offsets in characters, not bytes or UTF-16 units."
                )
            return start, end, cell_text(label)
    raise ValueError('a span lacks its start, end or label. Write it as [0, 5, "PER"].')
