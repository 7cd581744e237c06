"""Text normalisation for TTS. Punctuation is kept, since it shapes pauses and intonation."""

import unicodedata
from collections.abc import Iterator

import regex

from trainloom.text.normalize import normalize

PAUSES = regex.compile(r"((?!\.\d)(?:(?<!\d)|(?![,:]\d))[\p{Term}…\"()]+|\s-\s|^-\s)")
_PLAIN = str.maketrans({**dict.fromkeys("«»„“”", '"'), **dict.fromkeys("‘’", "'"), "…": "..."})


def normalize_for_tts(text: str, lowercase: bool, version: int) -> str:
    """NFC, single spaces, and one kind of quote and dash."""
    text = regex.sub(r"\p{Pd}+", "-", unicodedata.normalize("NFC", text).translate(_PLAIN))
    return normalize(text, lowercase, "".join(sorted(set(regex.findall(r"\p{P}", text)))), version)


def has_words(text: str) -> bool:
    return bool(regex.search(r"[\p{L}\p{N}]", text))


def split_to_length(text: str, max_chars: int) -> Iterator[str]:
    """Parts of at most `max_chars` characters, cut after punctuation or else at a space."""
    while len(text) > max_chars:
        break_points = (
            [match.end() for match in regex.finditer(pattern, text[:max_chars], pos=max_chars // 3)]
            for pattern in (r"\p{Term}(?!\d)\s*", r"\s")
        )
        cut = next(filter(None, break_points), [max_chars])[-1]
        yield text[:cut].strip()
        text = text[cut:]
    yield text.strip()
