"""Encoders and CTC models, as the transformers library saves them."""

import dataclasses
from pathlib import Path
from typing import Any

from trainloom.audio import fbank
from trainloom.audio.features import RATE
from trainloom.engine.data.assets import to_asset
from trainloom.engine.runs.saved_model import SavedModel
from trainloom.errors import TrainloomError
from trainloom.models.pretrained import Weights, load_files, read_weights, rename_weights, require
from trainloom.recipes.asr.config import PRESETS
from trainloom.recipes.asr.encoder_assets import ENCODER_CONFIG
from trainloom.recipes.asr.frames import WAV2VEC2_STEM
from trainloom.recipes.asr.importers import vocabulary
from trainloom.recipes.asr.importers.convert import to_saved_model
from trainloom.recipes.asr.sections import WAV2VEC2_KEYS
from trainloom.storage.files import read_json
from trainloom.storage.hub import ModelFiles
from trainloom.text.alphabet import Alphabet

MODEL_TYPES = (
    *("whisper", "wav2vec2", "wav2vec2-bert", "omniasr_ctc"),
    *("hubert", "unispeech", "unispeech-sat"),
)
WHISPER_DEPTHS = (2 / 3, 5 / 6, 1)  # of the layers whose outputs the head reads
_PREPROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
# The only supported values, which are also the library's defaults.
_STEM = {
    "conv_kernel": [kernel_size for kernel_size, _ in WAV2VEC2_STEM],
    "conv_stride": [stride for _, stride in WAV2VEC2_STEM],
}
_WAV2VEC2_FIXED = _STEM | {
    "hidden_act": "gelu",
    "feat_extract_activation": "gelu",
    "layer_norm_eps": 1e-5,
    "add_adapter": False,
    "conv_pos_batch_norm": False,
}
_BERT_FIXED = {
    "num_mel_bins": fbank.BINS,
    "stride": 2,
    "adapter_kernel_size": 3,
    "adapter_stride": 2,
    "use_intermediate_ffn_before_adapter": False,
}
_RULES = {
    r"^(wav2vec2|wav2vec2_bert|hubert|unispeech|unispeech_sat|(model\.)?audio_tower)\.": "",
    r"^(lm_head|ctc_head)\.": "head.",
    r"^(?!head\.)": "encoder.",
    r"weight_g$": "parametrizations.weight.original0",
    r"weight_v$": "parametrizations.weight.original1",
}


def extra_files(model: ModelFiles) -> list[str]:
    """What to download besides the config and the weights."""
    if model.read_json("config.json").get("model_type") == "whisper":
        return []
    return [*_PREPROCESSOR_FILES, *vocabulary.FILES, *_adapter_files(model)]


def read(folder: Path) -> SavedModel:
    config = read_json(folder / "config.json")
    if config["model_type"] == "whisper":
        return _whisper(folder, config)
    preprocessor = read_json(folder / _PREPROCESSOR_FILES[0])
    preprocessor = preprocessor or read_json(folder / _PREPROCESSOR_FILES[1]).get(
        "feature_extractor", {}
    )
    require(preprocessor, {"sampling_rate": RATE}, folder)
    settings, encoder_config = _architecture(folder, config, preprocessor)
    adapters = load_files(folder / name for name in _adapter_files(ModelFiles(str(folder))))
    weights = rename_weights(read_weights(folder) | adapters, _RULES)
    if (bias := weights.get("encoder.feature_projection.projection.bias")) is not None:
        weights.setdefault("encoder.masked_spec_embed", bias.new_zeros(len(bias)))  # for training
    assets = {ENCODER_CONFIG: to_asset(encoder_config)} if encoder_config else {}
    num_classes = len(weights.get("head.bias", ()))
    if num_classes and (classes := vocabulary.classes(folder, config, num_classes)):
        saved = to_saved_model(folder, settings, weights, classes)
        return dataclasses.replace(saved, assets={**saved.assets, **assets})
    encoder = {name: tensor for name, tensor in weights.items() if not name.startswith("head.")}
    return SavedModel(
        {"recipe": "asr", **settings},
        {**Alphabet.fit([]).to_assets(), **assets},
        lambda: encoder,
        "is an encoder without an output layer and its vocab.json",
    )


def _architecture(
    folder: Path, config: dict[str, Any], preprocessor: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The settings, and the encoder's config where they do not hold all of it."""
    if config["model_type"] == "omniasr_ctc":
        if not isinstance(audio_config := config.get("audio_config"), dict):
            raise TrainloomError(f"{folder}/config.json has no audio_config. Copy it again.")
        require(audio_config | preprocessor, _STEM | {"do_normalize": True}, folder)
        return _settings("omniasr", audio_config), audio_config
    if config["model_type"] == "wav2vec2-bert":
        require(config | preprocessor, _BERT_FIXED, folder)
        halvings = config.get("num_adapter_layers", 1) if config.get("add_adapter") else 0
        return _settings("wav2vec2-bert", config) | {"encoder": {"halvings": halvings}}, config
    require(config, _WAV2VEC2_FIXED, folder)
    wav2vec2 = {field: config[key] for field, key in WAV2VEC2_KEYS.items() if key in config}
    normalize = "all_features" if preprocessor.get("do_normalize", True) else "no"
    return _settings("wav2vec2", config) | {
        "wav2vec2": wav2vec2 if wav2vec2.get("norm_first") else wav2vec2 | {"adapter": None},
        "features": {"style": "waveform", "normalize": normalize},
    }, None


def _settings(preset_name: str, config: dict[str, Any]) -> dict[str, Any]:
    preset = PRESETS[preset_name]
    sizes = {"width": "hidden_size", "depth": "num_hidden_layers"}
    model = {field: config[key] for field, key in sizes.items() if key in config}
    return {
        "preset": preset_name,
        "model": dataclasses.asdict(preset.model) | model,
        "features": dataclasses.asdict(preset.features),
    }


def _whisper(folder: Path, config: dict[str, Any]) -> SavedModel:
    def encoder_weights() -> Weights:
        weights = rename_weights(read_weights(folder), {r"^model\.": ""})
        return {name: tensor for name, tensor in weights.items() if name.startswith("encoder.")}

    if not isinstance(depth := config.get("encoder_layers", 4), int):
        raise TrainloomError(
            f"{folder}/config.json has no number of encoder_layers. Copy it again."
        )
    layers = sorted({round(share * depth) for share in WHISPER_DEPTHS})
    return SavedModel(
        {"recipe": "asr", **_settings("whisper", {}), "encoder": {"layers": layers}},
        {**Alphabet.fit([]).to_assets(), ENCODER_CONFIG: to_asset(config)},
        encoder_weights,
        "is a Whisper model, of which only the encoder is used",
    )


def _adapter_files(model: ModelFiles) -> list[str]:
    """MMS has a file for each language, with its adapters and its output layer."""
    if not (language := model.read_json("tokenizer_config.json").get("target_lang")):
        return []
    names = [f"adapter.{language}.{suffix}" for suffix in ("safetensors", "bin")]
    present = [name for name in names if name in model.top_level()]
    if not present and any(name.startswith("adapter.") for name in model.top_level()):
        raise TrainloomError(
            f"{model.name} has the target_lang {language}, but no {names[0]}. "
            "Add that file, or correct the language in tokenizer_config.json."
        )
    return present[:1]
