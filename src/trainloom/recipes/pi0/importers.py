"""Importing checkpoints of openpi's PyTorch port, LeRobot, starVLA and transformers."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from trainloom.engine.optim.module_paths import longest_prefix
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.saved_model import SavedModel, find_model, open_named
from trainloom.errors import TrainloomError, abridge
from trainloom.models import pretrained
from trainloom.models.lora import merge_adapters
from trainloom.models.pretrained import UnsupportedModel
from trainloom.models.weight_files import weight_files
from trainloom.recipes.pi0.config import PALIGEMMA, PRESETS, TRAINED, Pi0Config
from trainloom.recipes.pi0.names import rename_imported
from trainloom.recipes.pi0.prompts import TOKENIZER, read_tokenizer
from trainloom.storage import hub

_TOKENIZER_FILES = (TOKENIZER, f"tokenizer/{TOKENIZER}")
_PICKLE_FILES = ("pytorch_model.pt", "final_model/pytorch_model.pt")
_MODEL_TYPES = ("pi0", "pi05")
# Tensors with an axis of state or action dimensions, and that axis, counted from the last.
ROBOT_AXES = {
    "expert.state.weight": 0,
    "expert.actions.weight": 0,
    "expert.velocity.weight": 1,
    "expert.velocity.bias": 0,
}


def _weight_files(model: hub.ModelFiles) -> list[str]:
    return weight_files(model) or [file for file in _PICKLE_FILES if file in model][:1]


def _locate(name: str) -> tuple[Path, dict[str, Any]] | None:
    """Another toolkit's folder and its config.json. From the Hub, no weights are fetched yet."""
    if (path := Path(name)).is_file():
        return (path.parent, {}) if path.suffix in (".pt", ".safetensors") else None
    if find_model(name) or not _weight_files(model := hub.model_files(name)):
        return None
    raw_config = model.read_json("config.json")
    if (
        model_type := raw_config.get("model_type", raw_config.get("type", "pi0"))
    ) not in _MODEL_TYPES:
        raise UnsupportedModel(f"{name} is a {model_type}. Supported: {abridge(_MODEL_TYPES)}.")
    return model.fetch(_TOKENIZER_FILES), raw_config


def _tokenizer_source(folder: Path, config: Pi0Config) -> str:
    if config.prompt.tokenizer != TRAINED:
        return config.prompt.tokenizer
    return next(
        (str(folder / file) for file in _TOKENIZER_FILES if (folder / file).is_file()), PALIGEMMA
    )


def initial_tokenizer(config: Pi0Config) -> bytes | None:
    """The tokenizer of the --init model, or None if that is from another recipe."""
    assert config.init
    if located := _locate(config.init):
        folder, _ = located
        return read_tokenizer(_tokenizer_source(folder, config), config.prompt.words)
    saved = open_named(config.init, Reporter())
    return saved.assets[TOKENIZER] if saved.settings["recipe"] == config.recipe else None


def import_model(name: str, config: Pi0Config) -> SavedModel | None:
    if not (located := _locate(name)):
        return None
    folder, raw_config = located
    if hub.is_hub_name(name):  # fail on a gated tokenizer before downloading 14 GB
        read_tokenizer(_tokenizer_source(folder, config), PRESETS["pi0"].prompt.words)
    if Path(name).is_file():
        paths = [Path(name)]
    else:
        files = _weight_files(model := hub.model_files(name))
        folder = model.fetch(files)
        paths = [folder / file for file in files]
    weights = rename_imported(pretrained.load_files(paths))
    if not any(key.startswith("expert.blocks.") for key in weights):
        raise UnsupportedModel(f"{name} has no action expert. Give a checkpoint of π0 or π0.5.")
    try:
        settings = _infer_settings(weights, raw_config, Path(name))
    except KeyError as error:
        raise TrainloomError(f"{name} lacks the tensor {error.args[0]}. Copy it again.") from None
    return SavedModel(settings, {}, lambda: weights, "has not learnt your robot's units")


def _infer_settings(
    weights: Mapping[str, Tensor], raw_config: dict[str, Any], path: Path
) -> dict[str, Any]:
    """Tensor shapes give all settings but the horizon, the prompt and SigLIP's number of heads."""

    def shape(name: str) -> tuple[int, ...]:
        return tuple(weights[f"{name}.weight"].shape)

    def depth(stream: str) -> int:
        return len({key.split(".")[2] for key in weights if key.startswith(f"{stream}.blocks.")})

    def stream(name: str) -> dict[str, int]:
        return dict(zip(("inner", "width"), shape(f"{name}.blocks.0.up"), strict=True))

    variant = "pi05" if any(".dense." in key for key in weights) else "pi0"
    preset = PRESETS[variant]
    head_size = shape("expert.blocks.0.k")[0]
    vlm = raw_config.get("vlm_config") or {}
    for gemma_config in (raw_config.get("dit_config") or {}, vlm.get("text_config") or {}):
        pretrained.require(gemma_config, {"num_key_value_heads": 1, "rms_norm_eps": 1e-6}, path)
    fixed = {"min_period": 4e-3, "max_period": 4.0, "use_visual_memory": False}
    pretrained.require(raw_config, fixed | {"use_proprioceptive_memory": False}, path)
    patch = shape("vision.patches")[-1]
    horizon = raw_config.get("action_horizon", preset.model.horizon)
    return {
        "recipe": "pi0",
        "preset": variant,
        "model": {
            "variant": variant,
            "depth": depth("language"),
            "heads": shape("expert.blocks.0.q")[0] // head_size,
            "head_size": head_size,
            "horizon": raw_config.get("chunk_size", horizon),
            "dimensions": shape("expert.velocity")[0],
        },
        "vision": {
            **stream("vision"),
            "size": round(shape("vision.positions")[0] ** 0.5) * patch,
            "patch": patch,
            "depth": depth("vision"),
            "heads": (vlm.get("vision_config") or {}).get(
                "num_attention_heads", preset.vision.heads
            ),
        },
        "language": stream("language"),
        "expert": stream("expert"),
        "prompt": {
            "words": shape("language.tokens")[0],
            "length": raw_config.get("tokenizer_max_length", preset.prompt.length),
            "state": raw_config.get("discrete_state_input", True) or variant == "pi0",
        },
        "space": dataclasses.asdict(preset.space),
    }


def adapt_weights(
    weights: dict[str, Tensor], fresh: Mapping[str, Tensor], config: Pi0Config
) -> dict[str, Tensor]:
    """Fits --init weights to this model. Only LoRA adapters and added dimensions may be missing."""
    adapters = {name: tensor for name, tensor in fresh.items() if ".lora." in name}
    loaded_adapter_shapes = {
        name: tensor.shape for name, tensor in weights.items() if ".lora." in name
    }
    if loaded_adapter_shapes != {name: tensor.shape for name, tensor in adapters.items()}:
        weights = merge_adapters(weights) | adapters
    weights = dict(weights)
    for name in ROBOT_AXES.keys() & weights.keys():
        axis = ROBOT_AXES[name]
        padding = config.model.dimensions - weights[name].shape[-1 - axis]
        weights[name] = F.pad(weights[name], (0, 0) * axis + (0, padding))
    paths = config.init_modules
    required = [name for name in fresh if not paths or longest_prefix(name, paths)]
    missing = [name for name in required if name not in weights]
    if mismatched := missing or [
        name for name in required if weights[name].shape != fresh[name].shape
    ]:
        raise TrainloomError(
            f"{config.init} {'lacks' if missing else 'differs in'} {abridge(mismatched, 3)}. "
            "Leave out --preset to take its architecture, or take a part of it, as with "
            "--init-modules vision,language."
        )
    return weights
