"""The assets that describe a pretrained encoder, and their making from the --init model."""

from typing import Any

import safetensors.torch
from torch import Tensor

from trainloom.engine.data.assets import Assets, from_asset
from trainloom.engine.runs.saved_model import SavedModel
from trainloom.errors import TrainloomError
from trainloom.recipes.asr.config import AsrConfig

ENCODER_CONFIG = "encoder_config.json"  # transformers' own
FROZEN_WEIGHTS = "encoder.safetensors"  # of a frozen encoder, in fp16 as Whisper was published
PREFIX = "encoder."  # of an encoder's tensors, while it is part of the model


def encoder_assets(config: AsrConfig, parent: SavedModel | None) -> Assets:
    architecture = config.model.architecture
    if architecture not in ("whisper", "wav2vec2-bert", "omniasr"):
        return {}
    if not parent or parent.settings["model"]["architecture"] != architecture:
        raise TrainloomError(
            f"The {architecture} architecture starts from a pretrained model. Give one as --init."
        )
    assets = {ENCODER_CONFIG: parent.assets[ENCODER_CONFIG]}
    if architecture == "whisper":
        weights = whisper_weights(config, parent.weights(), parent.assets)
        if not any(
            name.startswith(f"layers.{max(config.encoder.layers) - 1}.") for name in weights
        ):
            raise TrainloomError(
                f"{config.init} has no layer {max(config.encoder.layers)}. Lower --encoder.layers."
            )
        if config.has_frozen_encoder:
            halves = {name: tensor.half().contiguous() for name, tensor in weights.items()}
            assets[FROZEN_WEIGHTS] = safetensors.torch.save(halves)
    return assets


def whisper_weights(
    config: AsrConfig, weights: dict[str, Tensor], assets: Assets
) -> dict[str, Tensor]:
    """The encoder's tensors up to the last layer that is read, from a tuned or a frozen model."""
    if FROZEN_WEIGHTS in assets:
        encoder = frozen_weights(assets[FROZEN_WEIGHTS])
    else:
        encoder = {k.removeprefix(PREFIX): x for k, x in weights.items() if k.startswith(PREFIX)}
    layers = (f"layers.{index}." for index in range(max(config.encoder.layers)))
    used = ("conv1.", "conv2.", "embed_positions.", *layers)
    return {name: tensor for name, tensor in encoder.items() if name.startswith(used)}


def frozen_weights(content: bytes) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(content)
    except safetensors.SafetensorError:
        raise TrainloomError(f"The model's {FROZEN_WEIGHTS} is damaged. Copy it again.") from None


def encoder_config(assets: Assets) -> dict[str, Any]:
    return from_asset(assets, ENCODER_CONFIG, dict[str, Any])


def num_whisper_features(config: AsrConfig, assets: Assets) -> int:
    return int(encoder_config(assets).get("d_model", 384)) * len(set(config.encoder.layers))
