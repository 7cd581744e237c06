"""Audacity's exported labels: a start, an end and a text on each line."""

from pathlib import Path

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.annotations.document import (
    Parsed,
    document_lines,
    segment,
    untiered,
)
from trainloom.audio.corpus.clip import Clip
from trainloom.engine.data.examples import Skipped


def parse_labels(path: Path, config: CorpusConfig) -> Parsed:
    rows: list[Clip | Skipped] = []
    for number, line in enumerate(document_lines(path, config), 1):
        if not line.strip() or line.startswith("\\"):  # the frequencies of the label above
            continue
        start, *cells = line.split(maxsplit=2)
        if cells:
            rows.append(segment(f"{path}:{number}", start, cells[0], "".join(cells[1:])))
        else:
            why = "not a label. Write a start, an end and the text, with tabs between."
            rows.append(Skipped(f"{path}:{number}", why))
    return [untiered(path, rows, "labels")]
