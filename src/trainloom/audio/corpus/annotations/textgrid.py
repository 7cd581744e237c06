"""Praat's TextGrid files. The long and short forms differ only in words that Praat ignores."""

import re
from collections.abc import Iterator
from pathlib import Path

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.annotations.document import (
    Document,
    Parsed,
    Tier,
    document_lines,
    segment,
)
from trainloom.errors import TrainloomError

_TOKEN = re.compile(
    r'"(?P<text>(?:[^"]++|"")*+)"|![^\n]*|(?P<number>[-+]?\.?\d[\d.eE+-]*+)(?!\S)|[^\s"=]+'
)


class _Values:
    """The texts and numbers of a file, in order."""

    def __init__(self, path: Path, text: str) -> None:
        self._path, self._line = path, 1
        self._tokens = self._scan(text)

    @property
    def where(self) -> str:
        return f"{self._path}:{self._line}"

    def text(self) -> str:
        return self._next("text").replace('""', '"')

    def number(self) -> str:
        return self._next("number")

    def count(self) -> int:
        if not (number := self.number()).isdecimal() or len(number) > 9:
            raise self.error(f"{number} is not a count")
        return int(number)

    def finish(self) -> None:
        if next(self._tokens, None):
            raise self.error("there are more intervals or tiers than the file declares")

    def error(self, cause: str) -> TrainloomError:
        return TrainloomError(f"{self.where}: {cause}. Save it again from Praat, as a text file.")

    def _next(self, expected: str) -> str:
        if (token := next(self._tokens, None)) is None:
            raise self.error("the file is cut off")
        if token.lastgroup != expected:
            raise self.error(f"expected a {expected}, not {token[0][:40]!r}")
        return token[expected]

    def _scan(self, text: str) -> Iterator[re.Match[str]]:
        position = 0
        for token in _TOKEN.finditer(text):
            if token.lastgroup:
                self._line += text.count("\n", position, token.start())
                position = token.start()
                yield token


def parse_textgrid(path: Path, config: CorpusConfig) -> Parsed:
    text = "\n".join(document_lines(path, config))
    values = _Values(path, text)
    if not re.match(r'\s*(File type = )?"ooTextFile( short)?"\s+(Object class = )?"TextGrid', text):
        raise values.error("not a TextGrid in Praat's long or short text form")
    values.text(), values.text(), values.number(), values.number()
    tiers = [_tier(values) for _ in range(values.count())]
    values.finish()
    return [Document(path, tiers)]


def _tier(values: _Values) -> Tier:
    tier_class, name = values.text(), values.text()
    has_intervals = tier_class == "IntervalTier"
    tier = Tier(name, [], "" if has_intervals else "points", automatic=has_intervals)
    values.number(), values.number()
    for _ in range(values.count()):
        start = values.number()
        end = values.number() if has_intervals else start
        if (text := values.text()).strip():  # the empty intervals are the pauses
            tier.rows.append(segment(values.where, start, end, text))
    return tier
