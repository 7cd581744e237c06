"""Walking a folder to find its listings, and the split that each belongs to."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from trainloom.audio.config import NO_TEXT, CorpusConfig
from trainloom.audio.corpus import detection, folders, vctk
from trainloom.audio.corpus.annotations import discovery
from trainloom.audio.corpus.clip import Clip
from trainloom.audio.corpus.source import Source
from trainloom.audio.decode import is_audio
from trainloom.errors import TrainloomError, abridge
from trainloom.storage import watch
from trainloom.storage.outputs import is_run_or_model
from trainloom.text.splits import split_from_names

MAX_DEPTH = 6  # of folders below the corpus root
_EXPECTED = (
    "a folder with a metadata.csv (file_name and text), audio files with a .txt beside each, "
    "or another layout of docs/corpora.md"
)
_HINTS = {
    "*.xls": "Save {} as .xlsx or as CSV UTF-8",
    "*supervisions*.json*": "Put the recordings of {} beside it, under the matching name",
    "*.json": "If {} is the list, give its path",
}
_SIDECAR_LAYOUT = "audio with text beside it"
# The layouts that come one language at a time, and how far above a listing that folder is.
_LANGUAGE_LEVEL = {"Common Voice": 0, "Common Voice Spontaneous Speech": 0, "FLEURS": 0, "MLS": 1}

Detector = Callable[[Path, Sequence[str]], list[Source]]  # takes a folder and its files' names


class Contents(NamedTuple):
    sources: list[Source]
    unread_annotations: Sequence[Path] = ()


def find_contents(path: Path, config: CorpusConfig) -> Contents:
    """The listings at `path`. Only the names below `path` determine their splits."""
    if not path.is_dir():
        if source := discovery.source_of(path, config) or detection.source_of(path):
            return Contents([source])
        advice = (
            "Use `trainloom segment` to cut it up" if is_audio(path.name) else f"Give {_EXPECTED}"
        )
        raise TrainloomError(f"{path} is not a corpus. {advice}.")
    contents = _folder_contents(path, config)
    if not (sources := contents.sources):
        hints = (
            hint.format(file.name) for glob, hint in _HINTS.items() for file in path.glob(glob)
        )
        advice = next(hints, f"Give {_EXPECTED}")
        raise TrainloomError(f"{path} has no list of transcripts. {advice}.")
    for layout, level in _LANGUAGE_LEVEL.items():
        listings = (source.path for source in sources if source.layout == layout)
        languages = {os.path.normpath(file.parent / ("../" * level)): None for file in listings}
        if len(languages) > 1:
            choices = abridge(languages)
            raise TrainloomError(f"{path} holds several languages. Choose from: {choices}.")
    return contents


def is_corpus(path: Path, config: CorpusConfig) -> bool:
    """Whether `path` is a speech corpus, rather than plain text or a folder of it."""
    if path.is_dir():
        return bool(_folder_contents(path, config).sources)
    if discovery.source_of(path, config):
        return True
    source = detection.source_of(path)
    maybe_prose = source is not None and source.layout == "table" and path.suffix.lower() == ".txt"
    return source is not None and (not maybe_prose or detection.lists_clips(source))


def unread_splits(sources: Sequence[Source]) -> list[Path]:
    """Files beside the listings, or in filelists/, named like a split that has no listing."""
    known = {"train", None, *(source.split for source in sources)}
    listing_dirs = sorted(
        {source.path.parent for source in sources if source.layout in ("table", "manifest")}
    )
    return [
        path
        for folder in listing_dirs
        for path in sorted([*folder.glob("[!.]*.*"), *folder.glob("filelists/*")])
        if split_from_names([path.name]) not in known and detection.source_by_suffix(path)
    ]


def unread_workbooks(root: Path, sources: Sequence[Source]) -> list[Path]:
    """Those at the top of a corpus that list clips too."""
    read = {source.path for source in sources}
    names = sorted(path.name for path in root.iterdir() if path not in read)
    with contextlib.suppress(TrainloomError):  # a damaged one is no reason to stop
        return [source.path for source in detection.workbooks(root, names)]
    return []


def _folder_contents(root: Path, config: CorpusConfig) -> Contents:
    annotations = discovery.Discovery(config, lambda *args: find_contents(*args).sources)

    def detect(folder: Path, names: Sequence[str]) -> list[Source]:
        return (
            detection.known_layout(folder, names, config)
            or annotations.sources_in(folder, names)
            or detection.listings(folder, names)
        )

    sources = annotations.without_strays(
        _walk(root, (), detect, config, set(), under_listing=False)
    )
    # Exports often lie beside the corpus that they were made from, which would be read twice.
    exports = _walk(root, (), detection.exports, config, set(), under_listing=False)
    if not sources:
        sources = annotations.without_strays(exports)
    elif config.text_column == NO_TEXT and [s.layout for s in sources] == [_SIDECAR_LAYOUT]:
        sources = _with_speakers(exports, config) or sources  # one folder tells no speakers apart
    # Text beside the audio only counts for a split that has no listing.
    listed = {source.split or "train" for source in sources if source.layout != _SIDECAR_LAYOUT}
    sources = [
        source
        for source in sources
        if source.layout != _SIDECAR_LAYOUT or (source.split or "train") not in listed
    ]
    return Contents(sources, sorted(annotations.strays))


def _with_speakers(exports: Iterator[Source], config: CorpusConfig) -> list[Source]:
    """The exports, if they are readable and name speakers."""
    with contextlib.suppress(TrainloomError):
        sources = [source for source in exports if source.layout != _SIDECAR_LAYOUT]
        rows = (row for source in sources for row in source.read(source.path, config))
        if any(isinstance(row, Clip) and row.speaker for row in rows):
            return sources
    return []


def _walk(
    folder: Path,
    subpath: tuple[str, ...],
    detect: Detector,
    config: CorpusConfig,
    visited: set[Path],
    under_listing: bool,
) -> Iterator[Source]:
    if (real := folder.resolve()) in visited or len(subpath) > MAX_DEPTH:
        return
    if subpath and is_run_or_model(folder):
        return
    visited.add(real)
    watch.folder(folder)
    try:
        entries = [
            entry for entry in os.scandir(folder) if not entry.name.startswith((".", "__MACOSX"))
        ]
    except OSError as error:
        raise TrainloomError(f"{folder}: {error.strerror}. Make it readable.") from None
    for entry in entries:
        if not (entry.is_file() or entry.is_dir()):  # a link to a disk that is not mounted yet
            watch.file(entry.path)
    names = sorted(entry.name for entry in entries if not entry.is_dir())
    sources = detect(folder, names)
    for source in sources:
        yield replace(source, split=split_from_names([*subpath, source.split or ""]))
    listed = under_listing or bool(sources)
    if not listed and (audio_source := _audio_folder(folder, names, subpath, config)):
        yield audio_source
    for name in sorted(entry.name for entry in entries if entry.is_dir()):
        if not sources or split_from_names([name]) or _has_metadata(folder / name):
            yield from _walk(folder / name, (*subpath, name), detect, config, visited, listed)


def _audio_folder(
    folder: Path, names: Sequence[str], subpath: tuple[str, ...], config: CorpusConfig
) -> Source | None:
    """A folder whose audio no listing names."""
    if not (pairs := folders.pair_transcripts(names)):
        return None
    textless = config.text_column == NO_TEXT
    # Given the folder of speakers itself, a recipe that needs no text takes every file in it.
    wants_vctk = len(subpath) > 1 if textless else not any(pairs.values())
    if wants_vctk and vctk.is_speaker_folder(folder):
        return Source(folder, "VCTK", vctk.read_speaker, split_from_names(subpath))
    if not (textless or any(pairs.values())):
        return None
    # With transcripts, deeper folders are as often batches or chapters as they are speakers.
    named = [name for name in subpath if not split_from_names([name])]
    speaker = named[0] if len(named) == 1 or (named and textless) else ""
    read = functools.partial(folders.read_sidecars, speaker)
    return Source(folder, _SIDECAR_LAYOUT, read, split_from_names(subpath))


def _has_metadata(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ("metadata.csv", "metadata.jsonl"))
