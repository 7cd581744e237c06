"""Reading checkpoints in the transformers format. No code from them is ever run."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from trainloom.errors import TrainloomError, abridge
from trainloom.storage import hub, tensors

Weights = dict[str, Tensor]


class UnsupportedModel(TrainloomError):
    """This recipe cannot import the model type. Another recipe may."""


def locate(name: str, model_types: Sequence[str]) -> Path | None:
    """The local folder for a Hub name or a path, or None if it is no transformers checkpoint."""
    folder = hub.model_path(name, _model_files)
    if (model_type := hub.read_json(folder / "config.json").get("model_type")) is None:
        return None
    if model_type not in model_types:
        raise UnsupportedModel(f"{name} is a {model_type}. Supported: {abridge(model_types)}.")
    return folder


def _model_files(files: list[str]) -> list[str]:
    top_level = [file for file in files if "/" not in file]
    weights = [
        file for file in top_level if file.startswith("model") and file.endswith(".safetensors")
    ]
    weights = weights or [
        f for f in top_level if f.startswith("pytorch_model") and f.endswith(".bin")
    ]
    return weights and weights + [
        file for file in top_level if file.endswith((".json", "vocab.txt"))
    ]


def require(config: Mapping[str, Any], fixed: Mapping[str, Any], folder: Path) -> None:
    """Raise if `config` differs from a value in `fixed`, which our implementation hard-codes."""
    for key, required in fixed.items():
        if (actual := config.get(key, required)) != required:
            raise TrainloomError(f"{folder} has {key} {actual}, and only {required} is supported.")


def read_weights(folder: Path) -> Weights:
    weights: Weights = {}
    for name in _model_files(sorted(path.name for path in folder.iterdir())):
        if name.endswith(".safetensors"):
            weights |= tensors.load(folder / name)
        elif name.endswith(".bin"):
            weights |= tensors.load_state_dict(folder / name, folder / name)
    if not weights:
        raise TrainloomError(f"{folder} has no model.safetensors. Copy the model's whole folder.")
    return weights


def rename_weights(weights: Weights, rules: Mapping[str, str]) -> Weights:
    """Rename the weights by applying each rule (regex: replacement) in order."""
    result = {}
    for name, tensor in weights.items():
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        result[name] = tensor
    return result
