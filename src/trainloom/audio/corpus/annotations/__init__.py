"""Long recordings with time-aligned text: ELAN, Praat, subtitles, Audacity and Label Studio."""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from trainloom.audio.config import NO_TEXT, CorpusConfig
from trainloom.audio.corpus import folders
from trainloom.audio.corpus.annotations import formats, tier_choice
from trainloom.audio.corpus.annotations.document import Document
from trainloom.audio.corpus.annotations.formats import Format, format_of
from trainloom.audio.corpus.annotations.media import MediaIndex, is_media, media_beside
from trainloom.audio.corpus.annotations.reading import read_annotations
from trainloom.audio.corpus.clip import BadRow, Clip, Note, Rows
from trainloom.audio.corpus.source import Source
from trainloom.engine.config.schema import Purpose
from trainloom.errors import TrainloomError
from trainloom.text.splits import split_named

NO_TIER = ("-",)  # as --corpus.tier: annotation files are ignored
MAX_DEPTH = 6
PROBED_FILES = 3  # of each type in a subfolder, to learn whether a tree has annotations at all
Tree = Mapping[Path, Sequence[str]]  # each folder's file names
Files = dict[Path, Format]


def find_sources(folder: Path, names: Sequence[str], config: CorpusConfig) -> list[Source]:
    """The annotation files in and below `folder`, unless it is a corpus without them.

    Subfolders of `folder` that are named like splits are left for the caller to walk.
    """
    if config.tier == NO_TIER or (config.text_column == NO_TEXT and not config.tier):
        return []
    tree = dict(_walk(folder, set()))
    media = functools.cache(lambda: _media_index(folder, tree))
    claimed = {
        subfolder: file_names
        for subfolder, file_names in tree.items()
        if not split_named(subfolder.relative_to(folder).parts[:1])
    }
    probed = {path: _probe_names(file_names) for path, file_names in claimed.items()}
    if not any(_annotation_files({**probed, folder: names}, media)):
        return []
    files = dict(_annotation_files(claimed, media))
    if not media().paths and not {formats.ELAN, formats.LABEL_STUDIO} & {*files.values()}:
        return []
    notes: list[Note] = []
    if not _has_requested_tier(files, media(), config):
        corpus_paths = _other_corpus(folder, tree, files, config, notes)
        if any(folder == (path if path.is_dir() else path.parent) for path in corpus_paths):
            return []
        if corpus_paths:  # below. Labels here are still claimed, or they would pass as transcripts.
            files = {
                path: files[path] for path in _transcript_paths(folder, names) if path in files
            }
            claimed = {folder: tree[folder]}
    if not files:
        return []
    for subfolder, file_names in claimed.items():
        for path in _transcript_paths(subfolder, file_names):
            files.setdefault(path, formats.TRANSCRIPT)
    recordings = [path / name for path in claimed for name in claimed[path] if is_media(name)]
    return _sources_by_split(folder, files, media(), recordings, notes)


def without_strays(sources: list[Source], root: Path, config: CorpusConfig) -> list[Source]:
    """Drops annotated subfolders, such as the uncut originals, from a corpus of another layout."""
    annotated = [source for source in sources if getattr(source.read, "func", None) is _read]
    if config.tier or annotated == sources:
        return sources
    return [source for source in sources if source.path == root or source not in annotated]


def source_of(path: Path, config: CorpusConfig) -> Source | None:
    media = functools.cache(lambda: _media_index(path.parent, dict(_walk(path.parent, set(), 2))))
    if config.tier == NO_TIER or not (file_format := format_of(path, media)):
        return None
    read = functools.partial(_read, {path: file_format}, media(), [], [])
    return Source(path, file_format.layout, read)


def _walk(
    folder: Path, visited: set[str], depth: int = MAX_DEPTH
) -> Iterator[tuple[Path, list[str]]]:
    if (real := os.path.realpath(folder)) in visited or depth < 0:
        return
    visited.add(real)
    _, subfolders, names = next(os.walk(folder), ("", [], []))
    yield folder, sorted(name for name in names if not name.startswith("."))
    for name in sorted(subfolders):
        if not name.startswith((".", "__MACOSX")):
            yield from _walk(folder / name, visited, depth - 1)


def _media_index(folder: Path, tree: Tree) -> MediaIndex:
    paths = [path / name for path, names in tree.items() for name in names if is_media(name)]
    return MediaIndex(paths or media_beside(folder))


def _probe_names(names: Sequence[str]) -> list[str]:
    by_suffix = defaultdict(list)
    for name in names:
        by_suffix[name.rpartition(".")[2]].append(name)
    return [name for group in by_suffix.values() for name in group[:PROBED_FILES]]


def _annotation_files(tree: Tree, media: Callable[[], MediaIndex]) -> Iterator[tuple[Path, Format]]:
    suffixes = (*formats.BY_SUFFIX, *formats.SNIFFED_SUFFIXES)
    for folder, names in tree.items():
        for name in names:
            if name.lower().endswith(suffixes) and (file_format := format_of(folder / name, media)):
                yield folder / name, file_format


def _transcript_paths(folder: Path, names: Sequence[str]) -> list[Path]:
    return [folder / name for name in folders.pair_transcripts(names).values() if name]


def _has_requested_tier(files: Files, media: MediaIndex, config: CorpusConfig) -> bool:
    for path, file_format in files.items() if config.tier else ():
        with contextlib.suppress(TrainloomError, BadRow):
            documents = (
                doc for doc in file_format.parse(path, config) if isinstance(doc, Document)
            )
            tiers = [tier for document in documents for tier in document.tiers]
            if recording := media.named_like(path):
                tiers = [replace(tier, name=tier.name or recording.suffix) for tier in tiers]
            if any(tier_choice.is_requested(tier, name) for tier in tiers for name in config.tier):
                return True
    return False


def _other_corpus(
    folder: Path, tree: Tree, files: Files, config: CorpusConfig, notes: list[Note]
) -> list[Path]:
    """The listings and folders of plain transcripts that make a corpus without `files`."""
    from trainloom.audio.corpus import layouts  # it imports this module

    try:
        sources = layouts.find_sources(folder, replace(config, tier=NO_TIER))
    except TrainloomError:
        return []
    paths = []
    for source in sources:
        if source.path in files:
            continue
        if transcripts := _transcript_paths(source.path, tree.get(source.path, ())):
            if _mostly_plain(source.path, tree[source.path], transcripts, files):
                paths.append(source.path)
            continue
        try:  # a table of sessions or speakers names recordings too, but has no text
            if any(isinstance(row, Clip) for row in source.read(source.path, config)):
                paths.append(source.path)
        except TrainloomError as error:
            notes.append(Note(f"The annotation files are read, and not this listing: {error}"))
    return paths


def _mostly_plain(
    folder: Path, names: Sequence[str], transcripts: list[Path], files: Files
) -> bool:
    """Whether no fewer of a folder's recordings have a plain transcript than an annotation."""
    if any(path in files for path in transcripts):
        return False
    stems = {Path(name).stem for name in names if is_media(name)}
    annotated = stems.intersection(Path(name).stem for name in names if folder / name in files)
    return len(transcripts) >= len(annotated)


def _sources_by_split(
    folder: Path, files: Files, media: MediaIndex, recordings: list[Path], notes: list[Note]
) -> list[Source]:
    by_split: dict[Purpose | None, Files] = defaultdict(dict)
    for path, file_format in files.items():
        # Other files are named after a recording, where "test" is as likely to mean a sound check.
        name = path.name if file_format == formats.LABEL_STUDIO else ""
        by_split[split_named([*path.relative_to(folder).parts[:-1], name])][path] = file_format
    sources = []
    for split, split_files in by_split.items():
        layouts = [entry.layout for entry in formats.FORMATS if entry in split_files.values()]
        expected = recordings if len(by_split) == 1 else []
        read = functools.partial(_read, split_files, media, expected, notes)
        sources.append(Source(folder, " and ".join(layouts), read, split))
    return sources


def _read(
    files: Files,
    media: MediaIndex,
    expected: list[Path],
    notes: list[Note],
    path: Path,
    config: CorpusConfig,
) -> Rows:
    yield from notes
    yield from read_annotations(files, media, expected, config)
