"""Festvox voices: `wav/ID.wav`, and `( ID "text" )` lines in `etc/txt.done.data`."""

import re
from collections.abc import Iterator
from pathlib import Path

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import ENCODING_FLAG, Clip, locate
from trainloom.engine.data import Skipped
from trainloom.text.decoding import read_lines

_LINE = re.compile(r'\s*\(\s*(\S+)\s+"(.*)"\s*\)\s*')
_STRESS_MARK = re.compile(r"\+(?=[^\W\d_])")  # as in "вол+ос"


def read_festvox(listing: Path, config: CorpusConfig) -> Iterator[Clip | Skipped]:
    audio = listing.absolute().parent.parent / "wav"
    for number, line in enumerate(read_lines(listing, config.encoding, ENCODING_FLAG), 1):
        row = f"{listing}:{number}"
        if match := _LINE.fullmatch(line):
            text = _STRESS_MARK.sub("", re.sub(r"\\(.)", r"\1", match[2]))
            yield Clip(locate(f"{match[1]}.wav", audio), text, row)
        elif line.strip() and not line.lstrip().startswith(";"):  # a semicolon starts a comment
            yield Skipped(row, 'not a Festvox line. Write it as ( id "text" ).')
