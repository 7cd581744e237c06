"""Import from transformers: BERT and ModernBERT as our encoder, any other as it is."""

import dataclasses
from pathlib import Path
from typing import Any

import torch

from trainloom.engine.data.assets import to_asset
from trainloom.engine.runs.saved_model import SavedModel
from trainloom.errors import TrainloomError, abridge
from trainloom.models import pretrained
from trainloom.models.bert_format import FIXED, NETWORK, SIZES, transformers_names
from trainloom.models.pretrained import Weights
from trainloom.recipes.bert.config import PRESETS, BertConfig, ModelConfig
from trainloom.recipes.bert.model import Bert
from trainloom.storage import hub
from trainloom.storage.files import read_json
from trainloom.text.tokenizer import TOKENIZER, Subwords, open_tokenizer, tokenizer_files

PRESET = "continue"
MODEL_TYPES = {"bert": "classic", "modernbert": "modern"}
_RENAMES = {  # of old checkpoints, and of an encoder that was saved without a head
    r"LayerNorm\.gamma$": "LayerNorm.weight",
    r"LayerNorm\.beta$": "LayerNorm.bias",
    r"^(?=embeddings\.(tok_|norm)|layers\.|final_norm)": "model.",
    r"^(?=embeddings\.|encoder\.|pooler\.)": "bert.",
}


def _layer_types(model: ModelConfig) -> list[str]:
    return [
        "sliding_attention" if index % model.global_every else "full_attention"
        for index in range(model.depth)
    ]


def import_model(name: str, config: BertConfig) -> SavedModel | None:
    if hub.model_files(name).read_json("config.json").get("model_type") not in (None, *MODEL_TYPES):
        return _import_other(name)
    if not (folder := pretrained.locate(name, list(MODEL_TYPES), tokenizer_files)):
        return None
    model = _model_config(read_json(folder / "config.json"), folder)
    tokenizer = open_tokenizer(str(folder))
    state_dict = pretrained.rename_weights(pretrained.read_weights(folder), _RENAMES)
    with torch.device("meta"):
        skeleton = Bert(model, len(Subwords(tokenizer)), "cls.seq_relationship.bias" in state_dict)
    sources = {name: transformers_names(name, model.architecture) for name in skeleton.state_dict()}
    missing = [name for name, hf_names in sources.items() if not set(hf_names) <= state_dict.keys()]
    if missing_required := [sources[name][0] for name in missing if not name.startswith("head.")]:
        raise TrainloomError(
            f"{folder} lacks {abridge(missing_required, 3)}. Copy its whole folder again."
        )

    def weights() -> Weights:
        tensors = {
            key: torch.cat([state_dict[hf_name] for hf_name in hf_names])
            for key, hf_names in sources.items()
            if key not in missing
        }
        for key in tensors.keys() & {"tokens.weight", "head.bias"}:  # often padded, for speed
            tensors[key] = tensors[key][: len(skeleton.head.bias)]
        return tensors

    settings = {
        "recipe": "bert",
        "preset": PRESET,
        "model": dataclasses.asdict(model),
        "text": {"tokenizer": hub.absolute_if_path(name)},
        "objective": {
            "next_sentence": "relation.bias" in sources,
            "length": min(PRESETS[PRESET].objective.length, model.positions),
        },
    }
    incomplete_reason = "has no head that predicts tokens" if missing else ""
    return SavedModel(settings, {TOKENIZER: tokenizer}, weights, incomplete_reason)


def _import_other(name: str) -> SavedModel:
    from trainloom.models import encoder_files, text_encoder

    values = encoder_files.encoder_config(hub.model_files(name))
    assert values
    folder = pretrained.locate(name, [values["model_type"]], tokenizer_files)
    assert folder
    subwords = Subwords(tokenizer := open_tokenizer(str(folder)))
    encoder_files.require_fitting(values, subwords, name)
    loaded, missing = encoder_files.read_weights(text_encoder.library.AutoModelForMaskedLM, folder)
    config = text_encoder.library_config(values)
    sizes = {field: getattr(config, key, None) for field, key in SIZES.items()}
    sizes |= {"positions": text_encoder.max_positions(config)}
    settings = {
        "recipe": "bert",
        "preset": PRESET,
        "model": {"architecture": "transformers", **{k: x for k, x in sizes.items() if x}},
        "text": {"tokenizer": hub.absolute_if_path(name)},
        "objective": {
            "next_sentence": False,
            "length": min(PRESETS[PRESET].objective.length, text_encoder.max_positions(config)),
        },
    }

    def weights() -> Weights:
        from trainloom.recipes.bert.masked_lm import from_library

        return from_library(values, {k: x for k, x in loaded.items() if k not in missing})

    assets = {TOKENIZER: tokenizer, NETWORK: to_asset(values)}
    return SavedModel(settings, assets, weights, "has no head that predicts tokens" * bool(missing))


def _model_config(config: dict[str, Any], folder: Path) -> ModelConfig:
    architecture: Any = MODEL_TYPES[config["model_type"]]
    pretrained.require(config, FIXED[architecture], folder)
    if missing := [key for key in SIZES.values() if not isinstance(config.get(key), int)]:
        raise TrainloomError(f"{folder / 'config.json'} lacks {abridge(missing)}. Copy it again.")
    model = ModelConfig(architecture, **{field: config[key] for field, key in SIZES.items()})
    if architecture == "classic":
        return dataclasses.replace(model, dropout=config.get("hidden_dropout_prob", 0.1))
    layer_types = config.get("layer_types")
    ropes = config.get("rope_parameters") or {}
    for rope in ropes.values():
        pretrained.require(rope, {"rope_type": "default"}, folder)

    def rope_theta(layer_type: str, legacy_key: str, default: float) -> Any:
        return ropes.get(layer_type, {}).get("rope_theta") or config.get(legacy_key, default)

    global_theta = rope_theta("full_attention", "global_rope_theta", model.theta[0])
    local_theta = (
        rope_theta("sliding_attention", "local_rope_theta", model.theta[1]) or global_theta
    )
    global_every = config.get("global_attn_every_n_layers", model.global_every)
    if layer_types:
        global_every = [*layer_types, "full_attention"].index("full_attention", 1)
    reach = config.get("local_attention", 2 * model.reach) // 2
    model = dataclasses.replace(
        model, reach=reach, global_every=global_every, theta=(global_theta, local_theta)
    )
    pretrained.require(
        {"layer_types": layer_types} if layer_types else {},
        {"layer_types": _layer_types(model)},
        folder,
    )
    return model
