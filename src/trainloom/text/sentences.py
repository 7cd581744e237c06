"""Cutting prose into sentences, in any script."""

import functools
import itertools
import math
import re
from collections.abc import Iterator, Sequence

import regex
import sentencex

from trainloom.errors import TrainloomError

SPLITTER = 2  # the newest version. A run keeps the one that it began with.
_TERMINAL = regex.compile(r"\p{Sentence_Terminal}")
_ENDS_SENTENCE = regex.compile(r"[\p{Sentence_Terminal}…][\"'»”’)]*$")
_SURROGATE = re.compile("[\ud800-\udfff]")
_UNSPACED = r"[。！？][”’」）]*"  # full stops that no space follows
# The end of a sentence in an overlong text, for each version.
_STOPS = {
    version: regex.compile(rf"(?<={ends}[\"'»”’)]*\s|{_UNSPACED})(?![”’」）\p{{Ll}}])(?=\S)")
    for version, ends in {1: "[.!?…؟।॥۔]", 2: r"[\p{Sentence_Terminal}…]"}.items()
}
_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}([-_][a-z\d]{1,8})*", re.ASCII | re.IGNORECASE)
# Initials and titles that the splitter does not know: any Arabic letter, and common Hindi ones.
_HINDI = "डॉ|डा|प्रो|श्री|पं|स्व|ए|बी|सी|डी|जे|एल|एम|एन|पी|आर|एस|टी|वी"
_ABBREVIATION = regex.compile(rf"(?:^|[\s.(])(?:\p{{Arabic}}(?<=\p{{L}})|{_HINDI})\.\s*$")
LONG_SENTENCE_CHARS, MAX_PART_CHARS = 500, 8000  # characters


def split(text: str, language: str = "en", version: int = SPLITTER) -> list[str]:
    """A paragraph's sentences, each with the space after it.

    `language` only chooses abbreviations. Every script's full stops are always known.
    """
    segments: list[str] = []
    for part in parts(text, version):  # the splitter's time grows faster than its input
        for segment in _segments(part, language, version):
            # It keeps a quotation whole, so a stray mark can swallow a page.
            is_long = len(segment) > LONG_SENTENCE_CHARS
            first, *rest = _STOPS[version].split(segment) if is_long else [segment]
            if segments and _is_false_break(segments[-1], first):
                first = segments.pop() + first
            segments += [first, *rest]
    return segments


def require_language_code(language: str, flag: str) -> None:
    """Only its form is checked, since most languages have no list of abbreviations."""
    if not _LANGUAGE_CODE.fullmatch(language):
        raise TrainloomError(
            f"{flag} cannot be {language!r:.50}. Give an ISO 639 code, such as en, fa or quw."
        )


def _segments(text: str, language: str, version: int) -> list[str]:
    """The splitter sees a full stop that it knows in place of each that only Unicode does."""
    disguised = _TERMINAL.sub(lambda mark: _known_stop(mark[0]), text) if version > 1 else text
    disguised = _SURROGATE.sub("\ufffd", disguised)  # an invalid byte, which the caller reports
    segments: list[str] = sentencex.segment(language, disguised)
    if disguised == text:
        return segments
    ends = [0, *itertools.accumulate(map(len, segments[:-1])), len(text)]
    return [text[start:end] for start, end in itertools.pairwise(ends)]


@functools.cache
def _known_stop(terminal: str) -> str:
    return terminal if len(sentencex.segment("en", f"Some words{terminal} More")) > 1 else "。"


def _is_false_break(before: str, after: str) -> bool:
    decimal = before[-1:] == "." and before[-2:-1].isdecimal() and after[:1].isdecimal()
    return len(before) < LONG_SENTENCE_CHARS and (
        decimal or bool(_ABBREVIATION.search(before[-12:]))
    )


def parts(text: str, version: int = SPLITTER) -> list[str]:
    """Chunks of bounded length, cut at a sentence end, or else at a space, where possible."""
    chunks, start = [], 0
    while len(text) - start > MAX_PART_CHARS:
        middle, end = start + MAX_PART_CHARS // 2, start + MAX_PART_CHARS
        stop = _STOPS[version].search(text, middle, end)
        end = stop.start() if stop else text.rfind(" ", middle, end) + 1 or end
        chunks.append(text[start:end])
        start = end
    return [*chunks, text[start:]]


def sentences(lines: Sequence[str], language: str = "en") -> Iterator[tuple[int, str]]:
    """Each sentence, with single spaces, and the number of the line that it starts on."""
    for first, block in _paragraphs(lines):
        text, offset = " ".join(block), 0
        line_ends = list(itertools.accumulate(len(line) + 1 for line in block))
        for sentence in filter(None, map(str.strip, split(text, language))):
            offset = max(text.find(sentence, offset), offset)
            line = next(n for n, end in enumerate(line_ends) if end > offset)
            yield first + line, sentence


def wrap_threshold(lines: Sequence[str]) -> float:
    """The length from which a line continues on the next. Infinite unless hard-wrapped."""
    sizes = sorted(len(line) for line in lines if line) or [0]
    width = sizes[len(sizes) * 9 // 10]
    full = [line for line in lines if len(line) >= 0.75 * width]
    wrapped = (
        40 <= width <= 130
        and len(full) > len(sizes) / 2
        and sum(bool(_ENDS_SENTENCE.search(line)) for line in full) < len(full) / 2
        and any(map(_ENDS_SENTENCE.search, lines))
    )
    return 0.6 * width if wrapped else math.inf


def _paragraphs(lines: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    stripped = [" ".join(line.split()) for line in lines]
    wrap_length = wrap_threshold(stripped)
    block: list[str] = []
    for number, line in enumerate([*stripped, ""], 1):
        if block and not (line and len(block[-1]) >= wrap_length):
            yield number - len(block), block
            block = []
        if line:
            block.append(line)
