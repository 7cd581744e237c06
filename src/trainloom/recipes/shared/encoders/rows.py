"""Labelled texts in memory, from a file or from a folder with splits."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
import regex

from trainloom.engine.config.schema import Purpose
from trainloom.engine.data.examples import Examples, Skipped
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, abridge
from trainloom.storage.cache import digest
from trainloom.text import documents
from trainloom.text.decoding import inner_suffix
from trainloom.text.normalize import normalize

_UNDECODED = regex.compile(r"\p{Cs}")


class Row(NamedTuple):
    where: str
    texts: tuple[str, ...]  # one; or an anchor, its positive and any hard negatives
    labels: tuple[str, ...] = ()  # of the text, or one for each word
    words: tuple[tuple[int, int], ...] = ()  # where each starts and ends in the text


Read = Iterable[Row | Skipped]


class Rows(Examples):
    def __init__(self, read: Read) -> None:
        self.rows: list[Row] = []
        self.skipped = skipped = list[Skipped]()
        self.test: Rows | None = None  # with training data: the set's own test split
        for row in read:
            if isinstance(row, Skipped):
                skipped.append(row)
            elif any(map(_UNDECODED.search, (*row.texts, *row.labels))):
                skipped.append(Skipped(row.where, "it is not valid Unicode. Correct its text."))
            else:
                self.rows.append(row)
        self.lengths = np.array([sum(map(len, row.texts)) for row in self.rows], np.float32)
        self.digests = np.array([digest(*row[1:]) for row in self.rows], np.uint64)
        self.groups = np.array([text_key(row.texts[0]) for row in self.rows], np.uint64)

    def __getitem__(self, index: int) -> Row:
        return self.rows[index]

    def name(self, index: int) -> str:
        return self.rows[index].where


def text_key(text: str) -> int:
    """Equal for texts that differ only in case, spaces and punctuation."""
    return digest(normalize(text) or text.strip())


def files_in(path: Path) -> tuple[Path, list[PurePath]]:
    """A folder, and the names of the files under it that may be data."""
    if not path.is_dir():
        return path.parent, [PurePath(path.name)]
    names = (file.relative_to(path) for file in documents.list_files(path))
    return path, [name for name in names if not documents.is_metadata(name)]


def read_splits(
    path: Path,
    splits: dict[Purpose, list[PurePath]],
    read: Callable[[PurePath], Read],
    purpose: Purpose,
    reporter: Reporter,
) -> Rows:
    def read_split(split: Purpose) -> Rows:
        return Rows(row for name in splits.get(split, ()) for row in read(name))

    if purpose != "train" or "train" not in splits:
        preferred: list[Purpose] = [purpose, "test" if purpose == "valid" else "valid"]
        purpose = next(filter(splits.get, [*preferred, *splits]), purpose)
        if len(splits) > 1:
            reporter.note(f"Using the {purpose} split of {path}.")
        return read_split(purpose)
    rows, valid, test = read_split("train"), read_split("valid"), read_split("test")
    rows.valid, rows.test = valid if len(valid) else None, test
    rows.reserved = [*valid.groups.tolist(), *test.groups.tolist()]
    for split in sorted(splits.keys() - {"train"}):
        reporter.note(f"Held out as {split}: {abridge(map(str, splits[split]), 3)}.")
    return rows


def read_files(
    path: Path,
    suffixes: Sequence[str],
    read_file: Callable[[Path], Read],
    purpose: Purpose,
    reporter: Reporter,
) -> Rows:
    """Of a folder, the files with one of `suffixes`. A file by itself may have any."""
    root, names = files_in(path)
    usable = [x for x in names if has_suffix(x, suffixes) or not path.is_dir()]
    if not usable:
        raise TrainloomError(f"{path} has no file that ends in {', '.join(suffixes)}. Give one.")
    rows = read_splits(
        path, documents.by_split(usable), lambda x: read_file(root / x), purpose, reporter
    )
    reason = f"it does not end in {', '.join(suffixes)}. If it is data, give it by itself."
    unread = sorted(set(names) - set(usable))
    rows.skipped = [*rows.skipped, *(Skipped(str(root / name), reason) for name in unread)]
    return rows


def has_suffix(name: PurePath, suffixes: Sequence[str]) -> bool:
    return inner_suffix(Path(name)) in suffixes
