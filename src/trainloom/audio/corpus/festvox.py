"""Festvox voices: `wav/ID.wav`, and `( ID "text" )` lines in `etc/txt.done.data`."""

import re
from pathlib import Path

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import Clip, Rows, numbered_lines
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.engine.data.examples import Skipped

_LINE = re.compile(r'\(\s*(\S+)\s+"(.*)"\s*\)')
_STRESS_MARK = re.compile(r"\+(?=[^\W\d_])")  # as in "вол+ос"


def read_festvox(listing: Path, config: CorpusConfig) -> Rows:
    find = AudioFinder(listing, listing.absolute().parent.parent / "wav")
    for row, line in numbered_lines(listing, config):
        if match := _LINE.fullmatch(line):
            text = _STRESS_MARK.sub("", re.sub(r"\\(.)", r"\1", match[2]))
            yield Clip(find(f"{match[1]}.wav"), text, row)
        elif not line.startswith(";"):  # a semicolon starts a comment
            yield Skipped(row, 'not a Festvox line. Write it as ( id "text" ).')
