"""Whisper's .tsv output: a header, then a start and an end in milliseconds, and the text."""

import re
from dataclasses import replace
from pathlib import Path

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.annotations.document import Parsed, document_lines, segment, untiered
from trainloom.audio.corpus.clip import Clip
from trainloom.engine.data.examples import Skipped

WHISPER_HEAD = re.compile(r"start\tend\ttext\n\d+\t\d{3,}\t")
_ROW = re.compile(r"(\d{1,12})\t(\d{1,12})(\t.*|)")


def parse_whisper_table(path: Path, config: CorpusConfig) -> Parsed:
    rows: list[Clip | Skipped] = []
    for number, line in enumerate(document_lines(path, config), 1):
        where = f"{path}:{number}"
        if row := _ROW.fullmatch(line):
            rows.append(segment(where, int(row[1]) / 1000, int(row[2]) / 1000, row[3]))
        elif line.strip() not in ("", "start\tend\ttext"):
            rows.append(
                Skipped(where, "it has no start and end. Write them in whole milliseconds.")
            )
    note = "Tables of start, end and text are read as Whisper writes them, in milliseconds."
    return [replace(untiered(path, rows, "tsv"), notes=[note])]
