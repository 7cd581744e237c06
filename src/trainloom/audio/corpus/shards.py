"""Corpora in tar shards: WebDataset's samples, and Lhotse Shar's cuts."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainloom.audio.config import NO_TEXT, CorpusConfig
from trainloom.audio.corpus import tar_files
from trainloom.audio.corpus.clip import BadRow, Clip, Member, Rows
from trainloom.audio.corpus.fields import TEXT_COLUMNS, speaker_of, text_field
from trainloom.audio.corpus.json_rows import read_json_rows
from trainloom.audio.corpus.lhotse import CutReader
from trainloom.audio.corpus.manifests import refuse_rejected
from trainloom.audio.corpus.source import Source
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError
from trainloom.storage import watch
from trainloom.text.decoding import decode_lines
from trainloom.text.splits import split_from_names
from trainloom.text.table import column_name

_SHAR_CUTS = re.compile(r"cuts(\.\d+)\.jsonl(\.gz)?")


def webdataset_sources(folder: Path, names: Sequence[str]) -> list[Source]:
    return [
        Source(folder / name, "WebDataset", _read_samples, split_from_names([name]), folder / name)
        for name in names
        if tar_files.is_tar(name)
    ]


def shar_sources(folder: Path, names: Sequence[str]) -> list[Source]:
    """Empty unless the folder has Shar's cuts, and the audio of at least one of their shards."""
    cuts = [folder / name for name in names if _SHAR_CUTS.fullmatch(name)]
    if not any(_recordings_of(path).is_file() for path in cuts):
        return []
    return [Source(path, "Lhotse Shar", _read_cuts, None, _recordings_of(path)) for path in cuts]


def source_of(path: Path) -> Source | None:
    """One shard. Either of a Shar shard's two files stands for both."""
    cuts = re.sub(r"^recording(\.\d+)\.tar$", r"cuts\1.jsonl", path.name)
    names = [name for name in (f"{cuts}.gz", cuts) if path.with_name(name).is_file()]
    sources = shar_sources(path.parent, names) or webdataset_sources(path.parent, [path.name])
    return replace(sources[0], split=None) if sources else None


def _recordings_of(cuts: Path) -> Path:
    return cuts.with_name(_SHAR_CUTS.sub(r"recording\1.tar", cuts.name))


def _read_cuts(listing: Path, config: CorpusConfig) -> Rows:
    watch.file(shard := _recordings_of(listing))
    location, audio, _ = tar_files.contents_of(shard)
    names = {posixpath.splitext(name)[0]: name for name in audio}
    reader = CutReader(lambda name: name)
    for row, cut in read_json_rows(listing, config):
        try:
            if not isinstance(cut, dict):
                raise BadRow("not a JSON object. Write the shard again.")
            if not (name := names.get(posixpath.normpath(str(cut.get("id"))))):
                raise BadRow(f"{location} has no audio for its cut. Write the shard again.")
            if config.rejected == "skip":
                refuse_rejected(cut)
            for clip in reader.read(cut, row, f"{location}/{name}"):
                yield replace(clip, member=audio[name]) if isinstance(clip, Clip) else clip
        except BadRow as error:
            yield Skipped(row, str(error))


def _read_samples(shard: Path, config: CorpusConfig) -> Rows:
    location, audio, texts = tar_files.contents_of(shard)
    if not audio or not (texts or config.text_column == NO_TEXT):
        raise TrainloomError(
            f"{location} is not a WebDataset shard, in which each KEY.wav has a KEY.txt or "
            "KEY.json. If it is a corpus in another layout, unpack it."
        )
    by_key, audio_by_key = defaultdict(list), defaultdict(list)
    for name in texts:
        by_key[_key(name)].append(name)
    for name in audio:
        audio_by_key[_key(name)].append(name)
    for name, member in audio.items():
        own = [posixpath.splitext(name)[0] + suffix for suffix in tar_files.TEXT_SUFFIXES]
        # People's file names hold dots, which WebDataset takes for the start of a field's name.
        fields = [other for other in own if other in texts] or (
            by_key[_key(name)] if len(audio_by_key[_key(name)]) == 1 else []
        )
        try:
            yield _to_clip(location, name, member, {key: texts[key] for key in fields}, config)
        except (BadRow, TrainloomError) as error:
            yield Skipped(f"{location} ({name})", str(error))
    for key in sorted(by_key.keys() - audio_by_key.keys()):
        if key.rpartition("/")[2].lower() not in ("readme", "license", "licence"):
            yield Skipped(f"{location} ({by_key[key][0]})", "it has no audio. Add it to the shard.")


def _key(name: str) -> str:
    folder, base = posixpath.split(name)
    return posixpath.join(folder, base.partition(".")[0])


def _to_clip(
    location: str, name: str, member: Member, files: dict[str, bytes], config: CorpusConfig
) -> Clip:
    fields: dict[str, Any] = {}
    for file, content in files.items():
        text = " ".join(decode_lines(content, file, config.encoding, "--corpus.encoding")).strip()
        if file.lower().endswith(".json"):
            fields = _json_fields(text, file) | fields
        else:  # KEY.txt, or KEY.FIELD.txt beside others
            field = posixpath.splitext(file.removeprefix(_key(name)))[0]
            is_plain = posixpath.splitext(file)[0] in (posixpath.splitext(name)[0], _key(name))
            fields[TEXT_COLUMNS[0] if is_plain else column_name(field.strip("."))] = text
    if not (fields or config.text_column == NO_TEXT):
        raise BadRow("it has no transcript. Add a .txt of the same name to the shard.")
    words = fields.get(column := text_field(list(fields), config), "")
    if not isinstance(words, str) and type(words) is not int:
        raise BadRow(f"{column} is not text. Write it as a string.")
    return Clip(
        f"{location}/{name}", str(words), location, speaker=speaker_of(fields), member=member
    )


def _json_fields(text: str, file: str) -> dict[str, Any]:
    try:
        return {column_name(key): value for key, value in json.loads(text).items()}
    except (ValueError, AttributeError, RecursionError):
        raise BadRow(f"{file} is not a JSON object. Check its quotes and commas.") from None
