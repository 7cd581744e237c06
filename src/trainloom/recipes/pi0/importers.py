"""Starting from the checkpoints of openpi's PyTorch port, LeRobot, starVLA and transformers."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from trainloom.engine.optim.module_paths import longest_prefix
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.saved_model import SavedModel, is_trainloom_model, open_model
from trainloom.errors import TrainloomError, abridge
from trainloom.models import pretrained
from trainloom.models.lora import merged
from trainloom.models.pretrained import UnsupportedModel
from trainloom.recipes.pi0.config import PALIGEMMA, PRESETS, TRAINED, Pi0Config
from trainloom.recipes.pi0.names import rename_imported
from trainloom.recipes.pi0.prompts import TOKENIZER, read_tokenizer
from trainloom.storage import hub, tensors

_TOKENIZERS = (TOKENIZER, f"tokenizer/{TOKENIZER}")
_PICKLES = ("pytorch_model.pt", "final_model/pytorch_model.pt")
_KINDS = ("pi0", "pi05")
# Tensors with an axis for the robot's dimensions, counted from the last.
ROBOT_AXES = {
    "expert.state.weight": 0,
    "expert.actions.weight": 0,
    "expert.velocity.weight": 1,
    "expert.velocity.bias": 0,
}


def _weight_files(files: list[str]) -> list[str]:
    own = [
        x for x in files if x.startswith("model") and x.endswith(".safetensors") and "/" not in x
    ]
    return own or [file for file in _PICKLES if file in files][:1]


def _small_files(files: list[str]) -> list[str]:
    """Of a repository that has weights. One file is always chosen, to stand for it."""
    wanted = [file for file in ("config.json", *_TOKENIZERS) if file in files]
    return _weight_files(files) and (wanted or [x for x in files if x.endswith((".md", ".yaml"))])


def _locate(name: str) -> tuple[Path, dict[str, Any]] | None:
    """Another toolkit's folder and its settings. From the Hub, the weights are not there yet."""
    path = Path(name)
    if hub.is_hub_name(name):
        path = hub.fetch(name, "model", _small_files, "settings")
    elif path.is_file():
        return (path.parent, {}) if path.suffix in (".pt", ".safetensors") else None
    elif is_trainloom_model(path) or not _listed(path):
        return None
    given = hub.read_json(path / "config.json")
    if (kind := given.get("model_type", given.get("type", "pi0"))) not in _KINDS:
        raise UnsupportedModel(f"{name} is a {kind}. These are read: {abridge(_KINDS)}.")
    return path, given


def _listed(folder: Path) -> list[Path]:
    names = [path.name for path in sorted(folder.glob("*.safetensors"))]
    names += [name for name in _PICKLES if (folder / name).is_file()]
    return [folder / name for name in _weight_files(names)]


def _tokenizer(folder: Path, config: Pi0Config) -> str:
    if config.prompt.tokenizer != TRAINED:
        return config.prompt.tokenizer
    return next((str(folder / x) for x in _TOKENIZERS if (folder / x).is_file()), PALIGEMMA)


def initial_tokenizer(config: Pi0Config) -> bytes | None:
    """That of the --init model, unless it is of another recipe."""
    assert config.init
    if found := _locate(config.init):
        return read_tokenizer(_tokenizer(found[0], config), config.prompt.words)
    saved = open_model(Path(config.init), Reporter())
    return saved.assets[TOKENIZER] if saved.settings["recipe"] == config.recipe else None


def import_model(name: str, config: Pi0Config) -> SavedModel | None:
    if not (found := _locate(name)):
        return None
    folder, given = found
    if hub.is_hub_name(name):  # a gated tokenizer must not show after 14 GB
        read_tokenizer(_tokenizer(folder, config), PRESETS["pi0"].prompt.words)
        folder = hub.fetch(name, "model", _weight_files, "weights")
    stored: dict[str, Tensor] = {}
    for path in [Path(name)] if Path(name).is_file() else _listed(folder):
        stored |= (
            tensors.load_state_dict(path, path) if path.suffix == ".pt" else tensors.load(path)
        )
    weights = rename_imported(stored)
    if not any(key.startswith("expert.blocks.") for key in weights):
        raise UnsupportedModel(f"{name} has no action expert. Give a checkpoint of π0 or π0.5.")
    try:
        settings = _architecture(weights, given, Path(name))
    except KeyError as error:
        raise TrainloomError(f"{name} lacks the tensor {error.args[0]}. Copy it again.") from None
    return SavedModel(settings, {}, lambda: weights, "has not learnt your robot's units")


def _architecture(
    weights: Mapping[str, Tensor], given: dict[str, Any], path: Path
) -> dict[str, Any]:
    """Shapes tell all but the horizon, the prompt and the number of SigLIP's heads."""

    def shape(name: str) -> tuple[int, ...]:
        return tuple(weights[f"{name}.weight"].shape)

    def depth(stream: str) -> int:
        return len({key.split(".")[2] for key in weights if key.startswith(f"{stream}.blocks.")})

    def stream(name: str) -> dict[str, int]:
        return dict(zip(("inner", "width"), shape(f"{name}.blocks.0.up"), strict=True))

    variant = "pi05" if any(".dense." in key for key in weights) else "pi0"
    preset, size = PRESETS[variant], shape("expert.blocks.0.k")[0]
    vlm = given.get("vlm_config") or {}
    for own in (given.get("dit_config") or {}, vlm.get("text_config") or {}):
        pretrained.require(own, {"num_key_value_heads": 1, "rms_norm_eps": 1e-6}, path)
    fixed = {"min_period": 4e-3, "max_period": 4.0, "use_visual_memory": False}
    pretrained.require(given, fixed | {"use_proprioceptive_memory": False}, path)
    patch, horizon = shape("vision.patches")[-1], given.get("action_horizon", preset.model.horizon)
    return {
        "recipe": "pi0",
        "preset": variant,
        "model": {
            "variant": variant,
            "depth": depth("language"),
            "heads": shape("expert.blocks.0.q")[0] // size,
            "head_size": size,
            "horizon": given.get("chunk_size", horizon),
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
            "length": given.get("tokenizer_max_length", preset.prompt.length),
            "state": given.get("discrete_state_input", True) or variant == "pi0",
        },
        "space": dataclasses.asdict(preset.space),
    }


def adapt_weights(
    weights: dict[str, Tensor], fresh: Mapping[str, Tensor], config: Pi0Config
) -> dict[str, Tensor]:
    """Every chosen tensor must be there. Only adapters and further dimensions may be new."""
    adapters = {name: tensor for name, tensor in fresh.items() if ".lora." in name}
    theirs = {name: tensor.shape for name, tensor in weights.items() if ".lora." in name}
    if theirs != {name: tensor.shape for name, tensor in adapters.items()}:
        weights = merged(weights) | adapters
    weights = dict(weights)
    for name in ROBOT_AXES.keys() & weights.keys():
        axis = ROBOT_AXES[name]
        more = config.model.dimensions - weights[name].shape[-1 - axis]
        weights[name] = F.pad(weights[name], (0, 0) * axis + (0, more))
    paths = config.init_modules
    wanted = [name for name in fresh if not paths or longest_prefix(name, paths)]
    absent = [name for name in wanted if name not in weights]
    if misfits := absent or [name for name in wanted if weights[name].shape != fresh[name].shape]:
        raise TrainloomError(
            f"{config.init} {'lacks' if absent else 'differs in'} {abridge(misfits, 3)}. "
            "Leave out --preset to take its architecture, or take a part of it, as with "
            "--init-modules vision,language."
        )
    return weights
