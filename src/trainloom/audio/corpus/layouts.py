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
from trainloom.audio.decode import NAMES_AUDIO, is_audio
from trainloom.engine.config.schema import Purpose
from trainloom.errors import TrainloomError, abridge
from trainloom.text.splits import split_named

DEEPEST = 6  # folders below the one given
SNIFFED_BYTES, MOST_SNIFFED = 1 << 14, 100
_EXPECTED = (
    "a folder with a metadata.csv (file_name and text), audio files with a .txt beside each, "
    "or another layout of docs/corpora.md"
)
_CURES = {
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


_BESIDE = "audio with text beside it"
_BY_ENDING: dict[str, tuple[str, Reader]] = {
    "wav.scp": ("Kaldi", read_kaldi),
    ".data": ("Festvox", read_festvox),
    ".trans.txt": ("LibriSpeech", folders.read_librispeech),
    ".trn": ("KsponSpeech", read_script),
    ".parquet": ("parquet", _read_parquet),
    **dict.fromkeys((".jsonl", ".json", ".jsonl.gz", ".json.gz"), ("manifest", read_manifest)),
    **dict.fromkeys((".csv", ".tsv", ".psv", ".txt"), ("table", read_table)),
}


def find_sources(path: Path, config: CorpusConfig) -> list[Source]:
    """Only names below `path` say which split something is."""
    if not path.is_dir():
        if path.suffix == ".tsv" and _is_common_voice(path.parent):
            whole = path.name == "validated.tsv"
            read = common_voice.read_validated if whole else common_voice.read_listing
            return [Source(path, "Common Voice", read)]
        if source := _by_ending(path):
            return [source]
        cure = (
            "Use `trainloom segment` to cut it up" if is_audio(path.name) else f"Give {_EXPECTED}"
        )
        raise TrainloomError(f"{path} is not a corpus. {cure}.")
    found = list(_walk(path, (), config, set(), claimed=False))
    # Text beside the audio only counts for a split that has no listing.
    listed = {source.split or "train" for source in found if source.layout != _BESIDE}
    found = [one for one in found if one.layout != _BESIDE or (one.split or "train") not in listed]
    if not found:
        cures = (cure.format(one.name) for name, cure in _CURES.items() for one in path.glob(name))
        cure = next(cures, f"Give {_EXPECTED}")
        raise TrainloomError(f"{path} has no list of transcripts. {cure}.")
    languages = {str(one.path.parent): 0 for one in found if one.layout == "Common Voice"}
    if len(languages) > 1:
        raise TrainloomError(f"{path} holds several languages. Choose from: {abridge(languages)}.")
    return found


def _walk(
    folder: Path, below: tuple[str, ...], config: CorpusConfig, seen: set[Path], claimed: bool
) -> Iterator[Source]:
    if (real := folder.resolve()) in seen or len(below) > DEEPEST:
        return
    seen.add(real)
    try:
        entries = [one for one in os.scandir(folder) if not one.name.startswith((".", "__MACOSX"))]
    except OSError as error:
        raise TrainloomError(f"{folder}: {error.strerror}. Make it readable.") from None
    names = sorted(one.name for one in entries if not one.is_dir())
    own = _known_layout(folder, names, config) or _listings(folder, names)
    for source in own:
        yield replace(source, split=split_named([*below, source.split or ""]))
    pairs, textless = (
        folders.pair_up(() if own or claimed else names),
        config.text_column == NO_TEXT,
    )
    if any(pairs if textless else pairs.values()):
        # With transcripts, deeper folders are as often batches or chapters as they are speakers.
        named = [name for name in below if not split_named([name])]
        speaker = named[0] if len(named) == 1 or (named and textless) else ""
        read = functools.partial(folders.read_beside, speaker)
        yield Source(folder, _BESIDE, read, split_named(below))
    for name in sorted(one.name for one in entries if one.is_dir()):
        if not own or split_named([name]) or _has_metadata(folder / name):
            yield from _walk(folder / name, (*below, name), config, seen, claimed or bool(own))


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
            whole = Source(folder / "validated.tsv", "Common Voice", common_voice.read_validated)
            sources = [replace(whole, split="train"), *(s for s in sources if s.split != "train")]
        return sources
    if (folder / "Meta").is_dir() and (folder / "Transcriptions").is_dir():
        return [
            Source(path, "Kazakh Speech Corpus", folders.read_kazakh, split_named([path.name]))
            for path in sorted(folder.glob("Meta/[!.]*.csv"))
        ]
    marks = [name for name in names if name == "wav.scp" or name.endswith(".trans.txt")]
    marks += ["etc/txt.done.data"] if (folder / "etc/txt.done.data").is_file() else []
    return [source for name in marks if (source := _by_ending(folder / name))]


def _is_common_voice(folder: Path) -> bool:
    listings = (folder / name for name in ("validated.tsv", "train.tsv", "test.tsv"))
    return (folder / "clips").is_dir() and any("client_id" in _opening(one) for one in listings)


def _listings(folder: Path, names: Sequence[str]) -> list[Source]:
    transcripts = set(folders.pair_up(names).values())
    others = [name for name in names if not is_audio(name) and name not in transcripts]
    if len(others) > MOST_SNIFFED:  # then they are transcripts, and their audio is elsewhere
        others = [name for name in others if not name.endswith(".txt") or split_named([name])]
    found = [
        replace(source, split=split_named([name]))
        for name in others
        if (source := _by_ending(folder / name)) and _lists_clips(source)
    ]
    whole = [one for one in found if not one.split and one.layout != "parquet"]
    chosen = [one for one in whole if one.path.name.lower().startswith("metadata.")] or whole
    if len(chosen) > 1 and not any(one.split == "train" for one in found):
        several = abridge(one.path.name for one in chosen)
        raise TrainloomError(f"{folder} has several listings: {several}. Give the path of one.")
    return [one for one in found if one in chosen or one not in whole]


def _by_ending(path: Path) -> Source | None:
    kinds = (kind for ending, kind in _BY_ENDING.items() if path.name.lower().endswith(ending))
    return next((Source(path, *kind) for kind in kinds), None)


def _lists_clips(source: Source) -> bool:
    """Tells a listing from the other tables and JSON files that lie in data folders."""
    name = source.path.name.lower()
    if source.layout == "parquet" or re.fullmatch(r"metadata\.\w+", name):
        return True
    start = _opening(source.path)
    if source.layout == "manifest":
        if re.match(r"\W*\{\s*\n|[^{]*\[", start):  # one JSON document
            return "manifest" in name
        if '"sources"' in start and '"supervisions"' not in start:  # Lhotse's recordings alone
            return False
        return bool(NAMES_AUDIO.search(start) or re.search('"supervisions"|file_name', start))
    row = first_row(start.splitlines(), AudioFinder(source.path))
    if name.endswith(".txt"):  # where prose that mentions a file is no listing
        return bool(row and (row.delimiter in "|\t" or "file_name" in start))
    return bool(row or NAMES_AUDIO.search(start) or "file_name" in start)


def is_corpus(path: Path, config: CorpusConfig) -> bool:
    """As against plain text, or a folder of it."""
    if path.is_dir():
        return any(_walk(path, (), config, set(), claimed=False))
    source = _by_ending(path)
    return source is not None and (path.suffix.lower() != ".txt" or _lists_clips(source))


def unread_splits(sources: Sequence[Source]) -> list[Path]:
    """Files beside the listings, or in filelists/, that are named like a split which none is."""
    known = {"train", None, *(source.split for source in sources)}
    homes = sorted({one.path.parent for one in sources if one.layout in ("table", "manifest")})
    return [
        path
        for home in homes
        for path in sorted([*home.glob("[!.]*.*"), *home.glob("filelists/*")])
        if split_named([path.name]) not in known and _by_ending(path)
    ]


def _opening(path: Path) -> str:
    """A file's first lines. Their ASCII is right, whatever the encoding."""
    if not path.is_file():
        return ""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            return file.read(SNIFFED_BYTES).replace(b"\0", b"").decode("utf-8-sig", "ignore")
    except (OSError, EOFError, zlib.error) as error:
        raise TrainloomError(f"{path}: {error}. Copy it again, or make it readable.") from None
