"""Models as the transformers library saves them, read as data: no code from them is ever run."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from trainloom.errors import TrainloomError, abridge
from trainloom.storage import hub, tensors

Weights = dict[str, Tensor]


class UnsupportedModel(TrainloomError):
    """The model may suit another recipe."""


def locate(name: str, kinds: Sequence[str]) -> Path | None:
    """The folder of a Hub name or a path, if transformers saved it."""
    folder = hub.model_path(name, _needed)
    if (kind := hub.read_json(folder / "config.json").get("model_type")) is None:
        return None
    if kind not in kinds:
        raise UnsupportedModel(f"{name} is a {kind}. These are read: {abridge(kinds)}.")
    return folder


def _needed(files: list[str]) -> list[str]:
    own = [file for file in files if "/" not in file]
    weights = [file for file in own if file.startswith("model") and file.endswith(".safetensors")]
    weights = weights or [f for f in own if f.startswith("pytorch_model") and f.endswith(".bin")]
    return weights and weights + [file for file in own if file.endswith((".json", "vocab.txt"))]


def require(config: Mapping[str, Any], fixed: Mapping[str, Any], folder: Path) -> None:
    """Refuse a model that departs from what ours cannot change."""
    for key, value in fixed.items():
        if (given := config.get(key, value)) != value:
            raise TrainloomError(f"{folder} has {key} {given}, and only {value} is read.")


def read_weights(folder: Path) -> Weights:
    weights: Weights = {}
    for name in _needed(sorted(path.name for path in folder.iterdir())):
        if name.endswith(".safetensors"):
            weights |= tensors.load(folder / name)
        elif name.endswith(".bin"):
            weights |= tensors.load_state_dict(folder / name, folder / name)
    if not weights:
        raise TrainloomError(f"{folder} has no model.safetensors. Copy the model's whole folder.")
    return weights


def renamed(weights: Weights, rules: Mapping[str, str]) -> Weights:
    """Applies every rule, a pattern and its replacement, in order."""
    result = {}
    for name, tensor in weights.items():
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        result[name] = tensor
    return result
