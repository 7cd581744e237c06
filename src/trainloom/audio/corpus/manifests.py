"""JSON lines: NeMo manifests, an audio folder's metadata.jsonl, and Lhotse cuts."""

import json
from pathlib import Path

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import BadRow, Rows, numbered_lines
from trainloom.audio.corpus.fields import AUDIO_COLUMNS, text_field, to_clip
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.audio.corpus.lhotse import clips_of_cut
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError
from trainloom.text.table import column_name


def read_manifest(listing: Path, config: CorpusConfig) -> Rows:
    find = AudioFinder(listing)
    for index, (row, line) in enumerate(numbered_lines(listing, config)):
        if index == 0 and (line.startswith("[") or line == "{"):
            raise TrainloomError(f"{listing} is one JSON document. Write one whole object a line.")
        try:
            fields = {column_name(key): value for key, value in json.loads(line).items()}
        except (ValueError, AttributeError, RecursionError):
            yield Skipped(row, "not a JSON object. Check its quotes, commas and backslashes.")
            continue
        try:
            if str(fields.get("type")).endswith("Cut"):
                yield from clips_of_cut(fields, row, find)
            elif audio := next((name for name in AUDIO_COLUMNS if name in fields), None):
                yield to_clip(fields, audio, text_field(list(fields), config), row, find, config)
            else:
                raise BadRow("no field names an audio file. Add audio_filepath.")
        except BadRow as error:
            yield Skipped(row, str(error))
