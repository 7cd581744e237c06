"""A corpus's rows in the cache: read once, shared by processes, and kept until a file changes."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, get_args

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus import Corpus, Part
from trainloom.audio.corpus.clip import Clips, SkippedRows
from trainloom.engine.config.schema import Purpose
from trainloom.engine.reporter import Advance, Reporter
from trainloom.errors import TrainloomError
from trainloom.storage import watch
from trainloom.storage.arrays import Appender, Arrays, Build, Versions
from trainloom.storage.cache import entry, source_digest


class Listing(NamedTuple):
    layouts: list[str]
    parts: dict[Purpose, Part]


def read_listing(
    path: Path, config: CorpusConfig, purpose: Purpose | None, reporter: Reporter
) -> Listing:
    """The part to use for `purpose`, and with training data the held-out splits. None gives all."""
    settings = dataclasses.asdict(dataclasses.replace(config, cache_gb=None, max_seconds=1))
    only = None if purpose == "train" else purpose  # `train` reads what `check` does
    listing = entry("listings", os.path.abspath(path), str(path), settings, only)

    def is_current(arrays: Arrays) -> bool:
        is_same_code = arrays.index["source"] == source_digest()
        return is_same_code and watch.is_unchanged(arrays)

    versions = Versions(listing, is_current)
    if not (arrays := versions.find()):
        watched, messages = watch.Watch(), _Messages(reporter)
        with watch.watching(watched), messages.shown_on_error():
            corpus = Corpus(path, config, messages)
            corpus.scan_shards(only)  # before the lock is taken, so that all ranks take part
            arrays = versions.build(lambda: _read(corpus, only, watched, messages))
    _show(arrays.index["messages"], reporter)
    if purpose == "train":
        _show(arrays.index["training messages"], reporter)
        if refusal := arrays.index["training refusal"]:
            raise TrainloomError(refusal)
    clips = {split: Clips.stored(arrays, split) for split in arrays.index["splits"]}
    total = sum(map(len, clips.values()))
    parts = {
        split: Part(
            clips[split],
            SkippedRows.stored(arrays, f"{split} skipped"),
            name=f"{listing.name} {split}",
            version=arrays.path.stem,
            scope=f"{os.path.abspath(path)} {split}",
            share=len(clips[split]) / max(total, 1),
        )
        for split in clips
    }
    return Listing(arrays.index["layouts"], parts)


def _read(
    corpus: Corpus, only: Purpose | None, watched: watch.Watch, messages: "_Messages"
) -> Build:
    parts = {only: corpus.part_for(only)} if only else {}
    parts = parts or {split: corpus.part(split) for split in get_args(Purpose)}
    common, refusal = len(messages.held), ""
    if not only:
        try:
            corpus.part_for("train")
        except TrainloomError as error:
            refusal = str(error)

    def write(out: Appender) -> dict[str, Any]:
        for split, part in parts.items():
            for clip in part.clips:
                if not clip.member:
                    watch.media(clip.audio)
            Clips.of(part.clips).save(out, split)
            SkippedRows.of(part.skipped).save(out, f"{split} skipped")
        return {
            "splits": list(parts),
            "layouts": corpus.layouts,
            "messages": messages.held[:common],
            "training messages": messages.held[common:],
            "training refusal": refusal,
            "source": source_digest(),
            **watched.save(out),
        }

    return write


class _Messages(Reporter):
    """Holds notes and warnings back, since each command that uses the listing shows them."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self.held = reporter, list[tuple[bool, str]]()

    def note(self, text: str) -> None:
        self.held.append((False, text))

    def warn(self, text: str) -> None:
        self.held.append((True, text))

    @contextlib.contextmanager
    def task(self, label: str, total: int, done: int = 0) -> Iterator[Advance]:
        with self._reporter.task(label, total, done) as advance:
            yield advance

    @contextlib.contextmanager
    def shown_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            _show(self.held, self._reporter)
            raise


def _show(messages: list[tuple[bool, str]], reporter: Reporter) -> None:
    for is_warning, text in messages:
        (reporter.warn if is_warning else reporter.note)(text)
