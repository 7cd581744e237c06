"""A validation's samples, as the page shows them."""

import base64
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

MAX_BYTES = 20 * 2**20  # of one run's files in a page
MIME_TYPES = {".txt": "text", ".wav": "audio/wav", ".png": "image/png", ".mp4": "video/mp4"}

Marked = list[tuple[str, bool]]  # pieces of a text, and whether each is a difference


class Item(NamedTuple):
    name: str
    media_type: str  # text, audio, image or video
    content: str  # the text, or a data URL


def marked(sample: Mapping[str, str]) -> dict[str, Marked]:
    """Diff a pair of texts: by words, or by characters if neither has a space."""
    texts = [str(text) for text in sample.values()]
    if len(texts) != 2:
        return {label: [(text, False)] for label, text in zip(sample, texts, strict=True)}
    separator = " " if any(" " in text for text in texts) else ""
    a, b = (text.split(" ") if separator else list(text) for text in texts)
    sides: tuple[Marked, Marked] = [], []
    for edit in Levenshtein.opcodes(a, b):
        spans = a[edit.src_start : edit.src_end], b[edit.dest_start : edit.dest_end]
        for side, units in zip(sides, spans, strict=True):
            if units:
                if side:
                    side.append((separator, False))
                side.append((separator.join(units), edit.tag != "equal"))
    return dict(zip(sample, sides, strict=True))


def figures(folder: Path) -> dict[str, list[Item]]:
    """Files whose names agree up to the first hyphen or dot belong together."""
    order = list(MIME_TYPES)
    bytes_left = MAX_BYTES
    groups = {}
    paths = [path for path in folder.glob("[!.]*") if path.suffix in MIME_TYPES and path.is_file()]
    paths.sort(key=lambda path: (_group(path), order.index(path.suffix), path.stem))
    for name, group in itertools.groupby(paths, _group):
        items = groups[name] = list[Item]()
        for path in group:
            mime_type = MIME_TYPES[path.suffix]
            if path.is_symlink() or (size := path.stat().st_size) > bytes_left:
                items.append(Item(path.name, "text", f"{path.name} is not in this page."))
                continue
            bytes_left, raw = bytes_left - size, path.read_bytes()
            url = f"data:{mime_type};base64,{base64.b64encode(raw).decode()}"
            content = raw.decode(errors="replace") if mime_type == "text" else url
            items.append(Item(path.name, mime_type.partition("/")[0], content))
    return groups


def _group(path: Path) -> str:
    return path.stem.partition("-")[0]
