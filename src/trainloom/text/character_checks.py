"""Characters that are probably mistakes: rare ones, look-alikes from another script, and digits."""

import functools
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping

import regex

RARE_COUNT, RARE_FRACTION = 10, 1e-3  # a rare character is under both
# Numbers, and signs that are read as words. The normaliser takes some of them for punctuation.
DIGITS_OR_SIGNS = regex.compile(r"\S*[\p{N}\p{Sc}%‰°№§&@#=<>×÷±−\[\]]\S*")
# Each group looks the same in most fonts, in one case at least.
_HOMOGLYPHS = (
    *("aаα", "bвβ", "cсϲ", "eеε", "hнһ", "iіι", "jј", "kкκ", "mм", "oоο", "pрρ", "sѕ", "tтτ"),
    *("xхχ", "yуү", "vν", "ëё", "ïї", "əәǝ", "öӧ", "ɵөѳθє", "үұї", "یيى", "کك", "ہه", "'’ʼʻ"),
    *("șş", "țţ"),
)


@functools.cache
def script_of(char: str) -> str:
    """'LATIN', 'CYRILLIC' and so on. Empty for what is not a letter."""
    return unicodedata.name(char, "").partition(" ")[0] if char.isalpha() else ""


def describe(char: str) -> str:
    return f"{char} U+{ord(char):04X} {unicodedata.name(char, '')}".rstrip()


def count_characters(texts: Iterable[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(text)
    del counts[" "]
    return counts


def rare(counts: Counter[str]) -> list[str]:
    """The rare characters, rarest first. A very small corpus has none."""
    limit = min(RARE_COUNT, max(RARE_FRACTION * counts.total(), 2 * (counts.total() > 200)))
    return [char for char, count in reversed(counts.most_common()) if count < limit]


def look_alikes(counts: Mapping[str, int]) -> dict[str, str]:
    """Maps each character that looks like a more frequent one to that one."""
    twin_of = {}
    for char, count in counts.items():
        twins = {unicodedata.normalize("NFKC", char), *"".join(g for g in _HOMOGLYPHS if char in g)}
        twins = {twin for twin in twins if _confusable(char, twin)}
        twin = max(sorted(twins), key=lambda twin: counts.get(twin, 0), default=char)
        if counts.get(twin, 0) > count:
            twin_of[char] = twin
    return twin_of


def _confusable(char: str, twin: str) -> bool:
    """у, ү and ұ are three letters of Kazakh. But є, ї and ѳ often stand in for ө and ү."""
    both_cyrillic = len(twin) == 1 and script_of(char) == script_of(twin) == "CYRILLIC"
    return not both_cyrillic or char in "єїѳ"
