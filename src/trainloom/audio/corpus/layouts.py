"""Walking a folder to find its listings, the reader for each, and the split that it belongs to."""

import functools
import gzip
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trainloom.audio.config import NO_TEXT, CorpusConfig
from trainloom.audio.corpus import common_voice, folders
from trainloom.audio.corpus.clip import Reader, Rows
from trainloom.audio.corpus.festvox import read_festvox
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.audio.corpus.kaldi import read_kaldi
from trainloom.audio.corpus.kspon import read_script
from trainloom.audio.corpus.manifests import read_manifest
from trainloom.audio.corpus.tables import first_row, read_table
from trainloom.audio.decode import AUDIO_EXTENSION, is_audio
from trainloom.engine.config.schema import Purpose
from trainloom.errors import TrainloomError, abridge
from trainloom.text.splits import split_named

MAX_DEPTH = 6  # of folders below the corpus root
SNIFFED_BYTES, MAX_SNIFFED_FILES = 1 << 14, 100
_EXPECTED = (
    "a folder with a metadata.csv (file_name and text), audio files with a .txt beside each, "
    "or another layout of docs/corpora.md"
)
_HINTS = {
    "*.xls*": "Save {} as CSV UTF-8",
    "*.json": "If {} is the list, write it as one whole object a line",
}


@dataclass(frozen=True)
class Source:
    path: Path
    layout: str
    read: Reader
    split: Purpose | None = None


def _read_parquet(path: Path, config: CorpusConfig) -> Rows:
    from trainloom.audio.corpus.parquet import read_parquet  # pyarrow is slow to import

    return read_parquet(path, config)


_SIDECAR_LAYOUT = "audio with text beside it"
_LAYOUT_BY_SUFFIX: dict[str, tuple[str, Reader]] = {
    "wav.scp": ("Kaldi", read_kaldi),
    ".data": ("Festvox", read_festvox),
    ".trans.txt": ("LibriSpeech", folders.read_librispeech),
    ".trn": ("KsponSpeech", read_script),
    ".parquet": ("parquet", _read_parquet),
    **dict.fromkeys((".jsonl", ".json", ".jsonl.gz", ".json.gz"), ("manifest", read_manifest)),
    **dict.fromkeys((".csv", ".tsv", ".psv", ".txt"), ("table", read_table)),
}


def find_sources(path: Path, config: CorpusConfig) -> list[Source]:
    """The listings at `path`. Only the names below `path` determine their splits."""
    if not path.is_dir():
        if path.suffix == ".tsv" and _is_common_voice(path.parent):
            validated = path.name == "validated.tsv"
            read = common_voice.read_validated if validated else common_voice.read_listing
            return [Source(path, "Common Voice", read)]
        if source := _source_by_suffix(path):
            return [source]
        advice = (
            "Use `trainloom segment` to cut it up" if is_audio(path.name) else f"Give {_EXPECTED}"
        )
        raise TrainloomError(f"{path} is not a corpus. {advice}.")
    sources = list(_walk(path, (), config, set(), under_listing=False))
    # Text beside the audio only counts for a split that has no listing.
    listed = {source.split or "train" for source in sources if source.layout != _SIDECAR_LAYOUT}
    sources = [
        source
        for source in sources
        if source.layout != _SIDECAR_LAYOUT or (source.split or "train") not in listed
    ]
    if not sources:
        hints = (
            hint.format(file.name) for glob, hint in _HINTS.items() for file in path.glob(glob)
        )
        advice = next(hints, f"Give {_EXPECTED}")
        raise TrainloomError(f"{path} has no list of transcripts. {advice}.")
    languages = {
        str(source.path.parent): 0 for source in sources if source.layout == "Common Voice"
    }
    if len(languages) > 1:
        raise TrainloomError(f"{path} holds several languages. Choose from: {abridge(languages)}.")
    return sources


def _walk(
    folder: Path,
    subpath: tuple[str, ...],
    config: CorpusConfig,
    visited: set[Path],
    under_listing: bool,
) -> Iterator[Source]:
    if (real := folder.resolve()) in visited or len(subpath) > MAX_DEPTH:
        return
    visited.add(real)
    try:
        entries = [
            entry for entry in os.scandir(folder) if not entry.name.startswith((".", "__MACOSX"))
        ]
    except OSError as error:
        raise TrainloomError(f"{folder}: {error.strerror}. Make it readable.") from None
    names = sorted(entry.name for entry in entries if not entry.is_dir())
    sources = _known_layout(folder, names, config) or _listings(folder, names)
    for source in sources:
        yield replace(source, split=split_named([*subpath, source.split or ""]))
    pairs = folders.pair_transcripts(() if sources or under_listing else names)
    textless = config.text_column == NO_TEXT
    if any(pairs if textless else pairs.values()):
        # With transcripts, deeper folders are as often batches or chapters as they are speakers.
        named = [name for name in subpath if not split_named([name])]
        speaker = named[0] if len(named) == 1 or (named and textless) else ""
        read = functools.partial(folders.read_sidecars, speaker)
        yield Source(folder, _SIDECAR_LAYOUT, read, split_named(subpath))
    for name in sorted(entry.name for entry in entries if entry.is_dir()):
        if not sources or split_named([name]) or _has_metadata(folder / name):
            yield from _walk(
                folder / name, (*subpath, name), config, visited, under_listing or bool(sources)
            )


def _has_metadata(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ("metadata.csv", "metadata.jsonl"))


def _known_layout(folder: Path, names: Sequence[str], config: CorpusConfig) -> list[Source]:
    if _is_common_voice(folder):
        sources = [
            Source(folder / name, "Common Voice", common_voice.read_listing, split_named([name]))
            for name in ("train.tsv", "dev.tsv", "test.tsv")
            if name in names
        ]
        if "validated.tsv" in names and config.common_voice == "validated":
            path = folder / "validated.tsv"
            held_out = [source for source in sources if source.split != "train"]
            return [Source(path, "Common Voice", common_voice.read_validated, "train"), *held_out]
        return sources
    if (folder / "Meta").is_dir() and (folder / "Transcriptions").is_dir():
        return [
            Source(path, "Kazakh Speech Corpus", folders.read_kazakh, split_named([path.name]))
            for path in sorted(folder.glob("Meta/[!.]*.csv"))
        ]
    listings = [name for name in names if name == "wav.scp" or name.endswith(".trans.txt")]
    if (folder / "etc/txt.done.data").is_file():
        listings.append("etc/txt.done.data")
    return [source for name in listings if (source := _source_by_suffix(folder / name))]


def _is_common_voice(folder: Path) -> bool:
    listings = (folder / name for name in ("validated.tsv", "train.tsv", "test.tsv"))
    return (folder / "clips").is_dir() and any(
        "client_id" in _read_head(listing) for listing in listings
    )


def _listings(folder: Path, names: Sequence[str]) -> list[Source]:
    transcripts = set(folders.pair_transcripts(names).values())
    others = [name for name in names if not is_audio(name) and name not in transcripts]
    if len(others) > MAX_SNIFFED_FILES:  # then they are transcripts, and their audio is elsewhere
        others = [name for name in others if not name.endswith(".txt") or split_named([name])]
    sources = [
        replace(source, split=split_named([name]))
        for name in others
        if (source := _source_by_suffix(folder / name)) and _lists_clips(source)
    ]
    unsplit = [source for source in sources if not source.split and source.layout != "parquet"]
    metadata = [source for source in unsplit if source.path.name.lower().startswith("metadata.")]
    chosen = metadata or unsplit
    if len(chosen) > 1 and not any(source.split == "train" for source in sources):
        listed = abridge(source.path.name for source in chosen)
        raise TrainloomError(f"{folder} has several listings: {listed}. Give the path of one.")
    return [source for source in sources if source in chosen or source not in unsplit]


def _source_by_suffix(path: Path) -> Source | None:
    matches = (
        Source(path, layout, read)
        for suffix, (layout, read) in _LAYOUT_BY_SUFFIX.items()
        if path.name.lower().endswith(suffix)
    )
    return next(matches, None)


def _lists_clips(source: Source) -> bool:
    """Tells a listing from the other tables and JSON files that lie in data folders."""
    name = source.path.name.lower()
    if source.layout == "parquet" or re.fullmatch(r"metadata\.\w+", name):
        return True
    head = _read_head(source.path)
    if source.layout == "manifest":
        if re.match(r"\W*\{\s*\n|[^{]*\[", head):  # one JSON document
            return "manifest" in name
        if '"sources"' in head and '"supervisions"' not in head:  # Lhotse's recordings alone
            return False
        return bool(AUDIO_EXTENSION.search(head) or re.search('"supervisions"|file_name', head))
    row = first_row(head.splitlines(), AudioFinder(source.path))
    if name.endswith(".txt"):  # prose that mentions a file is not a listing
        return bool(row and (row.delimiter in "|\t" or "file_name" in head))
    return bool(row or AUDIO_EXTENSION.search(head) or "file_name" in head)


def is_corpus(path: Path, config: CorpusConfig) -> bool:
    """Whether `path` is a speech corpus, rather than plain text or a folder of it."""
    if path.is_dir():
        return any(_walk(path, (), config, set(), under_listing=False))
    source = _source_by_suffix(path)
    return source is not None and (path.suffix.lower() != ".txt" or _lists_clips(source))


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
        if split_named([path.name]) not in known and _source_by_suffix(path)
    ]


def _read_head(path: Path) -> str:
    """A file's first lines. ASCII characters decode correctly whatever the encoding."""
    if not path.is_file():
        return ""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            return file.read(SNIFFED_BYTES).replace(b"\0", b"").decode("utf-8-sig", "ignore")
    except (OSError, EOFError, zlib.error) as error:
        raise TrainloomError(f"{path}: {error}. Copy it again, or make it readable.") from None
