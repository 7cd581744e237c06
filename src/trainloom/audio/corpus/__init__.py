"""Speech corpora in common layouts, detected from their files."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus import tar_files
from trainloom.audio.corpus.clip import Clip, Clips, MixedRows, Note, SkippedRows
from trainloom.audio.corpus.layouts import find_contents, is_corpus, unread_splits, unread_workbooks
from trainloom.audio.corpus.source import Source
from trainloom.engine.config.schema import Purpose
from trainloom.engine.data.examples import Skipped
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, abridge, pluralize
from trainloom.storage import watch
from trainloom.storage.jobs import divided
from trainloom.text.noise_tags import remove_noise_tags
from trainloom.text.splits import split_from_names, without_splits

__all__ = ["Clip", "Corpus", "Part", "is_corpus"]
SCANNING_THREADS = 4  # one waits for the store while another hashes


@dataclass(frozen=True)
class Part:
    """The rows of one split."""

    clips: Sequence[Clip] = ()
    skipped: Sequence[Skipped] = ()
    # Set for a part of a cached listing, so that what is derived from it can be cached too.
    name: str = ""  # stays the same when the corpus is edited
    version: str = ""  # does not
    scope: str = ""  # the same for any settings, since the files' hashes depend on none
    share: float = 1  # of the corpus's clips

    def __bool__(self) -> bool:
        return bool(self.clips or self.skipped)


class Corpus:
    """A folder or a listing. Each split is read when it is asked for, and no audio is decoded."""

    def __init__(self, path: Path, config: CorpusConfig, reporter: Reporter) -> None:
        self.path, self._config, self._reporter = path, config, reporter
        self._sources, unread_annotations = find_contents(path, config)
        self._parts: dict[Source, dict[Purpose, Part]] = {}
        self._collected: dict[Purpose, Part] = {}
        for source in self._sources:
            if not source.path.is_dir():
                watch.file(source.path)
                watch.folder(source.path.parent)
        self._shown_notes = set[str]()
        self._removed_tags, self._bracketed = Counter[str](), Counter[str]()  # not yet reported
        self.layouts = sorted({source.layout for source in self._sources})
        if unread_annotations:
            names = abridge(str(file.relative_to(path)) for file in unread_annotations)
            reporter.note(
                f"{path} has other transcripts, so these annotation files are not read: {names}. "
                "To read them instead, give --corpus.tier, or the path of one."
            )
        if path.is_dir() and (unread := unread_workbooks(path, self._sources)):
            reporter.warn(
                f"{abridge(map(str, unread))}: not read, since {path} has other transcripts. "
                "To read it in their place, give its path."
            )
        if path.is_dir() and (unread := unread_splits(self._sources)):
            reporter.warn(
                f"{abridge(map(str, unread))}: named like a split, but not read as one. "
                "To hold its clips out, list them with their text in test.csv or valid.csv."
            )
        tables = (
            source.path.parent
            for source in self._sources
            if source.layout == "parquet" or (source.layout == "Arrow" and source.split)
        )
        if len(subsets := sorted({without_splits(folder.parts) for folder in tables})) > 1:
            names = abridge(os.path.basename(subset) for subset in subsets)
            reporter.warn(f"{path} has several subsets, which are read as one: {names}.")

    def part_for(self, purpose: Purpose) -> Part:
        """The split to train, validate or score on. A corpus without splits is all three."""
        requested = self._config.score_on if purpose == "test" else None
        fallbacks: dict[Purpose, list[Purpose]] = {
            "train": ["train"],
            "valid": ["valid", "train"],
            "test": [requested] if requested else ["test", "valid", "train"],
        }
        candidates = ((split, self.part(split)) for split in fallbacks[purpose])
        split, part = next((pair for pair in candidates if pair[1]), (requested or purpose, Part()))
        named = sorted({source.split or "" for source in self._sources} | self._splits_seen())
        if set(named) - {"", "train"}:
            if not part or (purpose == "valid" and split == "train"):
                others = abridge(filter(None, named))
                raise TrainloomError(
                    f"{self.path} has no {requested or purpose} split, only: {others}. "
                    "To use one of those anyway, give its own folder or listing."
                )
            self._reporter.note(f"Using the {split} split of {self.path}.")
        elif requested not in (None, "train"):
            raise TrainloomError(f"{self.path} has no splits. Drop --corpus.score-on.")
        elif purpose == "train" and _is_test_split(self.path):
            self._reporter.warn(f"{self.path} is a test split. Scores on it will mean nothing.")
        return part

    def part(self, split: Purpose) -> Part:
        """One split. Rows without a split are training data, unless there is a training listing."""
        part = self._collect(split)
        self._report_tags()
        return part

    def scan_shards(self, split: Purpose | None) -> None:
        """Lists the tar shards of one split or of all, together with other processes that do."""
        sources = [source for source in self._sources if split and source.split == split]
        if shards := [source.shard for source in sources or self._sources if source.shard]:
            with self._reporter.task("Reading shards", len(shards)) as advance:
                divided(tar_files.scan, shards, advance, SCANNING_THREADS)

    def _collect(self, split: Purpose) -> Part:
        if split in self._collected:
            return self._collected[split]
        named = [source for source in self._sources if source.split == split]
        unnamed = [source for source in self._sources if source.split is None]
        training = [source for source in self._sources if source.split == "train"]
        if named and unnamed and split == "train":
            ignored = abridge(self._name(source) for source in unnamed)
            self._note_once(f"{self.path} has a training split, so these are not read: {ignored}")
        by_source = (self._read(source).get(split) for source in named or unnamed or training)
        part = _merged(list(filter(None, by_source)))
        self._collected[split] = self._without_held_out(part) if split == "train" else part
        return self._collected[split]

    def _without_held_out(self, train: Part) -> Part:
        held_out_by_file = defaultdict(list)
        for clip in itertools.chain(self._collect("valid").clips, self._collect("test").clips):
            held_out_by_file[clip.audio_key[0]].append(clip)
        if not held_out_by_file:
            return train
        kept = Clips(
            clip
            for clip in train.clips
            if not any(map(clip.overlaps, held_out_by_file.get(clip.audio_key[0], ())))
        )
        if leaked := len(train.clips) - len(kept):
            self._reporter.warn(
                f"{self.path} lists {leaked:,} training clips for validation or testing too. "
                "They are not trained on."
            )
        return Part(kept, train.skipped)

    def _read(self, source: Source) -> dict[Purpose, Part]:
        if source not in self._parts:
            rows, split_names, folders = MixedRows(), set[str](), set[str]()
            for row in source.read(source.path, self._config):
                rows.append(row)
                if isinstance(row, Clip):
                    split_names.add(row.split)
                    folders.add(os.path.dirname(row.audio))
            split_of = _splitter(split_names, folders, source)
            clips, skipped = (
                defaultdict[Purpose, Clips](Clips),
                defaultdict[Purpose, SkippedRows](SkippedRows),
            )
            for row in rows:
                if isinstance(row, Note):
                    self._note_once(row.text)
                elif isinstance(row, Skipped):
                    skipped[source.split or "train"].append(row)
                elif split := split_of(row):
                    clips[split].append(self._without_tags(row))
                else:
                    why = f"the split {row.split!r} is unknown. Write train, valid or test."
                    skipped["train"].append(Skipped(row.where, why))
            self._parts[source] = {
                split: Part(clips[split], skipped[split]) for split in {*clips, *skipped}
            }
        return self._parts[source]

    def _without_tags(self, clip: Clip) -> Clip:
        if self._config.noise_tags == "keep":
            return clip
        text, tags, bracketed = remove_noise_tags(clip.text)
        self._removed_tags.update(tags)
        self._bracketed.update(bracketed)
        return replace(clip, text=text) if tags else clip

    def _report_tags(self) -> None:
        sentences = []
        if self._removed_tags:
            count = pluralize(self._removed_tags.total(), "noise tag")
            sentences.append(
                f"Removed {count} from the text of {self.path}: {_tally(self._removed_tags)}. "
                "--corpus.noise-tags keep leaves them in."
            )
        if self._bracketed:
            sentences.append(
                f"Other bracketed text in {self.path} counts as spoken: {_tally(self._bracketed)}. "
                "Write <noise> for any that is not."
            )
        if sentences:
            self._reporter.note(" ".join(sentences))
        self._removed_tags.clear()
        self._bracketed.clear()

    def _note_once(self, text: str) -> None:
        if text not in self._shown_notes:
            self._shown_notes.add(text)
            self._reporter.note(text)

    def _splits_seen(self) -> set[str]:
        return {split for parts in self._parts.values() for split in parts}

    def _name(self, source: Source) -> str:
        return os.path.relpath(source.path, self.path)


def _merged(parts: Sequence[Part]) -> Part:
    """Leaves out the clips that an earlier part has too."""
    if len(parts) < 2:
        return parts[0] if parts else Part()

    def clips() -> Iterator[Clip]:
        return itertools.chain.from_iterable(part.clips for part in parts)

    keys = np.fromiter((hash((clip.audio_key, clip.text)) for clip in clips()), np.int64)
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    numbers = np.repeat(np.arange(len(parts)), [len(part.clips) for part in parts])
    kept = Clips(itertools.compress(clips(), numbers[first][inverse] == numbers))
    return Part(kept, SkippedRows(row for part in parts for row in part.skipped))


def _tally(counts: Counter[str]) -> str:
    return abridge((f"{name} ×{count:,}" for name, count in counts.most_common()), 12)


def _is_test_split(path: Path) -> bool:
    siblings = (split_from_names([other.name]) for other in path.absolute().parent.glob("*"))
    return path.stem == "test" or (split_from_names([path.name]) == "test" and "train" in siblings)


def _splitter(
    split_names: set[str], audio_folders: set[str], source: Source
) -> Callable[[Clip], Purpose | None]:
    """Assigns splits: by a held-out listing's name, else by a row's column, else by its folder."""
    columns = {name: split_from_names([name]) for name in split_names}
    listing_dir = os.path.join(source.path.parent, "")
    folders = {}
    if source.layout in ("table", "manifest") and not split_from_names([source.path.name]):
        for folder in audio_folders:
            relative = os.path.join(folder, "").removeprefix(listing_dir)
            folders[folder] = (
                None if os.path.isabs(relative) else split_from_names(relative.split(os.sep))
            )
    if len(set(folders.values())) < 2 and not source.path.name.lower().startswith("metadata."):
        folders = {}  # the user has listed one folder, whatever it is called

    def split_of(clip: Clip) -> Purpose | None:
        if source.split in ("valid", "test"):
            return source.split
        if clip.split and "train" in columns.values():
            return columns[clip.split]
        by_folder = folders.get(os.path.dirname(clip.audio)) if folders else None
        return columns[clip.split] or source.split or by_folder or "train"

    return split_of
