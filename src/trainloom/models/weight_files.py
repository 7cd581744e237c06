"""Which files hold a checkpoint's weights. This does not import PyTorch."""

import re

from trainloom.errors import TrainloomError, abridge
from trainloom.storage.hub import ModelFiles

SAFETENSORS, PICKLE = "model.safetensors", "pytorch_model.bin"


def weight_files(model: ModelFiles, formats: tuple[str, ...] = (SAFETENSORS, PICKLE)) -> list[str]:
    """In transformers' order of preference: the one file, else the shards of its index."""
    for single in formats:
        if single in model:
            return [single]
        if shards := _indexed_shards(model, f"{single}.index.json") or _numbered(model, single):
            if missing := [shard for shard in shards if shard not in model]:
                raise TrainloomError(
                    f"{model.name} lacks {abridge(missing, 3)}, of its {len(shards)} shards. "
                    "Copy the model's whole folder."
                )
            return shards
    return []


def with_index(weights: list[str]) -> list[str]:
    """The files to download, so that `weight_files` gives the same for the local copy."""
    single = SAFETENSORS if weights[0].endswith(".safetensors") else PICKLE
    return weights if weights == [single] else [*weights, f"{single}.index.json"]


def _indexed_shards(model: ModelFiles, index: str) -> list[str]:
    if index not in model:
        return []
    weight_map = model.read_json(index).get("weight_map")
    shards = list(weight_map.values()) if isinstance(weight_map, dict) else []
    if not shards or not all(
        isinstance(shard, str) and re.fullmatch(r"[^/\\:\0]+", shard) for shard in shards
    ):
        raise TrainloomError(
            f"The {index} of {model.name} does not map tensors to files beside it. Copy it again."
        )
    return sorted(set(shards))


def _numbered(model: ModelFiles, single: str) -> list[str]:
    """Shards without an index still say how many they are."""
    stem, suffix = single.split(".")
    matches = (re.fullmatch(rf"{stem}-\d+-of-(\d{{1,5}})\.{suffix}", f) for f in model.top_level())
    if len(counts := {match[1] for match in matches if match}) > 1:
        raise TrainloomError(
            f"{model.name} has the shards of several checkpoints, and no {single}.index.json. "
            "Copy that too."
        )
    return [
        f"{stem}-{number:0{len(count)}d}-of-{count}.{suffix}"
        for count in counts
        for number in range(1, int(count) + 1)
    ]
