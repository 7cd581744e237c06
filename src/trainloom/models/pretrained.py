"""Reading checkpoints in the transformers format. No code from them is ever run."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from trainloom.errors import TrainloomError, abridge
from trainloom.models.weight_files import weight_files, with_index
from trainloom.storage import hub, tensors

Weights = dict[str, Tensor]


class UnsupportedModel(TrainloomError):
    """This recipe cannot import the model type. Another recipe may."""


def locate(
    name: str, model_types: Sequence[str], extras: Callable[[hub.ModelFiles], Iterable[str]]
) -> Path | None:
    """The local folder for a Hub name or a path, or None if it is no transformers checkpoint.

    `extras` gives the files to download besides the config and the weights.
    """
    model = hub.model_files(name)
    if (model_type := model.read_json("config.json").get("model_type")) is None:
        return None
    if model_type not in model_types:
        raise UnsupportedModel(f"{name} is a {model_type}. Supported: {abridge(model_types)}.")
    return model.fetch([*with_index(_required_weights(model)), *extras(model)])


def _required_weights(model: hub.ModelFiles) -> list[str]:
    if not (weights := weight_files(model)):
        raise TrainloomError(
            f"{model.name} has no model.safetensors. Copy the model's whole folder."
        )
    return weights


def require(config: Mapping[str, Any], fixed: Mapping[str, Any], folder: Path) -> None:
    """Raise if `config` differs from a value in `fixed`, which our implementation hard-codes."""
    for key, required in fixed.items():
        if (actual := config.get(key, required)) != required:
            raise TrainloomError(f"{folder} has {key} {actual}, and only {required} is supported.")


def read_weights(folder: Path) -> Weights:
    return load_files(folder / name for name in _required_weights(hub.ModelFiles(str(folder))))


def load_files(paths: Iterable[Path]) -> Weights:
    weights: Weights = {}
    for path in paths:
        is_safetensors = path.suffix == ".safetensors"
        weights |= tensors.load(path) if is_safetensors else tensors.load_state_dict(path, path)
    return weights


def rename_weights(weights: Weights, rules: Mapping[str, str]) -> Weights:
    """Rename the weights by applying each rule (regex: replacement) in order."""
    result = {}
    for name, tensor in weights.items():
        for pattern, replacement in rules.items():
            name = re.sub(pattern, replacement, name)
        result[name] = tensor
    return result


def mapped_rows(old: Tensor, sources: Sequence[Sequence[int]]) -> Tensor:
    """For each list of `sources`, the mean of those rows. An empty list stands for all rows."""
    table = old.float().reshape(len(old), -1)
    sizes = torch.tensor(list(map(len, sources)))
    ids = torch.tensor([id_ for ids in sources for id_ in ids], dtype=torch.int64)
    rows = torch.nn.functional.embedding_bag(ids, table, sizes.cumsum(0) - sizes, mode="mean")
    rows[sizes == 0] = table.mean(0)
    return rows.reshape(-1, *old.shape[1:])
