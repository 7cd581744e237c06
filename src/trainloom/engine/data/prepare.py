"""Reading a command's data sets, and reporting the skipped examples. It needs no PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from trainloom.engine.config.schema import Config, Purpose
from trainloom.engine.data.examples import Examples, Skipped, Split, hold_out
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, pluralize
from trainloom.storage import hub, remote
from trainloom.storage.hub.datasets import PlacedFiles, download_dataset, resolve_dataset
from trainloom.storage.remote_copy import local_copy

C = TypeVar("C", bound=Config)
Splits = Mapping[Purpose, Split]
MAX_SKIPPED_SHOWN = 20  # skipped examples named on the terminal, for each data set


class Reader(ABC, Generic[C]):
    """The part of a recipe that reads data."""

    unit: ClassVar[str] = "examples"  # what `Examples.lengths` and `--batch.length` count
    hub_tags: ClassVar[tuple[str, ...]] = ()  # preferred to a Hub data set's main branch, in order

    @classmethod
    @abstractmethod
    def read(cls, config: C, path: Path, purpose: Purpose, reporter: Reporter) -> Examples:
        """A data set's split for `purpose`, through the cache. Scoring keeps all that it can."""

    @classmethod
    def held_out(cls, config: C, sets: Sequence[Examples], reporter: Reporter) -> np.ndarray:
        """A mask of the examples to validate on, when there is no --valid."""
        return hold_out(sets, config.validation)

    @classmethod
    def extras(cls, config: C, examples: int, reporter: Reporter) -> Examples | None:
        """Synthetic examples to add to `examples` real ones in training, never in validation."""
        return None

    @classmethod
    def fit(cls, config: C, train: Split, reporter: Reporter) -> Mapping[str, bytes]:
        """Fit assets to the training data. Called once for a run, never on resuming."""
        return {}

    @classmethod
    def encode(
        cls, config: C, assets: Mapping[str, bytes], splits: Splits, reporter: Reporter
    ) -> Splits:
        """Convert the splits where that depends on the assets, as documents to passages."""
        return splits

    @classmethod
    def hub_files(cls, name: str, files: list[str]) -> Sequence[str]:
        """Which files of a data set on the Hub to download."""
        return files

    @classmethod
    def hub_snapshot(cls, name: str) -> hub.Snapshot:
        """The commit and the files that are read for a Hub name. No data is downloaded."""
        snapshot = resolve_dataset(name, cls.hub_tags)
        if not (chosen := cls.hub_files(name, list(snapshot.files))):
            raise TrainloomError(f"{name} has no files that can be used. Check the name.")
        places = chosen.places if isinstance(chosen, PlacedFiles) else {}
        return replace(snapshot.only(chosen), places=places)

    @classmethod
    def is_streamed(cls, file: str) -> bool:
        """Whether `read` takes a pointer in place of this file of a remote data set."""
        return False

    @classmethod
    def locate(cls, name: str) -> Path:
        if hub.is_hub_name(name):
            snapshot = cls.hub_snapshot(name)
            streamed = list(filter(cls.is_streamed, snapshot.files)) if remote.is_url(name) else []
            return download_dataset(snapshot, streamed)
        if remote.is_url(name):
            return local_copy(name, cls.is_streamed)
        if not Path(name).exists():
            raise TrainloomError(f"{name} does not exist. Check the path.")
        return Path(name)


@dataclass(frozen=True)
class Prepared:
    train: Split
    valid: Split
    skipped: list[Skipped]

    @property
    def splits(self) -> dict[str, Split]:
        return {"training": self.train, "validation": self.valid}

    def encoded(
        self,
        recipe_class: type[Reader[C]],
        config: C,
        assets: Mapping[str, bytes],
        reporter: Reporter,
    ) -> "Prepared":
        splits = recipe_class.encode(
            config, assets, {"train": self.train, "valid": self.valid}, reporter
        )
        known, sets = set(self.skipped), splits["train"].sets
        skipped = [skip for examples in sets for skip in examples.skipped if skip not in known]
        return Prepared(splits["train"], splits["valid"], [*self.skipped, *skipped])

    def summary(self, unit: str) -> dict[str, str]:
        return {
            name: f"{pluralize(len(split), 'example')}, "
            f"{split.lengths.sum(dtype=float):,.0f} {unit}"
            for name, split in self.splits.items()
        }


def prepare(recipe_class: type[Reader[Any]], config: Config, reporter: Reporter) -> Prepared:
    """Validation is --valid, else each set's own split, else a part held out of it."""
    for name in filter(hub.is_hub_name, config.train):
        recipe_class.hub_snapshot(name)  # no refusal should come after another name's download
    for name in config.valid:
        recipe_class.locate(name)  # a misspelt name should not wait for the training data
    sets = read_sets(recipe_class, config, config.train, "train", reporter)
    if config.valid:
        valid_sets = read_sets(recipe_class, config, config.valid, "valid", reporter)
        held = np.zeros(sum(map(len, sets)), bool)
    else:
        valid_sets = [examples.valid for examples in sets if examples.valid is not None]
        for examples in valid_sets:
            warn_skipped(examples, reporter)
        held = recipe_class.held_out(config, sets, reporter)
    extras = recipe_class.extras(config, len(held), reporter)
    if extras is not None:
        warn_skipped(extras, reporter)

    def split(chosen: np.ndarray, added_sets: list[Examples]) -> Split:
        return Split(
            [*sets, *added_sets], np.append(chosen, np.ones(sum(map(len, added_sets)), bool))
        )

    usable = _unreserved(sets, config.train, reporter)
    train = split(usable & ~held, [] if extras is None else [extras])
    valid = split(usable & held, valid_sets)
    if valid_sets and (leaked := np.isin(valid.column("groups"), train.column("groups")).sum()):
        reporter.warn(f"{leaked:,} validation examples are in the training data too.")
    all_sets = (*train.sets, *valid_sets)
    return Prepared(train, valid, [skip for examples in all_sets for skip in examples.skipped])


def _unreserved(sets: Sequence[Examples], names: Sequence[str], reporter: Reporter) -> np.ndarray:
    """A mask of the examples that no set keeps for its validation or test split."""
    reserved = np.array([group for examples in sets for group in examples.reserved], np.uint64)
    usable = [~np.isin(examples.groups, reserved) for examples in sets]
    for name, mask in zip(names, usable, strict=True):
        if not mask.any():
            raise TrainloomError(f"All of {name} is in a validation or test split. Leave it out.")
        if not mask.all():
            reporter.warn(
                f"Left out of {name}, as copies from a validation or test split: "
                f"{pluralize(len(mask) - int(mask.sum()), 'example')}."
            )
    return np.concatenate(usable)


def read_sets(
    recipe_class: type[Reader[Any]],
    config: Config,
    names: Sequence[str],
    purpose: Purpose,
    reporter: Reporter,
) -> list[Examples]:
    sets = []
    for name, path in [(name, recipe_class.locate(name)) for name in names]:
        examples = recipe_class.read(config, path, purpose, reporter)
        warn_skipped(examples, reporter)
        if not len(examples):
            cause = "every example was skipped, as above" if examples.skipped else "it is empty"
            raise TrainloomError(f"{name} has no usable data: {cause}.")
        sets.append(examples)
    return sets


def warn_skipped(examples: Examples, reporter: Reporter) -> None:
    for skipped in examples.skipped[:MAX_SKIPPED_SHOWN]:
        reporter.warn(f"Skipped {skipped.where}: {skipped.why}")
    if len(examples.skipped) > MAX_SKIPPED_SHOWN:
        reporter.warn(f"Skipped {len(examples.skipped):,} in all. Add --json to list them.")
