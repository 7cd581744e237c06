"""Cutting prose into sentences, in any script."""

import math
import re
from collections.abc import Iterator, Sequence

import regex
import sentencex

_ENDS_SENTENCE = re.compile(r"[.!?…。！？؟।][\"'»”’)]*$")

_STOP = regex.compile(r"(?<=[.!?…؟।॥۔][\"'»”’)]*\s|[。！？][”’」）]*)(?![”’」）\p{Ll}])(?=\S)")
# Initials and titles that the splitter does not know: any Arabic letter, and common Hindi ones.
_HINDI = "डॉ|डा|प्रो|श्री|पं|स्व|ए|बी|सी|डी|जे|एल|एम|एन|पी|आर|एस|टी|वी"
_SHORTENED = regex.compile(rf"(?:^|[\s.(])(?:\p{{Arabic}}(?<=\p{{L}})|{_HINDI})\.\s*$")
LONG_SENTENCE, LONG_PART = 500, 8000  # characters


def split(text: str, language: str = "en") -> list[str]:
    """A paragraph's sentences, each with the space after it.

    `language` only chooses abbreviations. Every script's full stops are always known.
    """
    found: list[str] = []
    for part in parts(text):  # the splitter's time grows faster than its input
        for one in sentencex.segment(language, part):
            # It keeps a quotation whole, so a stray mark can swallow a page.
            first, *rest = _STOP.split(one) if len(one) > LONG_SENTENCE else [one]
            if found and _goes_on(found[-1], first):
                first = found.pop() + first
            found += [first, *rest]
    return found


def _goes_on(before: str, after: str) -> bool:
    decimal = before[-1:] == "." and before[-2:-1].isdecimal() and after[:1].isdecimal()
    return len(before) < LONG_SENTENCE and (decimal or bool(_SHORTENED.search(before[-12:])))


def parts(text: str) -> list[str]:
    """Stretches of bounded length, which end with a sentence or else a word wherever they can."""
    found, at = [], 0
    while len(text) - at > LONG_PART:
        middle, end = at + LONG_PART // 2, at + LONG_PART
        stop = _STOP.search(text, middle, end)
        end = stop.start() if stop else text.rfind(" ", middle, end) + 1 or end
        found.append(text[at:end])
        at = end
    return [*found, text[at:]]


def sentences(lines: Sequence[str], language: str = "en") -> Iterator[tuple[int, str]]:
    """Each sentence, with single spaces, and the number of the line that it starts on."""
    for first, block in _paragraphs(lines):
        text, at = " ".join(block), 0
        for sentence in filter(None, map(str.strip, split(text, language))):
            at = max(text.find(sentence, at), at)
            ends = 0
            line = next(n for n, own in enumerate(block) if (ends := ends + len(own) + 1) > at)
            yield first + line, sentence


def full_line(lines: Sequence[str]) -> float:
    """From what length a line runs on into the next. Infinite unless wrapped to a width."""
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
    tidy = [" ".join(line.split()) for line in lines]
    full = full_line(tidy)
    block: list[str] = []
    for number, line in enumerate([*tidy, ""], 1):
        if block and not (line and len(block[-1]) >= full):
            yield number - len(block), block
            block = []
        if line:
            block.append(line)
