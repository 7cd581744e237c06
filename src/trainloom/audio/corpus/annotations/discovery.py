"""Finding a folder's annotation files, and whether they or other transcripts are its corpus."""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from trainloom.audio.config import NO_TEXT, CorpusConfig
from trainloom.audio.corpus import folders
from trainloom.audio.corpus.annotations import formats, tier_choice
from trainloom.audio.corpus.annotations.document import Document
from trainloom.audio.corpus.annotations.formats import Format, format_of
from trainloom.audio.corpus.annotations.media import MediaIndex, is_media, media_beside
from trainloom.audio.corpus.annotations.reading import read_annotations
from trainloom.audio.corpus.clip import BadRow, Clip, Note, Reader, Rows
from trainloom.audio.corpus.source import Source
from trainloom.engine.config.schema import Purpose
from trainloom.errors import TrainloomError
from trainloom.storage import watch
from trainloom.storage.outputs import is_run_or_model
from trainloom.text.splits import split_from_names

NO_TIER = ("-",)  # as --corpus.tier: annotation files are ignored
MAX_DEPTH = 6
PROBED_FILES = 3  # of each type in a subfolder, to learn whether a tree has annotations at all
Tree = Mapping[Path, Sequence[str]]  # each folder's file names
Files = dict[Path, Format]


class Discovery:
    """One walk over a corpus, parents first. `find_sources` finds the other layouts' sources."""

    def __init__(
        self, config: CorpusConfig, find_sources: Callable[[Path, CorpusConfig], list[Source]]
    ) -> None:
        self._config, self._find_sources = config, find_sources
        self.strays: set[Path] = set()  # annotation files in a corpus of another layout

    def sources_in(self, folder: Path, names: Sequence[str]) -> list[Source]:
        """The annotation files in and below `folder`, unless it is a corpus without them.

        Subfolders of `folder` that are named like splits are left for the caller to walk.
        """
        config = self._config
        if config.tier == NO_TIER or (config.text_column == NO_TEXT and not config.tier):
            return []
        tree = dict(_walk(folder, set()))
        media = functools.cache(lambda: _media_index(folder, tree))
        claimed = {
            subfolder: file_names
            for subfolder, file_names in tree.items()
            if not split_from_names(subfolder.relative_to(folder).parts[:1])
        }
        probed = {path: _probe_names(file_names) for path, file_names in claimed.items()}
        probes = _annotation_files({**probed, folder: names}, media)
        if all(path in self.strays for path, _ in probes):
            return []
        files = dict(_annotation_files(claimed, media))
        if not media().paths and not {formats.ELAN, formats.LABEL_STUDIO} & {*files.values()}:
            return []
        notes: list[Note] = []
        is_requested = _has_requested_tier(files, media(), config)
        if not is_requested and self._has_other_corpus(folder, tree, files, notes):
            self.strays.update(files)
            return []
        for subfolder, file_names in claimed.items():
            for path in _transcript_paths(subfolder, file_names):
                files.setdefault(path, formats.TRANSCRIPT)
        recordings = [path / name for path in claimed for name in claimed[path] if is_media(name)]
        return _sources_by_split(folder, files, media(), recordings, notes)

    def without_strays(self, sources: Iterable[Source]) -> list[Source]:
        """Keeps a stray export from passing as a listing, and stray labels as a transcript."""
        kept = [source for source in sources if source.path not in self.strays]
        stray_folders, stray_rows = {path.parent for path in self.strays}, {*map(str, self.strays)}
        return [
            replace(source, read=functools.partial(_read_without, stray_rows, source.read))
            if source.path in stray_folders
            else source
            for source in kept
        ]

    def _has_other_corpus(self, folder: Path, tree: Tree, files: Files, notes: list[Note]) -> bool:
        """Whether listings or folders of plain transcripts make a corpus without `files`."""
        try:
            sources = self._find_sources(folder, replace(self._config, tier=NO_TIER))
        except TrainloomError:
            return False
        for source in sources:
            if source.path in files:
                continue
            if transcripts := _transcript_paths(source.path, tree.get(source.path, ())):
                if _mostly_plain(source.path, tree[source.path], transcripts, files):
                    return True
                continue
            try:  # a table of sessions or speakers names recordings too, but has no text
                if any(isinstance(row, Clip) for row in source.read(source.path, self._config)):
                    return True
            except TrainloomError as error:
                notes.append(Note(f"The annotation files are read, and not this listing: {error}"))
        return False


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
    watch.folder(folder)
    _, subfolders, names = next(os.walk(folder), ("", [], []))
    yield folder, sorted(name for name in names if not name.startswith("."))
    for name in sorted(subfolders):
        if not (name.startswith((".", "__MACOSX")) or is_run_or_model(folder / name)):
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
        by_split[split_from_names([*path.relative_to(folder).parts[:-1], name])][path] = file_format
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


def _read_without(stray_rows: set[str], read: Reader, path: Path, config: CorpusConfig) -> Rows:
    rows = read(path, config)
    return (row for row in rows if not (isinstance(row, Clip) and row.row in stray_rows))
