"""The rows of a JSON listing, whether it has one object a line or is one document."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainloom import limits
from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import read_long_listing
from trainloom.audio.corpus.fields import AUDIO_COLUMNS
from trainloom.errors import TrainloomError
from trainloom.text.table import column_name

# An array, or an object whose first line does not close it.
_DOCUMENT_START = re.compile(r"\[|\{([^}]*,|.*[\[{]|)$")
_BETWEEN_VALUES = re.compile(r"[\s,]*")


def read_json_rows(listing: Path, config: CorpusConfig) -> Iterator[tuple[str, Any]]:
    """("path:line", value) for each row. The value is None for a line that is not JSON.

    In a document, a row is named by its key or by its position.
    """
    lines = read_long_listing(listing, config)
    filled = ((number, line.strip()) for number, line in enumerate(lines, 1) if line.strip())
    first = list(itertools.islice(filled, 2))
    if first and _DOCUMENT_START.match(first[0][1]):
        values = _parse_document("\n".join(lines), listing)
        yield from _entries(values[0] if len(values) == 1 else values, listing)
        return
    for number, line in itertools.chain(first, filled):
        try:
            value = json.loads(line.removesuffix(","))
        except (ValueError, RecursionError):
            value = None
        if len(first) == 1 and _members(value) is not None:
            yield from _entries(_parse_document(line, listing)[0], listing)
        else:
            yield f"{listing}:{number}", value


def _parse_document(text: str, listing: Path) -> list[Any]:
    """The JSON values in `text`. Tools such as jq write several, each over many lines."""
    if len(text) > limits.MAX_DOCUMENT_BYTES:
        limit = f"{limits.MAX_DOCUMENT_BYTES // limits.MIB} MiB"
        raise limits.exceeded(listing, "a JSON document", limit, "Write one object a line")

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise TrainloomError(f"{listing} has the key {key!r} twice in one object. Rename one.")
        return fields

    decoder = json.JSONDecoder(object_pairs_hook=without_repeats)
    values, position = [], 0
    try:
        while (gap := _BETWEEN_VALUES.match(text, position)) and gap.end() < len(text):
            value, position = decoder.raw_decode(text, gap.end())
            values.append(value)
    except json.JSONDecodeError as error:
        raise TrainloomError(
            f"{listing}:{error.lineno}: not JSON ({error.msg}, column {error.colno}). "
            "Check its quotes, commas and brackets."
        ) from None
    except (ValueError, RecursionError):
        raise TrainloomError(
            f"{listing} is nested too deeply, or holds a huge number. Write one object a line."
        ) from None
    return values


def _entries(document: Any, listing: Path) -> Iterator[tuple[str, Any]]:
    members = _members(document)
    for name, value in {"entry 1": document}.items() if members is None else members.items():
        yield f"{listing}, {name}", value


def _members(document: Any) -> dict[str, Any] | None:
    """The rows of `[row]`, `{"data": [row]}` or `{"id": row}` by name. None for a single row."""
    if isinstance(document, list):
        return {f"entry {number}": value for number, value in enumerate(document, 1)}
    if not isinstance(document, dict):
        return None
    if any(column_name(key) in (*AUDIO_COLUMNS, "type", "sources") for key in document):
        return None
    if all(isinstance(value, dict) for value in document.values()):
        return document
    arrays = [
        value
        for value in document.values()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    return _members(arrays[0]) if len(arrays) == 1 else None
