"""Which of one folder's files list clips, and the reader for each."""

import functools
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus import (
    common_voice,
    folders,
    lhotse,
    published,
    shards,
    spontaneous,
    spreadsheets,
)
from trainloom.audio.corpus.clip import Reader, Rows, read_listing_lines
from trainloom.audio.corpus.festvox import read_festvox
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.audio.corpus.headers import first_row
from trainloom.audio.corpus.kaldi import read_kaldi
from trainloom.audio.corpus.kspon import read_script
from trainloom.audio.corpus.manifests import read_manifest
from trainloom.audio.corpus.source import Source
from trainloom.audio.corpus.tables import read_table
from trainloom.audio.decode import AUDIO_EXTENSION, is_audio
from trainloom.errors import TrainloomError, abridge
from trainloom.text.decoding import read_head
from trainloom.text.splits import split_from_names

SNIFFED_BYTES, MAX_SNIFFED_FILES = 1 << 14, 100
_JSON_DOCUMENT = re.compile(r'\W*\{\s*\n|[^{]*\[|\s*\{\s*"[^"]*"\s*:\s*\{\s*"[^}]*"wav"')


def _read_columnar(path: Path, config: CorpusConfig) -> Rows:
    from trainloom.audio.corpus.parquet import read_columnar  # pyarrow is slow to import

    return read_columnar(path, config)


_MANIFEST_SUFFIXES = (".jsonl", ".json", ".jsonl.gz", ".json.gz", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv", ".psv", ".txt", *spreadsheets.SUFFIXES)
_LAYOUT_BY_SUFFIX: dict[str, tuple[str, Reader]] = {
    "wav.scp": ("Kaldi", read_kaldi),
    ".data": ("Festvox", read_festvox),
    ".trans.txt": ("LibriSpeech", folders.read_librispeech),
    ".trn": ("KsponSpeech", read_script),
    ".parquet": ("parquet", _read_columnar),
    ".arrow": ("Arrow", _read_columnar),
    **dict.fromkeys(_MANIFEST_SUFFIXES, ("manifest", read_manifest)),
    **dict.fromkeys(_TABLE_SUFFIXES, ("table", read_table)),
}


def source_of(path: Path) -> Source | None:
    """The reader for one file."""
    if path.suffix == ".tsv" and _is_common_voice(path.parent):
        validated = path.name == "validated.tsv"
        read = common_voice.read_validated if validated else common_voice.read_listing
        return Source(path, "Common Voice", read)
    return (
        shards.source_of(path)
        or _published_listing(path)
        or _supervisions(path)
        or source_by_suffix(path)
    )


def source_by_suffix(path: Path) -> Source | None:
    matches = (
        Source(path, layout, read)
        for suffix, (layout, read) in _LAYOUT_BY_SUFFIX.items()
        if path.name.lower().endswith(suffix)
    )
    return next(matches, None)


def known_layout(folder: Path, names: Sequence[str], config: CorpusConfig) -> list[Source]:
    """The listings of a layout whose file names are fixed."""
    if _is_common_voice(folder):
        sources = [
            Source(
                folder / name, "Common Voice", common_voice.read_listing, split_from_names([name])
            )
            for name in ("train.tsv", "dev.tsv", "test.tsv")
            if name in names
        ]
        if "validated.tsv" in names and config.common_voice == "validated":
            path = folder / "validated.tsv"
            held_out = [source for source in sources if source.split != "train"]
            return [Source(path, "Common Voice", common_voice.read_validated, "train"), *held_out]
        return sources
    if sources := shards.shar_sources(folder, names):
        return sources
    if (folder / "Meta").is_dir() and (folder / "Transcriptions").is_dir():
        return [
            Source(path, "Kazakh Speech Corpus", folders.read_kazakh, split_from_names([path.name]))
            for path in sorted(folder.glob("Meta/[!.]*.csv"))
        ]
    listings = [name for name in names if name == "wav.scp" or name.endswith(".trans.txt")]
    if (folder / "etc/txt.done.data").is_file():
        listings.append("etc/txt.done.data")
    return [source for name in listings if (source := source_by_suffix(folder / name))] or [
        replace(source, split=split_from_names([name]) if source.layout == "FLEURS" else None)
        for name in names
        if name.endswith((".tsv", "transcripts.txt"))
        and (source := _published_listing(folder / name))
    ]


def listings(folder: Path, names: Sequence[str]) -> list[Source]:
    """The tables and manifests that list clips, whatever they are called."""
    transcripts = set(folders.pair_transcripts(names).values())
    others = [name for name in names if not is_audio(name) and name not in transcripts]
    others = [name for name in others if not name.lower().endswith(spreadsheets.SUFFIXES)]
    if len(others) > MAX_SNIFFED_FILES:  # then they are transcripts, and their audio is elsewhere
        others = [name for name in others if not name.endswith(".txt") or split_from_names([name])]
    sources = [
        replace(source, split=split_from_names([name]))
        for name in others
        if (source := source_by_suffix(folder / name)) and lists_clips(source)
    ]
    if sources:
        listed = {None, "train", *(source.split for source in sources)}
        sources += [source for source in _documents(folder, names) if source.split not in listed]
    return _without_rivals(folder, sources)


def exports(folder: Path, names: Sequence[str]) -> list[Source]:
    """Forms that often lie beside another of the same corpus: Arrow, JSON, workbooks, tars."""
    if "state.json" in names and (arrow_files := _arrow_shards(folder / "state.json")):
        return [Source(folder / name, "Arrow", _read_columnar) for name in arrow_files]
    supervisions = [
        replace(source, split=split_from_names([name]))
        for name in names
        if "supervisions" in name and (source := _supervisions(folder / name))
    ]
    return (
        supervisions
        or _without_rivals(folder, workbooks(folder, names) or _documents(folder, names))
        or shards.webdataset_sources(folder, names)
    )


def workbooks(folder: Path, names: Sequence[str]) -> list[Source]:
    sources = (
        Source(folder / name, "table", read_table, split_from_names([name]))
        for name in names
        if name.lower().endswith(spreadsheets.SUFFIXES) and not name.startswith(("~$", "."))
    )
    return list(filter(lists_clips, sources))


def lists_clips(source: Source) -> bool:
    """Tells a listing from the other tables and JSON files that lie in data folders."""
    name = source.path.name.lower()
    if source.layout == "Arrow" or lhotse.recordings_beside(source.path):
        return False  # see `exports`
    if source.layout == "parquet" or re.fullmatch(r"metadata\.\w+", name):
        return True
    if name.endswith(spreadsheets.SUFFIXES):
        return spreadsheets.lists_clips(source.path)
    head = _head(source.path)
    if source.layout == "manifest":
        if '"sources"' in head and '"supervisions"' not in head:  # Lhotse's recordings alone
            return False
        if _JSON_DOCUMENT.match(head):
            return "manifest" in name
        return bool(AUDIO_EXTENSION.search(head) or re.search('"supervisions"|file_name', head))
    row = first_row(head.splitlines(), AudioFinder(source.path))
    if name.endswith(".txt"):  # prose that mentions a file is not a listing
        return bool(row and (row.delimiter in "|\t" or "file_name" in head))
    return bool(row or AUDIO_EXTENSION.search(head) or "file_name" in head)


def _without_rivals(folder: Path, sources: list[Source]) -> list[Source]:
    """Of the listings that name no split, keeps `metadata.*`. Refuses to guess among others."""
    unsplit = [source for source in sources if not source.split and source.layout != "parquet"]
    metadata = [source for source in unsplit if source.path.name.lower().startswith("metadata.")]
    chosen = metadata or unsplit
    if len(chosen) > 1 and not any(source.split == "train" for source in sources):
        listed = abridge(source.path.name for source in chosen)
        raise TrainloomError(f"{folder} has several listings: {listed}. Give the path of one.")
    return [source for source in sources if source in chosen or source not in unsplit]


def _published_listing(path: Path) -> Source | None:
    if re.fullmatch(r"\d+_\d+\.trans\.tsv", path.name):
        return Source(path, "LibriTTS", published.read_libritts)
    if spontaneous.is_listing(path.name):
        return Source(path, "Common Voice Spontaneous Speech", spontaneous.read_spontaneous)
    if published.is_mls(path):
        return Source(path, "MLS", published.read_mls)
    return Source(path, "FLEURS", published.read_fleurs) if published.is_fleurs(path) else None


def _supervisions(path: Path) -> Source | None:
    if recordings := lhotse.recordings_beside(path):
        return Source(path, "Lhotse", functools.partial(lhotse.read_supervisions, recordings))
    return None


def _documents(folder: Path, names: Sequence[str]) -> list[Source]:
    """JSON documents that name audio files. Very many of them describe one clip each."""
    candidates = [name for name in names if name.lower().endswith(_MANIFEST_SUFFIXES)]
    if len(candidates) > MAX_SNIFFED_FILES:
        return []
    return [
        Source(folder / name, "manifest", read_manifest, split_from_names([name]))
        for name in candidates
        if _JSON_DOCUMENT.match(head := _head(folder / name))
        and AUDIO_EXTENSION.search(head)
        and ('"sources"' not in head or '"supervisions"' in head)
    ]


def _arrow_shards(state: Path) -> list[str]:
    """The files that `save_to_disk` wrote. Those of `map` and `filter` may lie beside them."""
    if '"_data_files"' not in _head(state):
        return []
    try:
        entries = json.loads("\n".join(read_listing_lines(state, CorpusConfig())))["_data_files"]
        return [Path(entry["filename"]).name for entry in entries]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise TrainloomError(f"{state} is damaged. Save the data set again.") from None


def _is_common_voice(folder: Path) -> bool:
    listings = (folder / name for name in ("validated.tsv", "train.tsv", "test.tsv"))
    return (folder / "clips").is_dir() and any("client_id" in _head(path) for path in listings)


def _head(path: Path) -> str:
    return read_head(path, SNIFFED_BYTES) if path.is_file() else ""
