"""Common Voice: `clips/`, with `validated.tsv`, `train.tsv`, `dev.tsv` and `test.tsv`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import (
    BadRow,
    Clip,
    Clips,
    Note,
    Rows,
    read_listing_lines,
    read_long_listing,
)
from trainloom.audio.corpus.fields import text_field, to_clip
from trainloom.audio.corpus.finder import AudioFinder
from trainloom.audio.decode import AUDIO_EXTENSION, header_seconds
from trainloom.engine.data.examples import Skipped
from trainloom.errors import TrainloomError, pluralize
from trainloom.storage.cache import entry, read_memo, write_memo
from trainloom.text.normalize import normalize
from trainloom.text.table import Table

_AROUND_SENTENCE = ' "'


def read_listing(listing: Path, config: CorpusConfig) -> Rows:
    return without_reported(_all_rows(listing, config), listing.with_name("reported.tsv"), config)


def without_reported(
    rows: Iterable[Clip | Skipped | Note], path: Path, config: CorpusConfig
) -> Rows:
    """Skips the clips that `path` reports, by file or else by sentence."""
    reasons = _reasons_reported(path, config) if config.rejected == "skip" else {}
    for row in rows:
        if isinstance(row, Clip) and reasons:
            keys = Path(row.audio).stem, row.text.strip(_AROUND_SENTENCE)
            if reason := next(filter(None, map(reasons.get, keys)), None):
                advice = "--corpus.rejected use reads it."
                row = Skipped(row.where, f"{path.name} reports it ({reason}). {advice}")
        yield row


def _reasons_reported(path: Path, config: CorpusConfig) -> dict[str, str]:
    """Reasons by the stem of an audio file, or by sentence."""
    lines = read_listing_lines(path, config) if path.exists() else []
    if not any(line.strip() for line in lines):
        return {}
    table = Table.find(lines, ["audio_file", "path", "sentence"], quoted=False)
    if table is None:
        raise TrainloomError(
            f"{path} has no header with a sentence or audio_file column. "
            "Restore its first line, or ignore the file with --corpus.rejected use."
        )
    reasons = {}
    for _, cells in table.rows(lambda line: True):
        fields = dict(zip(table.header, cells, strict=False))
        stem = Path(fields.get("audio_file") or fields.get("path", "")).stem
        if key := stem or fields.get("sentence", "").strip(_AROUND_SENTENCE):
            reasons[key] = fields.get("reason") or "no reason given"
    return reasons


def _all_rows(listing: Path, config: CorpusConfig) -> Iterator[Clip | Skipped]:
    table = Table.find(read_long_listing(listing, config), ["path"], quoted=False)
    if table is None:
        raise TrainloomError(f"{listing} has no header with a path column. Restore its first line.")
    try:
        text = text_field(table.header, config)
    except BadRow as error:
        raise TrainloomError(f"{listing}:{table.header_line}: {error}") from None
    find = AudioFinder(listing, listing.with_name("clips"))
    for number, cells in table.rows(AUDIO_EXTENSION.search):
        fields = dict(zip(table.header, cells, strict=False))
        yield to_clip(fields, "path", text, f"{listing}:{number}", find, config)


def read_validated(listing: Path, config: CorpusConfig) -> Rows:
    """All validated clips except those of dev and test, and those that would leak them."""
    held_out = [
        row
        for path in (listing.with_name("dev.tsv"), listing.with_name("test.tsv"))
        if path.exists()
        for row in _all_rows(path, config)
        if isinstance(row, Clip)
    ]
    paths = {clip.audio for clip in held_out}
    speakers = {clip.speaker for clip in held_out} - {""}
    sentences = {normalize(clip.text) for clip in held_out}
    groups = {key: Clips() for key in ("clips", *config.keep_apart, "kept")}
    for row in _all_rows(listing, config):
        if isinstance(row, Skipped):
            yield row
        elif row.audio in paths:
            groups["clips"].append(row)
        elif "speakers" in groups and row.speaker in speakers:
            groups["speakers"].append(row)
        elif "sentences" in groups and normalize(row.text) in sentences:
            groups["sentences"].append(row)
        else:
            groups["kept"].append(row)
    candidates, groups["kept"] = groups["kept"], Clips()
    for kept in without_reported(candidates, listing.with_name("reported.tsv"), config):
        if isinstance(kept, Clip):
            groups["kept"].append(kept)
        yield kept

    listed = _listed_seconds(listing.with_name("clip_durations.tsv"), config)
    sizes = {key: _describe_size(clips, listed) for key, clips in groups.items()}
    lines = [f"  less the {key} of dev and test: {sizes[key]}" for key in groups if key != "kept"]
    lines += [f"  left to train on: {sizes['kept']}"]
    choices = "--corpus.keep-apart and --corpus.common-voice choose otherwise"
    yield Note("\n".join([f"Common Voice: {listing} ({choices})", *lines]))


def _listed_seconds(path: Path, config: CorpusConfig) -> dict[str, float]:
    """Clip durations by file name. Older releases have no such list."""
    rows = (
        line.split("\t") for line in (read_listing_lines(path, config) if path.exists() else [])
    )
    return {row[0]: int(row[1]) / 1000 for row in rows if len(row) > 1 and row[1].isdecimal()}


def _describe_size(clips: Sequence[Clip], listed: dict[str, float]) -> str:
    seconds = sum(listed.get(os.path.basename(clip.audio), 0) for clip in clips)
    if unlisted := [clip.audio for clip in clips if os.path.basename(clip.audio) not in listed]:
        memo = entry("durations", *map(os.path.abspath, unlisted))
        if (measured := read_memo(memo)) is None:
            with ThreadPoolExecutor() as pool:
                write_memo(memo, measured := sum(pool.map(header_seconds, unlisted)))
        seconds += measured
    return f"{seconds / 3600:,.2f} hours in {pluralize(len(clips), 'clip')}"
