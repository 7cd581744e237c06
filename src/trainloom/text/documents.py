"""Finding a corpus's files, telling their layouts, and reading them as documents of paragraphs."""

import html
import itertools
import json
import os
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Literal

from trainloom.engine.config.schema import Purpose, setting
from trainloom.errors import TrainloomError, abridge
from trainloom.text import sentences
from trainloom.text.decoding import inner_suffix, stream_parts
from trainloom.text.records import is_records, read_records
from trainloom.text.splits import other_words, split_named
from trainloom.text.table import column_name

LAYOUTS = {
    "lines": "a document a line",
    "blocks": "blank lines between documents",
    "files": "a document a file",
    "records": "a document a record",
    "wiki": "WikiExtractor's output",
}
ENCODING_FLAG = "--corpus.encoding"
SUFFIXES = ("", ".txt", ".text", ".md", ".raw", ".tokens")
ABOUT = ("readme", "license", "licence", "copying", "dataset_info", "dataset_infos")
TEXT_COLUMNS = ("text", "content", "raw_content", "body", "article", "sentence")
SNIFFED = 200_000  # characters


@dataclass(frozen=True)
class DocumentsConfig:
    layout: Literal["auto", "lines", "blocks", "files", "records", "wiki"] = setting(
        "auto", "What a document is: a line, a block between blank lines, a file or a record."
    )
    text_column: str | None = setting(None, "The field that holds a record's text, if not text.")
    encoding: str | None = setting(None, "Of text that is not Unicode, such as cp1256.")


@dataclass(frozen=True)
class BadDocument:
    why: str


# A line's or record's number, and text. None ends a document.
Event = tuple[int, str | BadDocument | None]


def is_text(name: PurePath) -> bool:
    path = Path(name)
    return is_records(path) or inner_suffix(path) in SUFFIXES


def list_files(folder: Path) -> list[Path]:
    """Its files, nested and linked ones too, in an order that holds on any system."""
    found, seen = [], set()

    def refuse(error: OSError) -> None:
        raise TrainloomError(f"{error.filename}: {error.strerror}. Make it readable.")

    for parent, inner, names in os.walk(folder, onerror=refuse, followlinks=True):
        again = (real := os.path.realpath(parent)) in seen
        seen.add(real)
        inner[:] = [] if again else sorted(n for n in inner if not n.startswith((".", "__MACOSX")))
        found += [Path(parent, name) for name in sorted(names) if not (again or name[0] == ".")]
    return found


def is_metadata(name: PurePath) -> bool:
    """Whether a file at the top of a corpus describes it."""
    stem = name.name.split(".")[0]
    return len(name.parts) == 1 and (stem.lower() in ABOUT or stem == "SOURCE")


def by_split(names: Sequence[PurePath]) -> dict[Purpose, list[PurePath]]:
    """A name counts if it is only a split's, or differs only so from a train one's.

    So wiki.test.raw is held out beside wiki.train.raw, while "blood test.txt" is just an article.
    """
    each = {name: (*name.parts[:-1], name.name.removesuffix(name.suffix)) for name in names}
    parts = {part for own in each.values() for part in own}
    patterns = {(), *(other_words(part) for part in parts if split_named([part]) == "train")}
    found: dict[Purpose, list[PurePath]] = {}
    for name, own in each.items():
        split = split_named(part for part in own if other_words(part) in patterns)
        found.setdefault(split or "train", []).append(name)
    return found


def read_file(path: Path, config: DocumentsConfig) -> tuple[str, Iterator[Event]]:
    """A file's layout and content."""
    if is_records(path) or config.layout == "records":
        return "records", _records(path, config)
    lines = stream_parts(path, config.encoding, ENCODING_FLAG, sentences.parts)
    opening, size = [], 0
    while size < SNIFFED and (line := next(lines, None)):
        opening.append(line)
        size += len(line[1]) + 1
    tidy = [text.strip() for _, text in opening]
    if sum(text.count("\0") for text in tidy) > 10 + 0.01 * size:
        return "", iter([(1, BadDocument("it is not text. Move it out of the folder."))])
    full, lines = sentences.full_line(tidy), itertools.chain(opening, lines)
    layout = _detect(tidy) if config.layout == "auto" else config.layout
    if layout == "records":
        return layout, _records(path, config)
    return layout, _wiki(lines) if layout == "wiki" else _plain(lines, layout, full)


def _detect(lines: list[str]) -> str:
    filled = [line for line in lines if line] or [""]
    if filled[0].startswith("<doc "):
        return "wiki"
    if filled[0].startswith("{") and _is_json(filled[0]):
        return "records"
    gaps = sum(bool(b) and not a for a, b in itertools.pairwise(lines)) - (lines[:1] == [""])
    if not gaps or statistics.median(map(len, filled)) >= 1000:
        return "lines"
    # A few blank lines are strays, unless the lines are single sentences.
    single = statistics.median(len(sentences.split(line)) for line in filled[:100]) == 1
    return "blocks" if 50 * gaps >= len(filled) or (single and gaps > 2) else "lines"


def _is_json(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _plain(lines: Iterator[tuple[int, str]], layout: str, full: float) -> Iterator[Event]:
    """Lines that were wrapped to a width are joined again."""
    held, first, last = "", 0, 0
    for number, raw in lines:
        line = raw.strip()
        if held and not (line and len(held) < sentences.LONG_PART):
            yield first, held
            held = ""
        if (layout == "lines" and number != last) or (layout == "blocks" and not line):
            yield number, None
        held, first, last = f"{held} {line}" if held else line, first if held else number, number
        if held and (layout == "lines" or len(line) < full):
            yield first, held
            held = ""
    if held:
        yield first, held


def _wiki(lines: Iterator[tuple[int, str]]) -> Iterator[Event]:
    """Titles are not escaped, so this is no XML. The title's own line is left out."""
    header = ""
    for number, line in lines:
        if line.startswith(("<doc ", "</doc>")):
            yield number, None
        elif f'title="{line.strip()}">' not in header:
            yield number, html.unescape(line)
        header = line if line.startswith("<doc ") else ""


def _records(path: Path, config: DocumentsConfig) -> Iterator[Event]:
    wanted = [column_name(config.text_column)] if config.text_column else TEXT_COLUMNS
    for number, fields in read_records(path, config.encoding, lenient=True):
        yield number, None
        text = next((fields[k] or "" for k in wanted if k in fields), None) if fields else None
        if fields is None and number == 1 and inner_suffix(path) == ".json":
            yield (
                number,
                BadDocument("it is one JSON document. If it has text, write an object a line."),
            )
            return
        if fields is None:
            yield number, BadDocument("not a JSON object. Write one a line, and check its quotes.")
        elif not isinstance(text, str):
            cure = f"Name the text's field with --corpus.text-column: {abridge(fields, 8)}."
            yield number, BadDocument(f"it has no string named {wanted[0]}. {cure}")
        else:
            extracted = {"revid", "url", "title"} <= fields.keys()  # by WikiExtractor
            text = html.unescape(text) if extracted else text
            lines = [line.strip() for line in text.splitlines()]
            parts = _plain(((number, line) for line in lines), "files", sentences.full_line(lines))
            yield from parts
