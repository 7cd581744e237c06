"""Speech corpora in the layouts that people have, detected from their files."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.clip import Clip, Note
from trainloom.audio.corpus.layouts import Source, find_sources
from trainloom.audio.corpus.splits import split_named, without_splits
from trainloom.engine.data import Purpose, Skipped
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, abridge

__all__ = ["Clip", "Corpus", "Part", "files_to_download"]


@dataclass
class Part:
    """The rows of one split."""

    clips: list[Clip] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.clips or self.skipped)


class Corpus:
    """A folder or a listing. Each split is read when it is asked for, and no audio is decoded."""

    def __init__(self, path: Path, config: CorpusConfig, reporter: Reporter) -> None:
        self.path, self._config, self._reporter = path, config, reporter
        self._sources = find_sources(path, config)
        self._parts: dict[Source, dict[Purpose, Part]] = {}
        self.layouts = sorted({source.layout for source in self._sources})

    def part_for(self, purpose: Purpose) -> Part:
        """The split to train, validate or score on. A corpus without splits is all three."""
        asked = self._config.score_on if purpose == "test" else None
        orders: dict[Purpose, list[Purpose]] = {
            "train": ["train"],
            "valid": ["valid", "train"],
            "test": [asked] if asked else ["test", "valid", "train"],
        }
        found = ((split, self.part(split)) for split in orders[purpose])
        split, part = next((pair for pair in found if pair[1]), (asked or purpose, Part()))
        named = sorted({source.split or "" for source in self._sources} | self._splits_seen())
        if set(named) - {"", "train"}:
            if not part or (purpose == "valid" and split == "train"):
                wanted, others = asked or purpose, abridge(filter(None, named))
                raise TrainloomError(
                    f"{self.path} has no {wanted} split, only: {others}. "
                    "To use one of those anyway, give its own folder or listing."
                )
            self._reporter.note(f"Using the {split} split of {self.path}.")
        elif asked not in (None, "train"):
            raise TrainloomError(f"{self.path} has no splits. Drop --corpus.score-on.")
        elif purpose == "train" and _is_test_split(self.path):
            self._reporter.warn(f"{self.path} is a test split. Scores on it will mean nothing.")
        return part

    def part(self, split: Purpose) -> Part:
        """Rows that belong to no split are for training, unless some listing says it is."""
        named = [source for source in self._sources if source.split == split]
        unnamed = [source for source in self._sources if source.split is None]
        if named and unnamed and split == "train":
            left = abridge(self._name(source) for source in unnamed)
            self._reporter.note(f"{self.path} has a training split, so these are not read: {left}")
        part, seen = Part(), set[object]()
        for source in named or unnamed:
            own = self._read(source).get(split, Part())
            part.clips += [clip for clip in own.clips if (clip.place, clip.text) not in seen]
            part.skipped += own.skipped
            seen.update((clip.place, clip.text) for clip in own.clips)
        if split == "train":
            self._keep_apart(part)
        return part

    def _keep_apart(self, train: Part) -> None:
        held = {clip.place for split in ("valid", "test") for clip in self.part(split).clips}
        kept = [clip for clip in train.clips if clip.place not in held] if held else train.clips
        if leaked := len(train.clips) - len(kept):
            self._reporter.warn(
                f"{self.path} lists {leaked:,} training clips for validation or testing too. "
                "They are not trained on."
            )
        train.clips = kept

    def _read(self, source: Source) -> dict[Purpose, Part]:
        if source not in self._parts:
            parts: dict[Purpose, Part] = {}
            for row in source.read(source.path, self._config):
                if isinstance(row, Note):
                    self._reporter.note(row.text)
                elif isinstance(row, Skipped):
                    parts.setdefault(source.split or "train", Part()).skipped.append(row)
                else:
                    split = source.split or row.split or _folder_split(row, source) or "train"
                    parts.setdefault(split, Part()).clips.append(row)
            self._parts[source] = parts
        return self._parts[source]

    def _splits_seen(self) -> set[str]:
        return {split for parts in self._parts.values() for split in parts}

    def _name(self, source: Source) -> str:
        return os.path.relpath(source.path, self.path)


def files_to_download(name: str, files: list[str]) -> list[str]:
    """Of a data set on the Hub: its parquet files if it has some, but never of many languages."""
    tables = [file for file in files if file.endswith(".parquet")]
    subsets = sorted({without_splits(file.split("/")[:-1]) for file in tables})
    if len(subsets) > 1:
        choices = abridge((f"{name}/{subset}" for subset in subsets), 12)
        raise TrainloomError(f"{name} has several subsets. Choose from: {choices}.")
    return tables or files


def _is_test_split(path: Path) -> bool:
    siblings = (split_named([other.name]) for other in path.absolute().parent.glob("*"))
    return split_named([path.name]) == "test" and "train" in siblings


def _folder_split(clip: Clip, source: Source) -> Purpose | None:
    """For one metadata file above `train/` and `test/`, as Hugging Face allows."""
    if not source.path.name.lower().startswith("metadata."):
        return None
    below = clip.audio.removeprefix(os.path.join(source.path.parent, ""))
    return None if os.path.isabs(below) else split_named(below.split(os.sep)[:-1])
