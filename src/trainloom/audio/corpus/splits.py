"""Telling a corpus's splits by their names."""

import re
from collections.abc import Iterable

from trainloom.engine.data import Purpose

_WORDS: dict[str, Purpose] = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "devset", "val", "valid"), "valid"),
    "validation": "valid",
    **dict.fromkeys(("test", "testing", "testset", "eval", "evaluation", "holdout"), "test"),
}


def split_named(names: Iterable[str]) -> Purpose | None:
    """The split that some folder and file names speak of. "test" wins, else the last word does."""
    words = re.findall(r"[^\W\d_]+", " ".join(names).lower())
    found = [_WORDS[word] for word in words if word in _WORDS]
    return "test" if "test" in found else found[-1] if found else None


def without_splits(names: Iterable[str]) -> str:
    """The part of a path that does not name a split."""
    return "/".join(name for name in names if not split_named([name]))
