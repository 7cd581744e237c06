"""Cutting prose into sentences, in any script."""

import re
from collections.abc import Iterator, Sequence

import sentencex

_ENDS_SENTENCE = re.compile(r"[.!?…。！？؟।][\"'»”’)]*$")


def sentences(lines: Sequence[str], language: str = "en") -> Iterator[tuple[int, str]]:
    """Each sentence, with single spaces, and the number of the line that it starts on.

    `language` only chooses abbreviations. Every script's full stops are always known.
    """
    for first, block in _paragraphs(lines):
        text, at = " ".join(block), 0
        for sentence in filter(None, map(str.strip, sentencex.segment(language, text))):
            at = max(text.find(sentence, at), at)
            ends = 0
            line = next(n for n, own in enumerate(block) if (ends := ends + len(own) + 1) > at)
            yield first + line, sentence


def _paragraphs(lines: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Joins lines only in a text that is wrapped to a width. Elsewhere each line stands alone."""
    tidy = [" ".join(line.split()) for line in lines]
    sizes = sorted(len(line) for line in tidy if line) or [0]
    width = sizes[len(sizes) * 9 // 10]
    full = [line for line in tidy if len(line) >= 0.75 * width]
    wrapped = (
        40 <= width <= 130
        and len(full) > len(sizes) / 2
        and sum(bool(_ENDS_SENTENCE.search(line)) for line in full) < len(full) / 2
        and any(map(_ENDS_SENTENCE.search, tidy))
    )
    block: list[str] = []
    for number, line in enumerate([*tidy, ""], 1):
        if block and not (line and wrapped and len(block[-1]) >= 0.6 * width):
            yield number - len(block), block
            block = []
        if line:
            block.append(line)
