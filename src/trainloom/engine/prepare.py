"""Reading a command's data sets, and saying what could not be used."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trainloom.engine.config import Config
from trainloom.engine.data import Examples, Skipped, Split, hold_out
from trainloom.engine.recipe import Recipe
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError

SHOWN = 20  # skipped examples named on the terminal, for each data set


@dataclass(frozen=True)
class Prepared:
    train: Split
    valid: Split
    skipped: list[Skipped]

    @property
    def splits(self) -> dict[str, Split]:
        return {"training": self.train, "validation": self.valid}

    def summary(self, unit: str) -> dict[str, str]:
        return {
            name: f"{len(split):,} examples, {split.lengths.sum(dtype=float):,.0f} {unit}"
            for name, split in self.splits.items()
        }


def prepare(recipe: type[Recipe[Any]], config: Config, reporter: Reporter) -> Prepared:
    sets = read_sets(recipe, config, config.train, True, reporter)
    if config.valid:
        train, valid = Split(sets), Split(read_sets(recipe, config, config.valid, False, reporter))
        sets = [*sets, *valid.sets]
        if leaked := np.isin(valid.column("groups"), train.column("groups")).sum():
            reporter.warn(f"{leaked:,} validation examples are in the training data too.")
    else:
        train, valid = hold_out(sets, config.validation)
    return Prepared(train, valid, [one for examples in sets for one in examples.skipped])


def read_sets(
    recipe: type[Recipe[Any]],
    config: Config,
    paths: Sequence[str],
    training: bool,
    reporter: Reporter,
) -> list[Examples]:
    for path in paths:
        if not Path(path).exists():
            raise TrainloomError(f"{path} does not exist. Check the path.")
    sets = []
    for path in paths:
        examples = recipe.read(config, Path(path), training, reporter)
        for one in examples.skipped[:SHOWN]:
            reporter.warn(f"Skipped {one.where}: {one.why}")
        if len(examples.skipped) > SHOWN:
            reporter.warn(f"Skipped {len(examples.skipped):,} in all. Add --json to list them.")
        if not len(examples):
            cause = "every example was skipped, as above" if examples.skipped else "it is empty"
            raise TrainloomError(f"{path} has no usable data: {cause}.")
        sets.append(examples)
    return sets
