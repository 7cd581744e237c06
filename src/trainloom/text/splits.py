"""Recognising a corpus's splits from file and folder names."""

import re
from collections.abc import Iterable

from trainloom.engine.config.schema import Purpose

_SPLIT_WORDS: dict[str, Purpose] = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "devset", "val", "valid"), "valid"),
    "validation": "valid",
    **dict.fromkeys(("test", "testing", "testset", "eval", "evaluation"), "test"),
    **dict.fromkeys(("holdout", "heldout"), "test"),
}


def split_from_names(names: Iterable[str]) -> Purpose | None:
    """The split that these folder and file names indicate. "test" wins, else the last one does.

    A name such as train_test_split indicates none.
    """
    splits: list[Purpose] = []
    for name in names:
        words = re.findall(r"[^\W\d_]+", name.lower().replace("held-", "held"))
        in_name = [_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS]
        if not {"train", "test"} <= set(in_name):
            splits += in_name
    return "test" if "test" in splits else splits[-1] if splits else None


def other_words(name: str) -> tuple[str, ...]:
    """The words of a name, without split names and numbers."""
    return tuple(
        word for word in re.findall(r"[^\W\d_]+", name.lower()) if word not in _SPLIT_WORDS
    )


def without_splits(names: Iterable[str]) -> str:
    """The part of a path that does not name a split."""
    return "/".join(name for name in names if not split_from_names([name]))
