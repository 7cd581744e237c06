"""Where the words of a text lie."""

import itertools
from collections.abc import Sequence

import regex

Span = tuple[int, int]
# In a script without spaces, each character stands for a word.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_WORD = regex.compile(rf"(?V1)(?:[\w--{_UNSPACED}]|(?<=\d)[.,](?=\d))+|\S\p{{M}}*")
_CLOSING = regex.compile(r"[\p{Terminal_Punctuation}\p{Pe}]")
_UNSPACED_WORD = regex.compile(_UNSPACED)


def word_spans(text: str) -> tuple[Span, ...]:
    """Each mark of punctuation is a word too."""
    return tuple(match.span() for match in _WORD.finditer(text))


def joined(words: Sequence[str]) -> tuple[str, tuple[Span, ...]]:
    """The words as a text, spaced much as people write, and where each lies in it."""
    parts, spans, end = [], [], 0
    for previous, word in itertools.pairwise(["", *words]):
        is_attached = (previous[-1:].isalnum() and _CLOSING.fullmatch(word)) or (
            _UNSPACED_WORD.match(previous[-1:])
            and _UNSPACED_WORD.match(word)
            and len(previous + word) == 2
        )
        parts.append(" " + word if previous and not is_attached else word)
        end += len(parts[-1])
        spans.append((end - len(word), end))
    return "".join(parts), tuple(spans)
