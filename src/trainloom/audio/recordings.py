"""A corpus's splits as the engine's examples, and `trainloom check` on them, for any recipe."""

import typing
from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trainloom.audio.corpus import Clip, Corpus, Part
from trainloom.audio.corpus.clip import BadRow
from trainloom.audio.corpus.hub_files import files_to_download
from trainloom.audio.corpus_checks import Entry, audit, find_unlisted
from trainloom.audio.store import ClipStore, Encoder, audio_digests
from trainloom.engine.config.schema import Purpose
from trainloom.engine.data.examples import Examples, Skipped
from trainloom.engine.data.prepare import C, Reader
from trainloom.engine.reporter import Findings, Reporter
from trainloom.errors import pluralize
from trainloom.storage.cache import digest
from trainloom.text.splits import split_from_names

# (clip, encoded length, seconds) -> label. Raises BadRow for an unusable clip.
Label = Callable[[Clip, int, float], str]


class Recordings(Examples):
    """Each example is a clip's encoded audio. Its label, such as its transcript, is in `texts`."""

    def __init__(self, part: Part, encoder: Encoder, label: Label, reporter: Reporter) -> None:
        self._store = store = ClipStore(part.clips, encoder, reporter)
        self.clips: list[Clip] = []
        self.texts: list[str] = []
        self._rows, self.skipped = [], list(part.skipped)
        sizes = store.facts[["rows", "seconds"]].tolist()
        for row, (clip, size) in enumerate(zip(part.clips, sizes, strict=True)):
            try:
                if row in store.errors:
                    raise BadRow(store.errors[row])
                self.texts.append(label(clip, *size))
            except BadRow as error:
                self.skipped.append(Skipped(clip.where, str(error)))
            else:
                self._rows.append(row)
                self.clips.append(clip)
        self.facts, self.groups = store.facts[self._rows], store.digests[self._rows]
        self.lengths = self.facts["seconds"]
        self.digests = np.array(list(map(digest, self.groups.tolist(), self.texts)), np.uint64)

    def __getitem__(self, index: int) -> Any:
        return self._store[self._rows[index]]

    def name(self, index: int) -> str:
        return self.clips[index].where


class SpeechReader(Reader[C]):
    """A subclass's settings have a `corpus` section."""

    unit = "seconds"

    @classmethod
    def corpus(cls, config: Any, path: Path, reporter: Reporter) -> Corpus:
        return Corpus(path, config.corpus, reporter)

    @classmethod
    @abstractmethod
    def recordings(
        cls, config: C, path: Path, part: Part, purpose: Purpose, reporter: Reporter
    ) -> Recordings:
        """One split of the corpus at `path`."""

    @classmethod
    def read(cls, config: C, path: Path, purpose: Purpose, reporter: Reporter) -> Recordings:
        corpus = cls.corpus(config, path, reporter)
        examples = cls.recordings(config, path, corpus.part_for(purpose), purpose, reporter)
        if purpose != "train":
            return examples
        examples.reserved = audio_digests(corpus.held_out())
        if not config.valid and (valid_part := corpus.part("valid")):
            if len(valid := cls.recordings(config, path, valid_part, "valid", reporter)):
                examples.valid = valid
            else:
                examples.skipped = [*examples.skipped, *valid.skipped]
        return examples

    @classmethod
    def hub_files(cls, name: str, files: list[str]) -> Sequence[str]:
        return files_to_download(name, files)

    @classmethod
    def check_data(cls, config: C, reporter: Reporter, transcribed: bool = True) -> Findings:
        layouts, parts = cls.all_splits(config, reporter)
        datasets = [
            (split, cls.recordings(config, path, part, split, reporter))
            for split, path, part in parts
        ]
        fields = list(Entry._fields[3:])
        entries = [
            Entry(split, clip, text, *facts)
            for split, examples in datasets
            for clip, text, facts in zip(
                examples.clips, examples.texts, examples.facts[fields].tolist(), strict=True
            )
        ]
        skipped = [vars(skip) for _, examples in datasets for skip in examples.skipped]
        findings = Findings({"usable": len(entries), "layouts": layouts})
        findings.facts = {"layout": ", ".join(layouts), "usable": pluralize(len(entries), "clip")}
        findings.add(
            "skipped", f"Skipped: {len(skipped):,}", skipped, "{where}: {why}", len(skipped)
        )
        folders = [Path(name) for name in (*config.train, *config.valid) if Path(name).is_dir()]
        find_unlisted(folders, [clip for *_, part in parts for clip in part.clips], findings)
        if entries:
            audit(entries, findings, transcribed)
        return findings

    @classmethod
    def all_splits(
        cls, config: C, reporter: Reporter
    ) -> tuple[list[str], list[tuple[Purpose, Path, Part]]]:
        """The layout names, and the (split, path, part) of each split of each corpus.

        Among several corpora, one without splits belongs to the split that its name gives.
        """
        layouts: set[str] = set()
        parts: list[tuple[Purpose, Path, Part]] = []
        named_splits = {split_from_names([Path(name).name]) for name in config.train}
        order = typing.get_args(Purpose)
        for index, name in enumerate([*config.train, *config.valid]):
            corpus = cls.corpus(config, path := cls.locate(name), reporter)
            layouts.update(corpus.layouts)
            if index >= len(config.train):
                parts.append(("valid", path, corpus.part_for("valid")))
                continue
            by_split = {split: part for split in order if (part := corpus.part(split))}
            if list(by_split) == ["train"] and "train" in named_splits:
                by_split = {split_from_names([Path(name).name]) or "train": by_split["train"]}
            parts += [(split, path, part) for split, part in by_split.items()]
        return sorted(layouts), sorted(parts, key=lambda split_part: order.index(split_part[0]))


def check_max_seconds(seconds: float, limit: float) -> None:
    if seconds > np.float32(limit):
        raise BadRow(
            f"{seconds:.1f} s is longer than --corpus.max-seconds {limit:g}. "
            "Cut it up with `trainloom segment`, or raise that."
        )
