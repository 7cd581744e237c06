"""Finding a corpus's files, detecting their layouts, and reading documents of paragraphs."""

import itertools
import json
import os
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Literal

from trainloom.engine.config.schema import Purpose, setting
from trainloom.errors import TrainloomError, abridge, pluralize
from trainloom.storage.outputs import is_run_or_model
from trainloom.text import html_pages, sentences, text_tables
from trainloom.text.decoding import inner_suffix, stream_parts
from trainloom.text.records import is_json_array, is_records, read_json_array, read_records
from trainloom.text.splits import (
    other_words,
    split_from_names,
    stem_and_suffix,
    without_shard_marks,
)
from trainloom.text.table import column_name
from trainloom.text.word_files import read_docx

LAYOUTS = {
    "lines": "a document a line",
    "blocks": "blank lines between documents",
    "files": "a document a file",
    "records": "a document a record",
    "wiki": "WikiExtractor's output",
    "table": "a document a row",
    "html": "a document a web page",
    "docx": "a document a Word file",
}
ENCODING_FLAG = "--corpus.encoding"
SUFFIXES = ("", ".txt", ".text", ".md", ".raw", ".tokens")
FORMATTED_SUFFIXES = (*text_tables.SUFFIXES, *html_pages.SUFFIXES, ".docx")
METADATA_STEMS = ("readme", "license", "licence", "copying", "dataset_info", "dataset_infos")
TEXT_COLUMNS = ("text", "content", "raw_content", "body", "article", "sentence")
SNIFFED_CHARS = 200_000  # characters


@dataclass(frozen=True)
class DocumentsConfig:
    layout: Literal["auto", "lines", "blocks", "files", "records", "wiki"] = setting(
        "auto", "What a document is: a line, a block between blank lines, a file or a record."
    )
    text_column: str | None = setting(None, "The field or column that holds the text, if not text.")
    encoding: str | None = setting(None, "The encoding, if not Unicode, such as cp1256.")
    formatted: bool = setting(
        True, "Also read CSV, TSV, HTML, Word files and JSON arrays.", legacy=False
    )
    hashed_names: bool = setting(
        True, "Ignore shard numbers and hashes when a file's name gives its split.", legacy=False
    )
    drop_duplicates: bool = setting(False, "Train on only the first copy of a repeated document.")


@dataclass(frozen=True)
class BadDocument:
    why: str


@dataclass(frozen=True)
class UnusedColumns:
    names: list[str]


# (line, record or paragraph number, text). None ends a document.
Event = tuple[int, str | BadDocument | UnusedColumns | None]


def is_text(name: PurePath, formatted: bool) -> bool:
    path = Path(name)
    suffix = inner_suffix(path)
    return is_records(path) or suffix in SUFFIXES or (formatted and suffix in FORMATTED_SUFFIXES)


def list_files(folder: Path, on_left_out: Callable[[Path], object] | None = None) -> list[Path]:
    """The files under `folder`, following links, in the same order on any system.

    Subfolders that are runs or models are left out, and passed to `on_left_out`.
    """
    paths, seen = [], set()

    def refuse(error: OSError) -> None:
        raise TrainloomError(f"{error.filename}: {error.strerror}. Make it readable.")

    for parent, subfolders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (path := Path(parent)) != folder and is_run_or_model(path):
            subfolders.clear()
            if on_left_out:
                on_left_out(path)
            continue
        visited = (real := os.path.realpath(parent)) in seen
        seen.add(real)
        subfolders[:] = (
            [] if visited else sorted(n for n in subfolders if not n.startswith((".", "__MACOSX")))
        )
        paths += [Path(parent, name) for name in sorted(names) if not (visited or name[0] == ".")]
    return paths


def is_metadata(name: PurePath) -> bool:
    """Whether a file at the top of a corpus describes it."""
    stem = name.name.split(".")[0]
    return len(name.parts) == 1 and (stem.lower() in METADATA_STEMS or stem == "SOURCE")


def by_split(names: Sequence[PurePath], hashed_names: bool = True) -> dict[Purpose, list[PurePath]]:
    """Groups files by split.

    A name counts if it is just a split's name, or differs from a training file's only in the split.
    So wiki.test.raw is held out beside wiki.train.raw, while "blood test.txt" is just an article.
    """
    components = {name: (*name.parts[:-1], name.name.removesuffix(name.suffix)) for name in names}
    if hashed_names:
        components = {
            name: (*map(without_shard_marks, name.parts[:-1]), stem_and_suffix(name.name)[0])
            for name in names
        }
    parts = {part for name_parts in components.values() for part in name_parts}
    patterns = {(), *(other_words(part) for part in parts if split_from_names([part]) == "train")}
    splits: dict[Purpose, list[PurePath]] = {}
    for name, name_parts in components.items():
        split = split_from_names(part for part in name_parts if other_words(part) in patterns)
        splits.setdefault(split or "train", []).append(name)
    return splits


def read_file(path: Path, config: DocumentsConfig) -> tuple[str, Iterator[Event]]:
    """A file's layout and content."""
    suffix = inner_suffix(path) if config.formatted else None
    if suffix in text_tables.SUFFIXES and config.layout in ("auto", "records"):
        return "table", _table(path, config)
    if suffix in html_pages.SUFFIXES:
        return "html", _paragraphs(
            html_pages.read_html(path, config.encoding, ENCODING_FLAG), config
        )
    if suffix == ".docx":
        if (paragraphs := read_docx(path)) is None:
            why = "it is damaged, locked or not a Word file. Save it again as .docx."
            return "", iter([(0, BadDocument(why))])
        return "docx", _paragraphs(paragraphs, config)
    if is_records(path) or config.layout == "records":
        return "records", _records(path, config)
    lines = stream_parts(path, config.encoding, ENCODING_FLAG, sentences.parts)
    head, size = [], 0
    while size < SNIFFED_CHARS and (line := next(lines, None)):
        head.append(line)
        size += len(line[1]) + 1
    stripped = [text.strip() for _, text in head]
    if sum(text.count("\0") for text in stripped) > 10 + 0.01 * size:
        return "", iter([(1, BadDocument("it is not text. Move it out of the folder."))])
    wrap_length = sentences.wrap_threshold(stripped)
    lines = itertools.chain(head, lines)
    layout = _detect_layout(stripped) if config.layout == "auto" else config.layout
    if layout == "records":
        return layout, _records(path, config)
    return layout, _wiki(lines) if layout == "wiki" else _plain(lines, layout, wrap_length)


def _detect_layout(lines: list[str]) -> str:
    nonblank = [line for line in lines if line] or [""]
    if nonblank[0].startswith("<doc "):
        return "wiki"
    if nonblank[0].startswith("{") and _is_json(nonblank[0]):
        return "records"
    gaps = sum(bool(b) and not a for a, b in itertools.pairwise(lines)) - (lines[:1] == [""])
    if not gaps or statistics.median(map(len, nonblank)) >= 1000:
        return "lines"
    # A few blank lines are strays, unless the lines are single sentences.
    one_sentence_lines = (
        statistics.median(len(sentences.split(line)) for line in nonblank[:100]) == 1
    )
    return "blocks" if 50 * gaps >= len(nonblank) or (one_sentence_lines and gaps > 2) else "lines"


def _is_json(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _plain(lines: Iterator[tuple[int, str]], layout: str, wrap_length: float) -> Iterator[Event]:
    """Paragraphs of plain text. Hard-wrapped lines are joined again."""
    paragraph, first_line, last_line = "", 0, 0
    for number, raw in lines:
        line = raw.strip()
        if paragraph and not (line and len(paragraph) < sentences.MAX_PART_CHARS):
            yield first_line, paragraph
            paragraph = ""
        if (layout == "lines" and number != last_line) or (layout == "blocks" and not line):
            yield number, None
        if paragraph:
            paragraph = f"{paragraph} {line}"
        else:
            paragraph, first_line = line, number
        last_line = number
        if paragraph and (layout == "lines" or len(line) < wrap_length):
            yield first_line, paragraph
            paragraph = ""
    if paragraph:
        yield first_line, paragraph


def _wiki(lines: Iterator[tuple[int, str]]) -> Iterator[Event]:
    """WikiExtractor's output, without title lines. Titles are unescaped, so it is not XML."""
    header = ""
    for number, line in lines:
        if line.startswith(("<doc ", "</doc>")):
            yield number, None
        elif f'title="{line.strip()}">' not in header:
            yield number, html_pages.unescape(line)
        header = line if line.startswith("<doc ") else ""


def _paragraphs(paragraphs: list[str], config: DocumentsConfig) -> Iterator[Event]:
    if not paragraphs:
        yield 0, BadDocument("it shows no text. Move it out of the folder.")
    for number, paragraph in enumerate(paragraphs, 1):
        if config.layout in ("lines", "blocks"):
            yield number, None
        yield number, paragraph


def _text_columns(config: DocumentsConfig) -> Sequence[str]:
    return [column_name(config.text_column)] if config.text_column else TEXT_COLUMNS


def _table(path: Path, config: DocumentsConfig) -> Iterator[Event]:
    columns = _text_columns(config)
    header, text_index, rows = text_tables.read_table(path, columns, config.encoding, ENCODING_FLAG)
    if not any(header):
        yield 0, BadDocument("it is empty. Export it again.")
        return
    if text_index is None:
        names = abridge((repr(name[:30])[1:-1] for name in header), 8)
        why = (
            f"it has no column named {columns[0]}. Name one with --corpus.text-column: {names}. "
            "If there is no header, give the column's number."
        )
        yield 1, BadDocument(why)
        return
    yield 1, UnusedColumns([name for name in header if name and name != header[text_index]])
    width = max(number for number, name in enumerate(header, 1) if name)
    for number, cells in rows:
        yield number, None
        if len(cells) < width or any(map(str.strip, cells[width:])):
            why = (
                f"it has {pluralize(len(cells), 'field')}, and the header has {width}. "
                "Quote a text that holds the delimiter or a line break."
            )
            yield number, BadDocument(why)
        else:
            yield from _field(number, cells[text_index])


def _field(number: int, text: str) -> Iterator[Event]:
    lines = [line.strip() for line in text.splitlines()]
    return _plain(((number, line) for line in lines), "files", sentences.wrap_threshold(lines))


def _records(path: Path, config: DocumentsConfig) -> Iterator[Event]:
    columns = _text_columns(config)
    is_array = config.formatted and is_json_array(path)
    records = (
        read_json_array(path, config.encoding)
        if is_array
        else read_records(path, config.encoding, lenient=True)
    )
    for number, fields in records:
        yield number, None
        text = next((fields[k] or "" for k in columns if k in fields), None) if fields else None
        if fields is None and number == 1 and inner_suffix(path) == ".json":
            why = "it is one JSON document. If it has text, write an object a line."
            yield number, BadDocument(why)
            return
        if fields is None:
            yield number, BadDocument("not a JSON object. Write one a line, and check its quotes.")
        elif not isinstance(text, str):
            advice = f"Name the text's field with --corpus.text-column: {abridge(fields, 8)}."
            yield number, BadDocument(f"it has no string named {columns[0]}. {advice}")
        else:
            extracted = {"revid", "url", "title"} <= fields.keys()  # by WikiExtractor
            yield from _field(number, html_pages.unescape(text) if extracted else text)
