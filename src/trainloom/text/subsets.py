"""Choosing one subset of a data set on the Hub, and those of its splits that have a purpose."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple, NoReturn

from trainloom.errors import TrainloomError, abridge
from trainloom.storage import messages
from trainloom.storage.hub import HubName, Snapshot
from trainloom.storage.hub.cards import read_configs
from trainloom.storage.hub.datasets import PlacedFiles
from trainloom.text.splits import other_words, split_from_names, stem_and_suffix

MAX_CHOICES_SHOWN = 40
LANGUAGE = re.compile(r"[a-z]{2}([-_][A-Za-z]{2,4})?|[a-z]{3}_[A-Z][a-z]{3}")
_SHARD_FOLDER = re.compile(r"(part|chunk|shard|batch)?[-_=]?\d+|[A-Z]{2}")


class Listed(NamedTuple):
    """What a README lists of the chosen subset."""

    subset: str
    splits: dict[str, list[str]]  # the files of each. A split may have the name "".
    other_subsets: set[str]

    @property
    def files(self) -> set[str]:
        return {file for files in self.splits.values() for file in files}


def listed_subset(snapshot: Snapshot, files: Sequence[str]) -> Listed | None:
    """None if the README lists none of `files`. Refuses several subsets."""
    by_path = {snapshot.path_in_repository(file): file for file in files}
    configs, candidates = read_configs(snapshot), {}
    for subset, splits in configs.items():
        inside = {
            split: [by_path[path] for path in paths if path in by_path]
            for split, paths in splits.items()
        }
        if inside := {split: chosen for split, chosen in inside.items() if chosen}:
            candidates[subset] = Listed(subset, inside, set(configs) - {subset})
    if named := candidates.get(snapshot.name.folder):
        return named
    if len({frozenset(listed.files) for listed in candidates.values()}) > 1:
        _refuse(snapshot.name, candidates)
    return next(iter(candidates.values()), None)


def self_contained_files(snapshot: Snapshot, files: Sequence[str]) -> Sequence[str]:
    """The choice among files that each hold whole examples, as shards of text or tables do."""
    if not (listed := listed_subset(snapshot, files)):
        files = without_other_splits(snapshot.name, files)
        return one_subset(snapshot, {file: subset_of(file) for file in files})
    if not (purposes := listed_purposes(snapshot.name, listed)):
        return without_other_splits(snapshot.name, sorted(listed.files))
    places = {}
    for number, (file, purpose) in enumerate(sorted(purposes.items())):
        path = PurePosixPath(purpose, file)
        if any(split_from_names([part]) not in (None, purpose) for part in path.parts):
            path = PurePosixPath(purpose, f"{number:05d}{stem_and_suffix(path.name)[1]}")
        places[file] = str(path)
    return PlacedFiles(places)


def listed_purposes(name: HubName, listed: Listed) -> dict[str, str]:
    """What each file is for. Empty if the README does not tell the files apart."""
    if len(listed.splits) < 2:
        return {}
    purposes = {split: split_from_names([split]) for split in listed.splits}
    if "train" not in purposes.values():
        purposes = {split: purpose or "train" for split, purpose in purposes.items()}
    by_file: dict[str, str] = {
        file: purpose
        for purpose in ("train", "valid", "test")  # a file in two splits is held out
        for split, files in listed.splits.items()
        for file in (files if purposes[split] == purpose else ())
    }
    _report_left_out(name, [split for split, purpose in purposes.items() if not purpose])
    return by_file


def without_other_splits(
    name: HubName,
    files: Sequence[str],
    kind: Callable[[str], str] = lambda file: "",
    is_shard: Callable[[str], bool] = lambda file: True,
) -> list[str]:
    """Leaves out what stands beside a training split and is no known split, as other/ does.

    A folder with another `kind` of files than the training folder's is no split, and stays.
    """
    folders: dict[str, list[str]] = defaultdict(list)  # the files under each
    for file in files:
        for folder in PurePosixPath(file).parents[:-1]:
            folders[str(folder)].append(file)
    training_kinds: dict[str, set[str]] = defaultdict(set)
    for path, inside in folders.items():
        if _is_training_folder(posixpath.basename(path)):
            training_kinds[posixpath.dirname(path)].update(map(kind, inside))
    left_out = {
        f"{path}/": inside
        for path, inside in folders.items()
        if training_kinds.get(parent := posixpath.dirname(path), set()) & set(map(kind, inside))
        and not any(split_from_names(file.removeprefix(parent).split("/")) for file in inside)
    }
    left_out |= _shards_of_other_splits(filter(is_shard, files))
    _report_left_out(name, list(left_out))
    dropped = {file for inside in left_out.values() for file in inside}
    return [file for file in files if file not in dropped]


def subset_of(file: str) -> tuple[str, ...]:
    """The folders above a file's split, and then any language that is all of its name."""
    *folders, name = file.split("/")
    words = other_words(stem_and_suffix(name)[0])
    is_language = len(words) == 1 and len(words[0]) == 2 and words[0] in re.split(r"[_.-]", name)
    subset = above_split(folders)
    return (*subset, words[0]) if is_language and len(subset) == len(folders) else subset


def above_split(folders: Sequence[str]) -> tuple[str, ...]:
    ends = (
        depth
        for depth, folder in enumerate(folders)
        if split_from_names([folder]) or _SHARD_FOLDER.fullmatch(folder)
    )
    return tuple(folders[: next(ends, len(folders))])


def one_subset(snapshot: Snapshot, subsets: Mapping[str, tuple[str, ...]]) -> list[str]:
    """The files, given each one's subset. Refuses several subsets side by side."""
    named = set(subsets.values())
    outer = {subset[:depth] for subset in named for depth in range(len(subset))}
    training = {subsets[file] for file in subsets if split_from_names(file.split("/")) == "train"}
    top = min(named, key=len, default=())
    # Training splits below another one are variants of it, as small/train.jsonl is.
    if (
        top in training
        and (variants := training - {top})
        and all(s[: len(top)] == top for s in named)
    ):
        _report_left_out(snapshot.name, sorted("/".join(subset) + "/" for subset in variants))
        return one_subset(snapshot, {f: s for f, s in subsets.items() if s not in variants})
    if len(innermost := sorted(named - outer)) > 1:
        _refuse(snapshot.name, _names_of(innermost, snapshot))
    return list(subsets)


def _names_of(subsets: Collection[tuple[str, ...]], snapshot: Snapshot) -> list[str]:
    """Each subset's folder, or its last word where that also names files outside the folder."""
    homes: dict[str, set[str]] = defaultdict(set)  # where folders of each name are
    for folder in {posixpath.dirname(file) for file in snapshot.tree}:
        for path in (PurePosixPath(folder), *PurePosixPath(folder).parents):
            homes[path.name].add(str(path))
    last_words = [subset[-1] for subset in subsets]
    paths = [snapshot.path_in_repository("/".join(subset)) for subset in subsets]
    if len(set(last_words)) < len(last_words):
        return paths
    return [
        path if snapshot.folder or homes[word] == {path} else word
        for word, path in zip(last_words, paths, strict=True)
    ]


def _is_training_folder(name: str) -> bool:
    is_plain = not other_words(name) or "train" in re.split(r"[_.-]", name)
    return is_plain and split_from_names([name]) == "train"


def _shards_of_other_splits(files: Iterable[str]) -> dict[str, list[str]]:
    """Files whose names differ from a training file's only where that says `train`."""
    stems: dict[str, list[str]] = defaultdict(list)
    for file in files:
        folder, name = posixpath.split(file)
        if " " not in name:
            stem = re.sub(r"[_.-]?\d+", "", stem_and_suffix(name)[0])
            stems[posixpath.join(folder, stem)].append(file)
    patterns = [
        re.compile(f"{re.escape(match[1])}[^/]+{re.escape(match[2])}")
        for stem in stems
        if (match := re.fullmatch(r"(.*[/_.-]|)train([_.-][^/]*|)", stem))
    ]
    return {
        stem: inside
        for stem, inside in stems.items()
        if not split_from_names(stem.split("/")) and any(p.fullmatch(stem) for p in patterns)
    }


def _report_left_out(name: HubName, parts: Sequence[str]) -> None:
    if parts:
        messages.warn_once(
            f"Left out of {name}, as not its training, validation or test split: "
            f"{abridge(parts, 12)}. To use one, give its own path as more DATA."
        )


def _refuse(name: HubName, subsets: Iterable[str]) -> NoReturn:
    choices = [str(name._replace(folder=subset)) for subset in subsets]
    raise TrainloomError(
        f"{name} has {len(choices):,} subsets. Give one as DATA, or several to mix them: "
        f"{abridge(choices, MAX_CHOICES_SHOWN)}."
    )
