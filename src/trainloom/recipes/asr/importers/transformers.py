"""wav2vec 2.0 and related models, as the transformers library saves them."""

import re
from pathlib import Path
from typing import Any

from trainloom.engine.runs.saved_model import SavedModel
from trainloom.models.pretrained import read_weights, rename_weights, require
from trainloom.recipes.asr.config import PRESETS
from trainloom.recipes.asr.frames import WAV2VEC2_STEM
from trainloom.recipes.asr.importers.convert import to_saved_model
from trainloom.storage.files import read_json
from trainloom.text.alphabet import Alphabet

FILES = ("preprocessor_config.json", "processor_config.json", "tokenizer_config.json", "vocab.json")
MODEL_TYPES = ("wav2vec2", "hubert", "unispeech", "unispeech-sat")
_FIXED = {  # the only supported values, which are also the library's defaults
    "conv_kernel": [kernel_size for kernel_size, _ in WAV2VEC2_STEM],
    "conv_stride": [stride for _, stride in WAV2VEC2_STEM],
    "hidden_act": "gelu",
    "feat_extract_activation": "gelu",
    "layer_norm_eps": 1e-5,
    "add_adapter": False,
    "conv_pos_batch_norm": False,
}
_SETTINGS = {  # Wav2Vec2Config field: transformers key. The defaults are the same.
    "heads": "num_attention_heads",
    "inner": "intermediate_size",
    "stem_widths": "conv_dim",
    "stem_norm": "feat_extract_norm",
    "stem_bias": "conv_bias",
    "projection_norm": "feat_proj_layer_norm",
    "norm_first": "do_stable_layer_norm",
    "position_taps": "num_conv_pos_embeddings",
    "position_groups": "num_conv_pos_embedding_groups",
    "adapter": "adapter_attn_dim",
}
_RULES = {
    r"^(wav2vec2|hubert|unispeech|unispeech_sat)\.": "",
    r"^feature_extractor\.conv_layers\.(\d)\.layer_norm\.": r"stem.\1.norm.",
    r"^feature_extractor\.conv_layers\.": "stem.",
    r"^feature_projection\.layer_norm\.": "projection_norm.",
    r"^feature_projection\.": "",
    r"^masked_spec_embed$": "masked",
    r"^encoder\.pos_conv_embed\.conv\.": "position.",
    r"(weight_g|parametrizations\.weight\.original0)$": "gain",
    r"(weight_v|parametrizations\.weight\.original1)$": "direction",
    r"^encoder\.layer_norm\.": "norm.",
    r"^encoder\.layers\.": "blocks.",
    r"attention\.q_proj": "query",
    r"attention\.k_proj": "key",
    r"attention\.v_proj": "value",
    r"attention\.out_proj": "out",
    r"feed_forward\.intermediate_dense": "up",
    r"feed_forward\.output_dense": "down",
    r"final_layer_norm": "second_norm",
    r"\.layer_norm\.": ".first_norm.",
    r"adapter_layer\.norm": "adapter.0",
    r"adapter_layer\.linear_1": "adapter.1",
    r"adapter_layer\.linear_2": "adapter.3",
    r"^lm_head\.": "head.",
}


def read(folder: Path) -> SavedModel:
    config = read_json(folder / "config.json")
    preprocessor = read_json(folder / "preprocessor_config.json")
    preprocessor = preprocessor or read_json(folder / "processor_config.json").get(
        "feature_extractor", {}
    )
    require(config | preprocessor, _FIXED | {"sampling_rate": 16000}, folder)
    wav2vec2 = {field: config[key] for field, key in _SETTINGS.items() if key in config}
    settings = {
        "preset": "wav2vec2",
        "model": {
            "architecture": "wav2vec2",
            "width": config.get("hidden_size", 768),
            "depth": config.get("num_hidden_layers", 12),
            "dropout": PRESETS["wav2vec2"].model.dropout,
        },
        "wav2vec2": wav2vec2 if wav2vec2.get("norm_first") else wav2vec2 | {"adapter": None},
        "features": {
            "style": "waveform",
            "normalize": "all_features" if preprocessor.get("do_normalize", True) else "no",
        },
    }
    weights = rename_weights(read_weights(folder), _RULES)
    if "masked" not in weights and "norm.bias" in weights:  # only training uses it
        weights["masked"] = weights["norm.bias"].new_zeros(len(weights["norm.bias"]))
    if "head.bias" in weights and (classes := _classes(folder, config, len(weights["head.bias"]))):
        return to_saved_model(folder, settings, weights, classes)
    encoder = {name: tensor for name, tensor in weights.items() if not name.startswith("head.")}
    assets = Alphabet.fit([]).to_assets()
    incomplete_reason = "is an encoder without an output layer and its vocab.json"
    return SavedModel({"recipe": "asr", **settings}, assets, lambda: encoder, incomplete_reason)


def _classes(folder: Path, config: dict[str, Any], num_classes: int) -> list[str | None] | None:
    vocabulary = read_json(folder / "vocab.json")
    tokenizer = read_json(folder / "tokenizer_config.json")
    # MMS has one vocabulary per language.
    vocabulary = vocabulary.get(tokenizer.get("target_lang") or "", vocabulary)
    names = {row: name for name, row in vocabulary.items() if isinstance(row, int)}
    if not names:
        return None
    space = str(tokenizer.get("word_delimiter_token") or "|")
    special = re.compile(r"<.+>|\[.+\]")
    symbols = {
        row: " " if name == space else name
        for row, name in names.items()
        if not special.fullmatch(name)
    }
    symbols[config.get("pad_token_id") or 0] = ""  # the CTC blank
    return [symbols.get(row) for row in range(num_classes)]
