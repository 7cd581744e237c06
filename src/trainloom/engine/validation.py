"""Scoring a model on exactly the examples of a split."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn

from trainloom.engine.config import Config
from trainloom.engine.data import Split
from trainloom.engine.hardware import Hardware
from trainloom.engine.randomness import Stream, generator
from trainloom.engine.recipe import Recipe
from trainloom.engine.reporter import Scores

VALIDATIONS = 10  # in a run, unless an interval is set


def validation_interval(config: Config, steps: int) -> int:
    return config.validation.every_steps or max(math.ceil(steps / VALIDATIONS), 50)


@torch.no_grad()
def evaluate(recipe: Recipe[Any], model: nn.Module, split: Split, hardware: Hardware) -> Scores:
    """Runs without mixed precision and without the run's seed, so any two scores compare."""
    size = recipe.config.validation.batch_size
    by_length = np.argsort(split.lengths, kind="stable").tolist()
    records: dict[int, Any] = {}
    for start in range(0, len(split), size):
        indices = by_length[start : start + size]
        items = [recipe.load(split, i, generator(0, Stream.VALIDATION, i), False) for i in indices]
        found = recipe.evaluate(model, hardware.move(recipe.collate(items)))
        records.update(zip(indices, found, strict=True))
    return recipe.score([records[index] for index in range(len(split))], split)
