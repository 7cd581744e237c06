"""Reading a command's data sets, and saying what could not be used. It needs no PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from trainloom.engine.config.schema import Config, Purpose
from trainloom.engine.data.examples import Examples, Skipped, Split, hold_out
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, pluralize
from trainloom.storage import hub

C = TypeVar("C", bound=Config)
Splits = Mapping[Purpose, Split]
SHOWN = 20  # skipped examples named on the terminal, for each data set


class Reader(ABC, Generic[C]):
    """The part of a recipe that reads data."""

    unit: ClassVar[str] = "examples"  # what `Examples.lengths` and `--batch.length` count

    @classmethod
    @abstractmethod
    def read(cls, config: C, path: Path, purpose: Purpose, reporter: Reporter) -> Examples:
        """A data set's split for `purpose`, through the cache. Scoring keeps all that it can."""

    @classmethod
    def extras(cls, config: C, examples: int, reporter: Reporter) -> Examples | None:
        """Made-up examples that join so many real ones in training, and never in validation."""
        return None

    @classmethod
    def fit(cls, config: C, train: Split, reporter: Reporter) -> Mapping[str, bytes]:
        """Fit assets to the training data. Called once for a run, never on resuming."""
        return {}

    @classmethod
    def encode(
        cls, config: C, assets: Mapping[str, bytes], splits: Splits, reporter: Reporter
    ) -> Splits:
        """What the model gets, where that depends on the assets: documents become passages."""
        return splits

    @classmethod
    def hub_files(cls, name: str, files: list[str]) -> Sequence[str]:
        """Which files of a data set on the Hub to download."""
        return files

    @classmethod
    def locate(cls, name: str) -> Path:
        if hub.is_hub_name(name):
            return hub.fetch(name, "dataset", lambda files: cls.hub_files(name, files))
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
        self, kind: type[Reader[C]], config: C, assets: Mapping[str, bytes], reporter: Reporter
    ) -> "Prepared":
        splits = kind.encode(config, assets, {"train": self.train, "valid": self.valid}, reporter)
        return Prepared(splits["train"], splits["valid"], self.skipped)

    def summary(self, unit: str) -> dict[str, str]:
        return {
            name: f"{pluralize(len(split), 'example')}, "
            f"{split.lengths.sum(dtype=float):,.0f} {unit}"
            for name, split in self.splits.items()
        }


def prepare(kind: type[Reader[Any]], config: Config, reporter: Reporter) -> Prepared:
    """Validation is --valid, else each set's own split, else a part held out of it."""
    for name in config.valid:
        kind.locate(name)  # a misspelt name should not wait for the training data
    sets = read_sets(kind, config, config.train, "train", reporter)
    if config.valid:
        given = read_sets(kind, config, config.valid, "valid", reporter)
        held = np.zeros(sum(map(len, sets)), bool)
    else:
        given = [examples.valid for examples in sets if examples.valid is not None]
        for examples in given:
            _name_skipped(examples, reporter)
        held = hold_out(sets, config.validation)
    extras = kind.extras(config, len(held), reporter)
    if extras is not None:
        _name_skipped(extras, reporter)

    def split(chosen: np.ndarray, whole: list[Examples]) -> Split:
        return Split([*sets, *whole], np.append(chosen, np.ones(sum(map(len, whole)), bool)))

    free = _unreserved(sets, config.train, reporter)
    train = split(free & ~held, [] if extras is None else [extras])
    valid = split(free & held, given)
    if given and (leaked := np.isin(valid.column("groups"), train.column("groups")).sum()):
        reporter.warn(f"{leaked:,} validation examples are in the training data too.")
    return Prepared(train, valid, [one for own in (*train.sets, *given) for one in own.skipped])


def _unreserved(sets: Sequence[Examples], names: Sequence[str], reporter: Reporter) -> np.ndarray:
    """Which examples no set keeps for its validation or test split."""
    reserved = np.array([group for examples in sets for group in examples.reserved], np.uint64)
    free = [~np.isin(examples.groups, reserved) for examples in sets]
    for name, own in zip(names, free, strict=True):
        if not own.any():
            raise TrainloomError(f"All of {name} is in a validation or test split. Leave it out.")
        if not own.all():
            reporter.warn(
                f"Left out of {name}, as copies from a validation or test split: "
                f"{pluralize(len(own) - int(own.sum()), 'example')}."
            )
    return np.concatenate(free)


def read_sets(
    kind: type[Reader[Any]],
    config: Config,
    names: Sequence[str],
    purpose: Purpose,
    reporter: Reporter,
) -> list[Examples]:
    sets = []
    for name, path in [(name, kind.locate(name)) for name in names]:
        examples = kind.read(config, path, purpose, reporter)
        _name_skipped(examples, reporter)
        if not len(examples):
            cause = "every example was skipped, as above" if examples.skipped else "it is empty"
            raise TrainloomError(f"{name} has no usable data: {cause}.")
        sets.append(examples)
    return sets


def _name_skipped(examples: Examples, reporter: Reporter) -> None:
    for one in examples.skipped[:SHOWN]:
        reporter.warn(f"Skipped {one.where}: {one.why}")
    if len(examples.skipped) > SHOWN:
        reporter.warn(f"Skipped {len(examples.skipped):,} in all. Add --json to list them.")
