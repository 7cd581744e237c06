"""Reducing a transcript to what is spoken, in any script."""

import functools
import unicodedata

import regex

NORMALIZER = 2  # the newest version. A model keeps the one that it was trained with.

# Zero-width non-joiner and joiner, and the Mongolian vowel separator: all are part of spelling.
_JOINERS = "\u200c\u200d\u180e"
_INVISIBLE = regex.compile(rf"(?![{_JOINERS}\u200b])\p{{Cf}}")
_LOOSE_JOINER = regex.compile(rf"(?<!\S)[{_JOINERS}]+|[\u200c\u180e]+(?!\S)")

# Unicode's word-break classes (UAX #29). They leave out scripts that are written without spaces.
_LETTER = r"[[\p{WB=ALetter}\p{WB=Hebrew_Letter}]&&\p{L}]"
_AFTER_LETTER = rf"(?<={_LETTER}\p{{M}}{{0,8}})"
_QUOTE = r"[[\p{WB=Single_Quote}\p{WB=MidNumLet}`´]--\p{Sentence_Terminal}]"
_APOSTROPHE_LETTER = "[ʻʼʽ]"  # the same glyphs, which Unicode counts as letters
_MARK_IN_WORD = (
    rf"{_AFTER_LETTER}\p{{WB=MidLetter}}(?={_LETTER})"  # col·lecció
    r'|(?<=\p{WB=Hebrew_Letter}\p{M}{0,8})"(?=\p{WB=Hebrew_Letter})'
    rf"|{_AFTER_LETTER}[\p{{WB=ALetter}}&&\p{{P}}]"  # Hebrew's geresh, Armenian's stress marks
)
_OPENING = rf"(?<![\p{{L}}\p{{M}}\p{{N}}]){_QUOTE}(?=[^\p{{L}}\s]{{0,8}}[\p{{L}}\p{{N}}])"
_CLOSING = rf"(?<=\S){_QUOTE}(?![\p{{L}}\p{{N}}])"
# The look-ahead that opens each pattern passes over letters quickly.
_QUOTE_MARK = regex.compile(
    rf"(?={_QUOTE})(?:(?P<closing>{_CLOSING})|(?P<opening>{_OPENING}))", regex.V1
)
_APOSTROPHE = rf"{_AFTER_LETTER}{_QUOTE}|{_QUOTE}(?={_LETTER})|{_APOSTROPHE_LETTER}"
_UNSPOKEN = r"[\p{P}\p{Cc}\p{Cs}\u200b]"
_MARK = regex.compile(
    rf"(?=[{_UNSPOKEN}{_QUOTE}{_APOSTROPHE_LETTER}])"
    rf"(?:(?P<apostrophe>{_APOSTROPHE})|(?P<in_word>{_MARK_IN_WORD})|(?P<quote>{_QUOTE})|(?s:.))",
    regex.V1,
)


def normalize(text: str, lowercase: bool = True, keep: str = "", version: int = NORMALIZER) -> str:
    """NFC, single spaces, and no punctuation except `keep` and marks that are part of a word.

    Letters, combining marks, digits and symbols all stay. Every form of apostrophe becomes ',
    unless `keep` has it.
    """
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    if lowercase:
        text = text.replace("İ", "i").lower()  # Python would leave a combining dot on the i
    text = _strip_marks_v1(text, keep) if version == 1 else _strip_marks(text, keep)
    return unicodedata.normalize("NFC", " ".join(_LOOSE_JOINER.sub("", text).split()))


def fold_apostrophes(text: str) -> str:
    return regex.sub(f"{_QUOTE}|{_APOSTROPHE_LETTER}", "'", text, flags=regex.V1)


def _strip_marks(text: str, keep: str) -> str:
    quotes = _quotation_marks(text)

    def replacement(mark: regex.Match[str]) -> str:
        if mark[0] in keep or mark["in_word"]:
            return mark[0]
        if mark["apostrophe"] and mark.start() not in quotes:
            return "'"
        return "'" if "'" in keep and (mark["apostrophe"] or mark["quote"]) else " "

    return _MARK.sub(replacement, text)


def _quotation_marks(text: str) -> set[int]:
    """The positions of single quotes that come in pairs. A lone one is an apostrophe, as in bog‘.

    An opening quote takes the last closing one before the next opening, as in 'the boys' toys'.
    """
    marks = list(_QUOTE_MARK.finditer(text))
    positions, unclosed = set[int](), list[int]()
    for index, mark in enumerate(marks):
        if mark["opening"]:
            unclosed.append(mark.start())
        elif unclosed:
            closes_later = index + 1 < len(marks) and marks[index + 1]["closing"]
            if len(unclosed) > 1 or not closes_later:
                positions |= {unclosed.pop(), mark.start()}
    return positions


def _strip_marks_v1(text: str, keep: str) -> str:
    """Keeps only apostrophes between two letters."""
    parts = regex.split(r"(?<=[\p{L}\p{M}])['‘’`´](?=\p{L})", text)
    return "'".join(_unspoken_except(keep).sub(" ", part) for part in parts)


@functools.cache
def _unspoken_except(keep: str) -> regex.Pattern[str]:
    kept = f"(?![{regex.escape(keep, special_only=False)}])" if keep else ""
    return regex.compile(kept + _UNSPOKEN)
