"""The labels in a table's cells, in the many ways that people write several."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from trainloom.recipes.shared.encoders.tables import cell_text

_LIST = re.compile(r"\[([^\[\]]*)\]")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")


def split_labels(
    cells: Sequence[object], is_plural: bool, separators: str | None
) -> list[list[str]]:
    if separators is None:
        # "Arts, crafts" is one label, unless such parts stand alone in other rows.
        texts = set(map(cell_text, cells))
        parts = [map(str.strip, text.split(",")) for text in texts if "," in text]
        are_lists = 2 * sum(any(part in texts for part in own) for own in parts) > len(parts)
        separators = "|;" + "," * (is_plural or are_lists)
    lists = [_labels_in(cell, separators) for cell in cells]
    is_multi_hot = (
        len(sizes := set(map(len, filter(None, lists)))) == 1
        and sizes != {1}
        and all(set(labels) <= {"0", "1"} for labels in lists)
    )
    if is_multi_hot:
        return [[str(n) for n, flag in enumerate(flags) if flag == "1"] for flags in lists]
    return lists


def as_trained(labels: Sequence[str], known: Collection[str]) -> tuple[str, ...]:
    """A small file may hold no sign that its commas separate labels, as they did in training."""
    resolved = set()
    for label in labels:
        parts = [part.strip() for part in label.split(",")]
        resolved.update(parts if label not in known and any(x in known for x in parts) else [label])
    return tuple(sorted(resolved))


def clean_label(text: str) -> str:
    text = re.sub(r"^(-?\d+)\.0?$", r"\1", text)  # as pandas writes numbers in a column with gaps
    return " ".join(unicodedata.normalize("NFC", text).split())


def _labels_in(cell: object, separators: str) -> list[str]:
    if not isinstance(cell, list):
        text = cell_text(cell)
        if listed := _LIST.fullmatch(text):  # as Python or NumPy prints one
            quoted = ["".join(groups) for groups in _QUOTED.findall(listed[1])]
            cell = quoted or listed[1].split("," if re.search(r"[^\d\s.]", listed[1]) else None)
        else:
            cell = re.split(f"[{re.escape(separators)}]", text) if separators else [text]
    return [clean_label(text) for text in map(cell_text, cell) if text]
