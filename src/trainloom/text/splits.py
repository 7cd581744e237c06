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
# A shard's number and any hash after it; or a hash alone, which short words such as "face" are not.
_SHARD_MARKS = re.compile(
    r"[-_.]?\d+[-_]of[-_]\d+([-_.][0-9a-f]+(?![^-_.]))*"
    r"|(^|[-_.])(?=[a-f-]*\d|[a-f]{6})[0-9a-f]{4,}(-[0-9a-f]{4,})*(?![^-_.])",
    re.IGNORECASE,
)

_SUFFIX = re.compile(r"(\.(jsonl?|ndjson|txt|[ct]sv|tar))?\.(gz|bz2|xz|zst)$|\.\w+$")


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


def without_shard_marks(name: str) -> str:
    """test-00000-of-00001-ab12cd is test."""
    return _SHARD_MARKS.sub("", name)


def stem_and_suffix(name: str) -> tuple[str, str]:
    """The suffix includes any compression, and the stem has no shard marks."""
    stem = _SUFFIX.sub("", name)
    return without_shard_marks(stem), name[len(stem) :]


def without_splits(names: Iterable[str]) -> str:
    """The part of a path that does not name a split."""
    return "/".join(name for name in names if not split_from_names([name]))
