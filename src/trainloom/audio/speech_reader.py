"""What the readers of all speech recipes share: a corpus's splits, and `trainloom check`."""

import typing
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trainloom.audio.clip_pieces import audio_digests
from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus import Part, tar_files
from trainloom.audio.corpus.detection import source_by_suffix
from trainloom.audio.corpus.hub_files import files_to_download
from trainloom.audio.corpus_checks import Entries, audit, find_unlisted
from trainloom.audio.listing import read_listing
from trainloom.audio.recordings import Recordings
from trainloom.engine.config.schema import Purpose
from trainloom.engine.data.prepare import C, Reader
from trainloom.engine.reporter import Findings, Reporter
from trainloom.errors import TrainloomError, pluralize
from trainloom.storage import hub, remote
from trainloom.text.splits import split_from_names


class SpeechReader(Reader[C]):
    """A subclass's settings have a `corpus` section."""

    unit = "seconds"

    @classmethod
    def corpus_config(cls, config: Any) -> CorpusConfig:
        return config.corpus

    @classmethod
    @abstractmethod
    def recordings(
        cls, config: C, path: Path, part: Part, purpose: Purpose, reporter: Reporter
    ) -> Recordings:
        """One split of the corpus at `path`."""

    @classmethod
    def read(cls, config: C, path: Path, purpose: Purpose, reporter: Reporter) -> Recordings:
        parts = read_listing(path, cls.corpus_config(config), purpose, reporter).parts
        examples = cls.recordings(config, path, parts[purpose], purpose, reporter)
        if purpose != "train":
            return examples
        held_out = (
            audio_digests(part.clips, part.scope) for part in (parts["valid"], parts["test"])
        )
        examples.reserved = np.concatenate(list(held_out)).tolist()
        if not config.valid and (valid_part := parts["valid"]):
            if len(valid := cls.recordings(config, path, valid_part, "valid", reporter)):
                examples.valid = valid
            else:
                examples.skipped = [*examples.skipped, *valid.skipped]
        return examples

    @classmethod
    def hub_files(cls, name: str, files: list[str]) -> Sequence[str]:
        return files_to_download(name, files)

    @classmethod
    def is_streamed(cls, file: str) -> bool:
        return tar_files.is_tar(file)

    @classmethod
    def locate(cls, name: str) -> Path:
        """A listing in a store comes with the folder around it, which has its audio."""
        folder, _, file = name.rpartition("/")
        source = source_by_suffix(Path(file)) if remote.is_url(folder) else None
        if not source or source.layout in ("parquet", "Arrow") or hub.is_hub_name(name):
            return super().locate(name)
        remote.check_url(name)
        if not (path := super().locate(folder) / file).exists():
            raise TrainloomError(f"{name} does not exist. Check the URL.")
        return path

    @classmethod
    def check_data(cls, config: C, reporter: Reporter, transcribed: bool = True) -> Findings:
        layouts, parts = cls.all_splits(config, reporter)
        datasets = [
            (split, cls.recordings(config, path, part, split, reporter))
            for split, path, part in parts
        ]
        skipped = [vars(skip) for _, examples in datasets for skip in examples.skipped]
        usable = sum(len(examples) for _, examples in datasets)
        findings = Findings({"usable": usable, "layouts": layouts})
        findings.facts = {"layout": ", ".join(layouts), "usable": pluralize(usable, "clip")}
        findings.add(
            "skipped", f"Skipped: {len(skipped):,}", skipped, "{where}: {why}", len(skipped)
        )
        folders = list(dict.fromkeys(path for _, path, _ in parts if path.is_dir()))
        find_unlisted(folders, (clip for *_, part in parts for clip in part.clips), findings)
        if usable:
            audit(Entries(datasets, reporter), findings, transcribed)
            cls.check_examples(config, [x for _, x in datasets if len(x)], findings, reporter)
        return findings

    @classmethod
    def check_examples(
        cls, config: C, datasets: Sequence[Recordings], findings: Findings, reporter: Reporter
    ) -> None:
        """Add what matters to this recipe alone."""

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
            path, is_valid = cls.locate(name), index >= len(config.train)
            purpose: Purpose | None = "valid" if is_valid else None
            listing = read_listing(path, cls.corpus_config(config), purpose, reporter)
            layouts.update(listing.layouts)
            if is_valid:
                parts.append(("valid", path, listing.parts["valid"]))
                continue
            by_split = {split: part for split, part in listing.parts.items() if part}
            if list(by_split) == ["train"] and "train" in named_splits:
                by_split = {split_from_names([Path(name).name]) or "train": by_split["train"]}
            parts += [(split, path, part) for split, part in by_split.items()]
        return sorted(layouts), sorted(parts, key=lambda split_part: order.index(split_part[0]))
