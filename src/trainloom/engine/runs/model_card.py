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
_PATH_PREFIX = r"(~|\.\.?|[A-Za-z]:)?[/\\]"


def model_card(recipe: Recipe[Any], facts: Mapping[str, str], metrics: Mapping[str, float]) -> str:
    config = recipe.config
    values = _without_folders(dataclasses.asdict(config))
    free_keys = [key for key, setting in settings.describe(type(config)).items() if setting.free]
    hidden = {*map(settings.flag, free_keys), "--recipe", "--planned-steps"}
    chosen = {flag: v for flag, v in settings.as_flags(values).items() if flag not in hidden}
    data = {"data": ", ".join(values["train"]), "validation data": ", ".join(values["valid"])}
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
    """Reduce paths to their last part: a card is published, and must not reveal local folders."""
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(map(_without_folders, value))
    is_path = isinstance(value, str) and (os.path.exists(value) or re.match(_PATH_PREFIX, value))
    return PurePath(value).name if is_path else value


def _fenced(text: str, language: str = "text") -> str:
    """The fence is longer than any inside, so users' text stays text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
