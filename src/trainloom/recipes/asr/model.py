"""The recogniser architectures, and the paths of their parts.

Each maps packed (frames, features) and their lengths to an `Output`. Without lengths, the features
are one clip and the forward pass can be exported. The last layer is called `head`.
"""

from collections.abc import Callable

from torch import nn

from trainloom.engine.data.assets import Assets
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.crnn import Crnn
from trainloom.recipes.asr.encoder_assets import num_whisper_features
from trainloom.recipes.asr.ensemble import Ensemble, member_paths
from trainloom.recipes.asr.gated_conv import EncoderStem, GatedConv
from trainloom.recipes.asr.quartznet import QuartzNet
from trainloom.recipes.asr.sections import PRETRAINED

ARCHITECTURES: dict[str, Callable[[AsrConfig, int], nn.Module]] = {
    "gated-conv": GatedConv,
    "quartznet": QuartzNet,
    "crnn": Crnn,
}
PER_CLASS_TENSORS = {"head.weight", "head.bias", "feedback.weight"}  # with a row for each class
# Under `encoder`: the stem, what else comes before the blocks, and the list of blocks.
_ENCODER_PATHS = {
    "wav2vec2": (
        ["feature_extractor"],
        ["feature_projection.projection", "encoder.pos_conv_embed"],
        "encoder.layers",
    ),
    "whisper": (["conv1", "conv2"], [], "layers"),
    "wav2vec2-bert": ([], ["feature_projection"], "encoder.layers"),
    "omniasr": (["subsampling.conv_layers"], ["subsampling", "encode_positions"], "layers"),
}


def build(config: AsrConfig, num_classes: int, assets: Assets) -> nn.Module:
    architecture = config.model.architecture
    if config.has_frozen_encoder:
        stem = EncoderStem(num_whisper_features(config, assets), config.model.width)
        return GatedConv(config, num_classes, stem)
    if architecture in PRETRAINED:
        from trainloom.recipes.asr.pretrained import self_supervised, whisper

        return {
            "whisper": whisper.TunedWhisper,
            "wav2vec2": self_supervised.Wav2Vec2,
            "wav2vec2-bert": self_supervised.Wav2Vec2Bert,
            "omniasr": self_supervised.Omnilingual,
        }[architecture](config, num_classes, assets)
    count = config.model.members
    members = [ARCHITECTURES[architecture](config, num_classes) for _ in range(count)]
    return Ensemble(members) if count > 1 else members[0]


def block_lists(config: AsrConfig) -> list[str]:
    if config.has_frozen_encoder or config.model.architecture not in PRETRAINED:
        return ["blocks"]
    return [f"encoder.{_ENCODER_PATHS[config.model.architecture][2]}"]


def frozen_paths(config: AsrConfig) -> list[str]:
    """What --freeze-blocks and `--encoder.tune adapters` freeze."""
    architecture, num_blocks = config.model.architecture, config.freeze_blocks
    paths = _all_but_adapters(config) if config.encoder.tune == "adapters" else []
    if num_blocks is None:
        return paths
    if architecture not in PRETRAINED:
        paths += ["stem"] * (architecture != "crnn") + [f"blocks.{i}" for i in range(num_blocks)]
        return member_paths(paths, config.model.members)
    stem, before_blocks, blocks = _ENCODER_PATHS[architecture]
    inside = [
        *stem,
        *before_blocks * bool(num_blocks),
        *(f"{blocks}.{i}" for i in range(num_blocks)),
    ]
    return paths + [f"encoder.{path}" for path in inside]


def _all_but_adapters(config: AsrConfig) -> list[str]:
    parts = "attention", "layer_norm", "feed_forward", "final_layer_norm"
    paths = [
        *("feature_extractor", "feature_projection", "masked_spec_embed"),
        *("encoder.pos_conv_embed", "encoder.layer_norm"),
        *(
            f"encoder.layers.{index}.{part}"
            for index in range(config.model.depth)
            for part in parts
        ),
    ]
    return [f"encoder.{path}" for path in paths]
