"""Export for LeRobot and for transformers, as a policy for one robot."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor

from trainloom.errors import TrainloomError, abridge
from trainloom.models.lora import merge_adapters
from trainloom.recipes.pi0 import names
from trainloom.recipes.pi0.config import PRESETS, Pi0Config, StreamConfig
from trainloom.recipes.pi0.importers import ROBOT_AXES
from trainloom.recipes.pi0.infer import only_robot
from trainloom.recipes.pi0.model import Pi0
from trainloom.recipes.pi0.prompts import BEGIN, END, PAD, TOKENIZER
from trainloom.recipes.pi0.recipe import Pi0Recipe
from trainloom.robot.lerobot import ACTION, STATE
from trainloom.robot.scaling import Robot, Scale
from trainloom.storage import files, tensors

IMAGE = "<image>"
_TOKENIZER_CONFIG = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    **{"pad_token": PAD, "eos_token": END, "bos_token": BEGIN, "padding_side": "right"},
}


def export_transformers(recipe: Pi0Recipe, model: Pi0, out: Path) -> Path:
    config = recipe.config
    if config.vision.encoder:
        raise TrainloomError(
            "transformers' π0 has no place for --vision.encoder. Give --format lerobot-plugin."
        )
    robot_name, robot = only_robot(recipe)
    variant = config.model.variant
    image_size = config.vision.size
    weights = {
        names.transformers_name(name, variant): weight
        for name, weight in _export_weights(model, robot).items()
    }
    if variant == "pi0":
        weights[names.UNUSED_EMBEDDING] = _dummy_embedding(config)
    tokenizer = Tokenizer.from_buffer(recipe.assets[TOKENIZER])
    tokenizer.add_special_tokens([IMAGE])
    stat_names = ("mean", "std") if variant == "pi0" else ("q01", "q99")
    processor = {
        "processor_class": f"{variant.upper()}Processor",
        "chunk_size": config.model.horizon,
        "max_state_dim": config.model.dimensions,
        **{f"state_{stat}": _statistics(robot.state)[stat].tolist() for stat in stat_names},
        **{f"actions_{stat}": _statistics(robot.action)[stat].tolist() for stat in stat_names},
        "image_processor": {
            "image_processor_type": "PI0ImageProcessor",
            "size": {"max_height": image_size, "max_width": image_size},
            "pad_size": {"height": image_size, "width": image_size},
            "image_seq_length": (image_size // config.vision.patch) ** 2,
            "resample": 2,  # bilinear
        },
    }
    content = {
        "config.json": transformers_config(config, tokenizer.token_to_id(IMAGE)),
        "processor_config.json": processor,
        "tokenizer_config.json": _TOKENIZER_CONFIG,
        TOKENIZER: tokenizer.to_str().encode(),
        "robot.json": {"robot": robot_name, **robot.describe()},
    }
    return _write(out, config, weights, content)


def transformers_config(config: Pi0Config, image_token: int) -> dict[str, Any]:
    model, vision = config.model, config.vision

    def gemma(stream: StreamConfig) -> dict[str, Any]:
        return {
            "model_type": "gemma",
            "hidden_size": stream.width,
            "intermediate_size": stream.inner,
            "num_hidden_layers": model.depth,
            "num_attention_heads": model.heads,
            "num_key_value_heads": 1,
            "head_dim": model.head_size,
            "vocab_size": config.prompt.words,
        }

    return {
        "model_type": model.variant,
        "architectures": [f"{model.variant.upper()}ForConditionalGeneration"],
        "dtype": "float32",
        "chunk_size": model.horizon,
        "max_action_dim": model.dimensions,
        **({"max_state_dim": model.dimensions} if model.variant == "pi0" else {}),
        "num_inference_steps": config.flow.steps,
        "dit_config": gemma(config.expert),
        "vlm_config": {
            "model_type": "paligemma",
            "image_token_index": image_token,
            "projection_dim": config.language.width,
            "text_config": gemma(config.language),
            "vision_config": {
                "model_type": "siglip_vision_model",
                "hidden_size": vision.width,
                "intermediate_size": vision.inner,
                "num_hidden_layers": vision.depth,
                "num_attention_heads": vision.heads,
                "image_size": vision.size,
                "patch_size": vision.patch,
                "vision_use_head": False,
            },
        },
    }


def export_lerobot(recipe: Pi0Recipe, model: Pi0, out: Path) -> Path:
    config = recipe.config
    _, robot = only_robot(recipe)
    variant = config.model.variant
    layout = robot.layout
    image_size = config.vision.size
    _check_lerobot_support(config, robot)
    weights = {
        "model." + names.openpi_name(name, variant): weight
        for name, weight in _export_weights(model, robot).items()
    }
    weights["model." + names.UNUSED_HEAD] = _dummy_embedding(config)
    inputs = {
        name: {"type": "VISUAL", "shape": [3, image_size, image_size]} for name in robot.cameras
    }
    inputs[STATE] = {"type": "STATE", "shape": [len(layout.state.names)]}
    outputs = {ACTION: {"type": "ACTION", "shape": [len(layout.action.names)]}}
    norm_mode = "QUANTILES" if config.space.scaling == "quantiles" else "MEAN_STD"
    modes = {"VISUAL": "IDENTITY", "STATE": norm_mode, "ACTION": norm_mode}
    delta = bool(layout.delta)
    joints = [name[len(ACTION) + 1 : -1] for name in layout.action.names]  # action[NAME]
    # LeRobot excludes joints by substring, so it gets made-up names that match unambiguously.
    marks = ["change" if dim in layout.delta else "absolute" for dim in layout.action.places]
    relative = {"enabled": delta, "exclude_joints": ["absolute"], "action_names": marks}
    absolute_joints = [name for name, mark in zip(joints, marks, strict=True) if mark == "absolute"]
    statistics = {
        f"{key}.{name}": values
        for key, scale in ((STATE, robot.state), (ACTION, robot.action))
        for name, values in _statistics(scale).items()
    }

    def step(name: str, **settings: Any) -> dict[str, Any]:
        return {"registry_name": name, "config": settings}

    def normalizer_step(name: str, features: dict[str, Any]) -> dict[str, Any]:
        processor = step(name, eps=1e-8, features=features, norm_map=modes)
        return processor | {"state_file": "statistics.safetensors"}

    padding = {"max_length": config.prompt.length, "padding": "max_length", "padding_side": "right"}
    preprocessor = [
        step("rename_observations_processor", rename_map={}),
        step("to_batch_processor"),
        step("relative_actions_processor", **relative),
        normalizer_step("normalizer_processor", inputs | outputs),
        step(
            "pi0_new_line_processor"
            if variant == "pi0"
            else "pi05_prepare_state_tokenizer_processor_step"
        ),
        step("tokenizer_processor", tokenizer_name="tokenizer", **padding)
        | {"artifacts": {"tokenizer_name": "tokenizer"}},
        step("device_processor", device="cpu"),
    ]
    postprocessor = [
        normalizer_step("unnormalizer_processor", outputs),
        step("absolute_actions_processor", enabled=delta),
        step("device_processor", device="cpu"),
    ]
    content = {
        "config.json": {
            "type": variant,
            "input_features": inputs,
            "output_features": outputs,
            "normalization_mapping": modes,
            **dict.fromkeys(("chunk_size", "n_action_steps"), config.model.horizon),
            **dict.fromkeys(("max_state_dim", "max_action_dim"), config.model.dimensions),
            "num_inference_steps": config.flow.steps,
            "image_resolution": [image_size, image_size],
            "tokenizer_max_length": config.prompt.length,
            "use_relative_actions": delta,
            "relative_exclude_joints": absolute_joints if delta else [],
        },
        "policy_preprocessor.json": {"name": "policy_preprocessor", "steps": preprocessor},
        "policy_postprocessor.json": {"name": "policy_postprocessor", "steps": postprocessor},
        "statistics.safetensors": safetensors.torch.save(statistics),
        f"tokenizer/{TOKENIZER}": recipe.assets[TOKENIZER],
        "tokenizer/tokenizer_config.json": _TOKENIZER_CONFIG,
    }
    return _write(out, config, weights, content)


def has_published_sizes(config: Pi0Config) -> bool:
    """Whether the model has the published sizes, the only ones that LeRobot can build."""

    def sizes(candidate: Pi0Config) -> tuple[object, ...]:
        attention = candidate.model.depth, candidate.model.heads, candidate.model.head_size
        return (
            attention,
            candidate.vision,
            candidate.language,
            candidate.expert,
            candidate.prompt.words,
        )

    return sizes(config) == sizes(PRESETS["pi0"])


def _check_lerobot_support(config: Pi0Config, robot: Robot) -> None:
    state, action = robot.layout.state, robot.layout.action
    cause = None
    if not has_published_sizes(config):
        cause = "builds only the published sizes, those of the pi0 and pi05 presets"
    elif not robot.cameras:
        cause = "needs a camera"
    elif [name for name, _ in state.columns + action.columns] != [STATE, ACTION]:
        cause = f"reads only the columns {STATE} and {ACTION}"
    elif dropped := state.dropped + action.dropped:
        cause = f"needs every value of the robot, and the policy lacks {abridge(dropped)}"
    elif any(state.places.index(dim) != action.places.index(dim) for dim in robot.layout.delta):
        cause = "computes a delta only from the state value at the same index"
    if cause:
        raise TrainloomError(f"LeRobot {cause}. Give --format lerobot-plugin.")


def _export_weights(model: Pi0, robot: Robot) -> dict[str, Tensor]:
    """Weights with LoRA merged, and the robot's dimensions first, in its order.

    The other dimensions get zero weights, so noise in them has no effect.
    """
    weights = merge_adapters(model.state_dict())
    for name in ROBOT_AXES.keys() & weights.keys():
        channel = robot.layout.state if "state" in name else robot.layout.action
        weight = weights[name].movedim(-1 - ROBOT_AXES[name], -1)
        reordered = F.pad(weight[..., channel.places], (0, weight.shape[-1] - len(channel.places)))
        weights[name] = reordered.movedim(-1, -1 - ROBOT_AXES[name]).contiguous()
    return weights


def _dummy_embedding(config: Pi0Config) -> Tensor:
    """A token embedding for the action expert. It is unused, but strict loading requires it."""
    return torch.zeros(config.prompt.words, config.expert.width, dtype=torch.bfloat16)


def _statistics(scale: Scale) -> dict[str, Tensor]:
    """Mean/std and q01/q99 both reproduce the training normalisation, including its floors."""
    centre, spread = torch.tensor(scale.centre), torch.tensor(scale.spread)
    return {"mean": centre, "std": spread, "q01": centre - spread, "q99": centre + spread}


def _write(
    out: Path, config: Pi0Config, weights: dict[str, Tensor], content: dict[str, Any]
) -> Path:
    if config.model.variant == "pi05" and not config.prompt.state:
        raise TrainloomError(
            "Other toolkits prompt π0.5 in another way than --prompt.state false. "
            "Use `trainloom serve`."
        )
    raw = {
        name: data if isinstance(data, bytes) else json.dumps(data, indent=1).encode()
        for name, data in content.items()
    }
    with files.atomically(out) as draft:
        files.write_files(draft, raw)
        tensors.save(weights, draft / "model.safetensors")
    return out
