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
from trainloom.models.lora import merged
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
    config, (name, own) = recipe.config, only_robot(recipe)
    variant, side = config.model.variant, config.vision.size
    weights = {names.transformers_name(k, variant): x for k, x in _weights(model, own).items()}
    if variant == "pi0":
        weights[names.UNUSED_EMBEDDING] = _unused(config)
    tokenizer = Tokenizer.from_buffer(recipe.assets[TOKENIZER])
    tokenizer.add_special_tokens([IMAGE])
    kinds = ("mean", "std") if variant == "pi0" else ("q01", "q99")
    processor = {
        "processor_class": f"{variant.upper()}Processor",
        "chunk_size": config.model.horizon,
        "max_state_dim": config.model.dimensions,
        **{f"state_{kind}": _statistics(own.state)[kind].tolist() for kind in kinds},
        **{f"actions_{kind}": _statistics(own.action)[kind].tolist() for kind in kinds},
        "image_processor": {
            "image_processor_type": "PI0ImageProcessor",
            "size": {"max_height": side, "max_width": side},
            "pad_size": {"height": side, "width": side},
            "image_seq_length": (side // config.vision.patch) ** 2,
            "resample": 2,  # bilinear
        },
    }
    content = {
        "config.json": transformers_config(config, tokenizer.token_to_id(IMAGE)),
        "processor_config.json": processor,
        "tokenizer_config.json": _TOKENIZER_CONFIG,
        TOKENIZER: tokenizer.to_str().encode(),
        "robot.json": {"robot": name, **own.describe()},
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
    config, (_, own) = recipe.config, only_robot(recipe)
    variant, layout, side = config.model.variant, own.layout, config.vision.size
    _require_lerobot(config, own)
    weights = {"model." + names.openpi_name(k, variant): x for k, x in _weights(model, own).items()}
    weights["model." + names.UNUSED_HEAD] = _unused(config)
    inputs = {name: {"type": "VISUAL", "shape": [3, side, side]} for name in own.cameras}
    inputs[STATE] = {"type": "STATE", "shape": [len(layout.state.names)]}
    outputs = {ACTION: {"type": "ACTION", "shape": [len(layout.action.names)]}}
    kind = "QUANTILES" if config.space.scaling == "quantiles" else "MEAN_STD"
    modes = {"VISUAL": "IDENTITY", "STATE": kind, "ACTION": kind}
    delta, joints = bool(layout.delta), [x[len(ACTION) + 1 : -1] for x in layout.action.names]
    # LeRobot excludes by a part of a name, so the names that it matches are made for that.
    marks = ["change" if place in layout.delta else "absolute" for place in layout.action.places]
    relative = {"enabled": delta, "exclude_joints": ["absolute"], "action_names": marks}
    absolute = [name for name, mark in zip(joints, marks, strict=True) if mark == "absolute"]
    statistics = {
        f"{key}.{name}": values
        for key, scale in ((STATE, own.state), (ACTION, own.action))
        for name, values in _statistics(scale).items()
    }

    def step(name: str, **settings: Any) -> dict[str, Any]:
        return {"registry_name": name, "config": settings}

    def scaling(name: str, features: dict[str, Any]) -> dict[str, Any]:
        found = step(name, eps=1e-8, features=features, norm_map=modes)
        return found | {"state_file": "statistics.safetensors"}

    padding = {"max_length": config.prompt.length, "padding": "max_length", "padding_side": "right"}
    before = [
        step("rename_observations_processor", rename_map={}),
        step("to_batch_processor"),
        step("relative_actions_processor", **relative),
        scaling("normalizer_processor", inputs | outputs),
        step(
            "pi0_new_line_processor"
            if variant == "pi0"
            else "pi05_prepare_state_tokenizer_processor_step"
        ),
        step("tokenizer_processor", tokenizer_name="tokenizer", **padding)
        | {"artifacts": {"tokenizer_name": "tokenizer"}},
        step("device_processor", device="cpu"),
    ]
    after = [
        scaling("unnormalizer_processor", outputs),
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
            "image_resolution": [side, side],
            "tokenizer_max_length": config.prompt.length,
            "use_relative_actions": delta,
            "relative_exclude_joints": absolute * delta,
        },
        "policy_preprocessor.json": {"name": "policy_preprocessor", "steps": before},
        "policy_postprocessor.json": {"name": "policy_postprocessor", "steps": after},
        "statistics.safetensors": safetensors.torch.save(statistics),
        f"tokenizer/{TOKENIZER}": recipe.assets[TOKENIZER],
        "tokenizer/tokenizer_config.json": _TOKENIZER_CONFIG,
    }
    return _write(out, config, weights, content)


def lerobot_builds(config: Pi0Config) -> bool:
    def sizes(one: Pi0Config) -> tuple[object, ...]:
        attention = one.model.depth, one.model.heads, one.model.head_size
        return attention, one.vision, one.language, one.expert, one.prompt.words

    return sizes(config) == sizes(PRESETS["pi0"])


def _require_lerobot(config: Pi0Config, robot: Robot) -> None:
    state, action, cause = robot.layout.state, robot.layout.action, None
    if not lerobot_builds(config):
        cause = "builds only the published sizes, those of the pi0 and pi05 presets"
    elif not robot.cameras:
        cause = "needs a camera"
    elif [name for name, _ in state.columns + action.columns] != [STATE, ACTION]:
        cause = f"reads only the columns {STATE} and {ACTION}"
    elif lost := state.lost + action.lost:
        cause = f"needs every value of the robot, and the policy lacks {abridge(lost)}"
    elif any(state.places.index(at) != action.places.index(at) for at in robot.layout.delta):
        cause = "takes a change only from the state's value at the same position"
    if cause:
        raise TrainloomError(f"LeRobot {cause}. Use `trainloom serve`, or --format transformers.")


def _weights(model: Pi0, robot: Robot) -> dict[str, Tensor]:
    """With the robot's dimensions first and in its order. Noise in the rest meets zeros."""
    weights = merged(model.state_dict())
    for name in ROBOT_AXES.keys() & weights.keys():
        channel = robot.layout.state if "state" in name else robot.layout.action
        whole = weights[name].movedim(-1 - ROBOT_AXES[name], -1)
        own = F.pad(whole[..., channel.places], (0, whole.shape[-1] - len(channel.places)))
        weights[name] = own.movedim(-1, -1 - ROBOT_AXES[name]).contiguous()
    return weights


def _unused(config: Pi0Config) -> Tensor:
    """A vocabulary for the expert, which has no use for one, but must load strictly."""
    return torch.zeros(config.prompt.words, config.expert.width, dtype=torch.bfloat16)


def _statistics(scale: Scale) -> dict[str, Tensor]:
    """Either pair gives the scaling of training, guards included."""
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
    files.require_unused(out)
    raw = {
        k: x if isinstance(x, bytes) else json.dumps(x, indent=1).encode()
        for k, x in content.items()
    }
    with files.atomically(out) as draft:
        files.fill(draft, raw)
        tensors.save(weights, draft / "model.safetensors")
    return out
