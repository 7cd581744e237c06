"""Telling a corpus's splits by their names."""

import re
from collections.abc import Iterable

from trainloom.engine.config.schema import Purpose

_WORDS: dict[str, Purpose] = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "devset", "val", "valid"), "valid"),
    "validation": "valid",
    **dict.fromkeys(("test", "testing", "testset", "eval", "evaluation"), "test"),
    **dict.fromkeys(("holdout", "heldout"), "test"),
}


def split_named(names: Iterable[str]) -> Purpose | None:
    """The split that some folder and file names speak of. "test" wins, else the last word does.

    A name such as train_test_split speaks of none.
    """
    each = (re.findall(r"[^\W\d_]+", name.lower().replace("held-", "held")) for name in names)
    said = ([_WORDS[word] for word in words if word in _WORDS] for words in each)
    found = [split for own in said if not {"train", "test"} <= set(own) for split in own]
    return "test" if "test" in found else found[-1] if found else None


def other_words(name: str) -> tuple[str, ...]:
    """What a name says besides a split and numbers."""
    return tuple(word for word in re.findall(r"[^\W\d_]+", name.lower()) if word not in _WORDS)


def without_splits(names: Iterable[str]) -> str:
    """The part of a path that does not name a split."""
    return "/".join(name for name in names if not split_named([name]))
