"""Reducing a transcript to what is spoken, in any script."""

import functools
import unicodedata

import regex

# Zero-width non-joiner and joiner, and the Mongolian vowel separator: all are part of spelling.
_JOINERS = "\u200c\u200d\u180e"
_APOSTROPHE = regex.compile(r"(?<=[\p{L}\p{M}])['‘’`´](?=\p{L})")
_INVISIBLE = regex.compile(rf"(?![{_JOINERS}\u200b])\p{{Cf}}")
_LOOSE_JOINER = regex.compile(rf"(?<!\S)[{_JOINERS}]+|[\u200c\u180e]+(?!\S)")


def normalize(text: str, lowercase: bool = True, keep: str = "") -> str:
    """NFC, single spaces, and no punctuation except `keep` and apostrophes inside words.

    Letters, combining marks, digits and symbols all stay.
    """
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    if lowercase:
        text = text.replace("İ", "i").lower()  # Python would leave a combining dot on the i
    parts = [_unspoken(keep).sub(" ", part) for part in _APOSTROPHE.split(text)]
    return unicodedata.normalize("NFC", " ".join(_LOOSE_JOINER.sub("", "'".join(parts)).split()))


@functools.cache
def _unspoken(keep: str) -> regex.Pattern[str]:
    kept = f"(?![{regex.escape(keep, special_only=False)}])" if keep else ""
    return regex.compile(kept + r"[\p{P}\p{Cc}\p{Cs}\u200b]")
