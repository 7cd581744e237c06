"""Which files of a speech data set on the Hub to download."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from trainloom.audio.decode import is_audio
from trainloom.errors import abridge
from trainloom.storage import hub, messages
from trainloom.storage.hub import pins
from trainloom.storage.hub.datasets import resolve_dataset
from trainloom.text import subsets
from trainloom.text.splits import split_from_names

_ARCHIVE = re.compile(r"\.(tar(\.\w+)?|tgz|zip|arrow)$")
_LISTING = re.compile(r"\.(csv|tsv|jsonl?|ndjson)(\.\w+)?$")
_RECORDS = re.compile(r"\.(jsonl?|ndjson)(\.\w+)?$")


def files_to_download(name: str, files: list[str]) -> Sequence[str]:
    """Of one subset: its parquet files if it has some, else its audio with the transcripts."""
    tables = [file for file in files if file.endswith(".parquet")]
    if pins.is_legacy(hub.HubName.parse(name)):
        return tables or files
    snapshot = resolve_dataset(name)
    files = [file for file in files if not file.startswith(".") and file != "README.md"]
    if listed := subsets.listed_subset(snapshot, files):
        tables = [file for file in tables if file in listed.files]
    if shards := [file for file in tables if posixpath.basename(file) != "metadata.parquet"]:
        return subsets.self_contained_files(snapshot, shards)
    if not any(map(_holds_audio, files)):  # ready tokens
        return subsets.self_contained_files(snapshot, list(filter(_RECORDS.search, files)) or files)
    if listed:
        files = _with_companions(snapshot, listed, files)
        if all(map(_ARCHIVE.search, files)):
            return subsets.self_contained_files(snapshot, files)
    files = subsets.without_other_splits(
        snapshot.name, files, _kind, lambda file: bool(_ARCHIVE.search(file))
    )
    if listed:
        return files
    by_audio = _subsets_of_audio(files)
    dropped = by_audio.keys() - subsets.one_subset(snapshot, by_audio)
    folders = tuple({"/".join(by_audio[file]) + "/" for file in dropped})
    return [file for file in files if not file.startswith(folders)]


def _holds_audio(file: str) -> bool:
    return is_audio(file) or bool(_ARCHIVE.search(file))


def _kind(file: str) -> str:
    return "audio" if _holds_audio(file) else PurePosixPath(file).suffix


def _with_companions(snapshot: hub.Snapshot, listed: subsets.Listed, files: list[str]) -> list[str]:
    """A README may list only the audio, or only the transcripts. This adds the other half."""
    chosen = listed.files
    kinds = set(map(_kind, chosen))
    folders = {folder for file in chosen for folder in PurePosixPath(file).parents}

    def is_companion(file: str) -> bool:
        path = PurePosixPath(file)
        if _kind(file) in kinds or listed.other_subsets & {*path.parts[:-1], path.stem}:
            return False
        return _holds_audio(file) or path.parent in folders or listed.subset in path.parts

    companions = [file for file in files if is_companion(file)]
    if not companions and all(map(_ARCHIVE.search, chosen)):
        return sorted(chosen)
    if purposes := subsets.listed_purposes(snapshot.name, listed):
        # These files name each other by path, so they cannot move into a folder for their split.
        unmarked = [
            file
            for file, purpose in purposes.items()
            if purpose != "train" and split_from_names(file.split("/")) in (None, "train")
        ]
        if unmarked:
            messages.warn_once(
                f"Left out of {snapshot.name}: {abridge(unmarked, 3)}. Its README holds them out, "
                "and their paths do not say so."
            )
        emptied = {posixpath.dirname(file) for file in chosen}
        chosen = purposes.keys() - unmarked
        emptied -= {str(folder).strip(".") for f in chosen for folder in PurePosixPath(f).parents}
        companions = [file for file in companions if posixpath.dirname(file) not in emptied]
    return sorted({*chosen, *companions})


def _subsets_of_audio(files: list[str]) -> dict[str, tuple[str, ...]]:
    """Folders of loose audio are as often speakers, so a subset needs a further sign.

    That is a listing or splits of its own, or a language code as its name.
    """
    listings = {
        PurePosixPath(file).parent
        for file in filter(_LISTING.search, files)
        if file.rpartition("/")[2].startswith(("metadata.", "manifest."))
        or split_from_names(file.split("/")[-1:])
        or ("/" in file and file.endswith((".csv", ".tsv", ".jsonl")))
    }

    def subset_of(file: str) -> tuple[str, ...]:
        path = PurePosixPath(file)
        if not is_audio(file):
            return subsets.subset_of(file)
        if (home := next((p for p in path.parents if p in listings), None)) is not None:
            return subsets.above_split(home.parts)
        folders = subsets.above_split(path.parts[:-1])
        if split_from_names(path.parts[:-1]):
            return folders
        ends = (n for n, folder in enumerate(folders, 1) if subsets.LANGUAGE.fullmatch(folder))
        return folders[: next(ends, 0)]

    return {file: subset_of(file) for file in filter(_holds_audio, files)}
