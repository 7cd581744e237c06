"""The model card: `README.md` in a model's folder, as the Hugging Face Hub shows it."""

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import yaml

from trainloom.engine.config import settings
from trainloom.engine.recipe import Recipe
from trainloom.engine.reporter import aligned, format_metrics
from trainloom.version import __version__

NAME = "README.md"
_ROOTED = r"(~|\.\.?|[A-Za-z]:)?[/\\]"


def model_card(recipe: Recipe[Any], facts: Mapping[str, str], metrics: Mapping[str, float]) -> str:
    config = recipe.config
    every = _without_folders(dataclasses.asdict(config))
    where = [key for key, one in settings.describe(type(config)).items() if one.free]
    hidden = {*map(settings.flag, where), "--recipe"}
    chosen = {flag: v for flag, v in settings.as_flags(every).items() if flag not in hidden}
    data = {"data": ", ".join(every["train"]), "validation data": ", ".join(every["valid"])}
    header = {"library_name": "trainloom", "tags": ["trainloom", config.recipe]}
    header |= {"pipeline_tag": recipe.task} if recipe.task else {}
    scored = "On its validation data:\n\n" + _fenced(aligned(format_metrics(metrics)))
    parts = [
        f"---\n{yaml.safe_dump(header)}---",
        f"# A Trainloom {config.recipe} model",
        f"Trained with Trainloom {__version__}. With `MODEL` as this folder:",
        _fenced(recipe.usage.format(recipe=config.recipe), "sh"),
        "## Scores",
        scored if metrics else "These weights have not been scored.",
        "## Data and training",
        _fenced(aligned({key: text for key, text in data.items() if text} | dict(facts))),
        "## Settings",
        _fenced(aligned(chosen)),
    ]
    return "\n\n".join(parts) + "\n"


def _without_folders(value: Any) -> Any:
    """A card is for publishing, and a whole path would tell of its owner's machine."""
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(map(_without_folders, value))
    is_path = isinstance(value, str) and (os.path.exists(value) or re.match(_ROOTED, value))
    return PurePath(value).name if is_path else value


def _fenced(text: str, language: str = "text") -> str:
    """The fence is longer than any inside, so users' text stays text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
