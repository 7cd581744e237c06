"""Import of BERT and ModernBERT from transformers, with the name mappings that export shares."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import torch

from trainloom.engine.runs.saved_model import SavedModel
from trainloom.errors import TrainloomError, abridge
from trainloom.models import pretrained
from trainloom.models.pretrained import Weights
from trainloom.recipes.bert.config import PRESETS, BertConfig, ModelConfig
from trainloom.recipes.bert.model import EPS, Bert
from trainloom.storage import hub
from trainloom.storage.files import read_json
from trainloom.text.tokenizer import TOKENIZER, Subwords, open_tokenizer, tokenizer_files

PRESET = "continue"
MODEL_TYPES = {"bert": "classic", "modernbert": "modern"}
SIZES = {
    "width": "hidden_size",
    "depth": "num_hidden_layers",
    "heads": "num_attention_heads",
    "inner": "intermediate_size",
    "positions": "max_position_embeddings",
}
_BIASES = ("norm_bias", "attention_bias", "mlp_bias", "classifier_bias")
FIXED: dict[str, dict[str, Any]] = {  # the only supported values, which are also the defaults
    "classic": {
        "hidden_act": "gelu",
        "layer_norm_eps": EPS["classic"],
        "type_vocab_size": 2,
        "position_embedding_type": "absolute",
        "tie_word_embeddings": True,
        "is_decoder": False,
    },
    "modern": {
        **dict.fromkeys(("hidden_activation", "classifier_activation"), "gelu"),
        **dict.fromkeys(_BIASES, False),
        **dict.fromkeys(("decoder_bias", "tie_word_embeddings"), True),
        "norm_eps": EPS["modern"],
    },
}
# Module names here and in transformers. # is a block's index. BERT's q, k and v are fused here.
_LAYER = "bert.encoder.layer.#"
_MODULES = {
    "classic": {
        "tokens": "bert.embeddings.word_embeddings",
        "positions": "bert.embeddings.position_embeddings",
        "segments": "bert.embeddings.token_type_embeddings",
        "first_norm": "bert.embeddings.LayerNorm",
        "blocks.#.qkv": " ".join(f"{_LAYER}.attention.self.{x}" for x in ("query", "key", "value")),
        "blocks.#.out": f"{_LAYER}.attention.output.dense",
        "blocks.#.first_norm": f"{_LAYER}.attention.output.LayerNorm",
        "blocks.#.up": f"{_LAYER}.intermediate.dense",
        "blocks.#.down": f"{_LAYER}.output.dense",
        "blocks.#.second_norm": f"{_LAYER}.output.LayerNorm",
        "head.dense": "cls.predictions.transform.dense",
        "head.norm": "cls.predictions.transform.LayerNorm",
        "head": "cls.predictions",
        "pooler": "bert.pooler.dense",
        "relation": "cls.seq_relationship",
    },
    "modern": {
        "tokens": "model.embeddings.tok_embeddings",
        "first_norm": "model.embeddings.norm",
        "blocks.#.first_norm": "model.layers.#.attn_norm",
        "blocks.#.qkv": "model.layers.#.attn.Wqkv",
        "blocks.#.out": "model.layers.#.attn.Wo",
        "blocks.#.second_norm": "model.layers.#.mlp_norm",
        "blocks.#.up": "model.layers.#.mlp.Wi",
        "blocks.#.down": "model.layers.#.mlp.Wo",
        "last_norm": "model.final_norm",
        "head.dense": "head.dense",
        "head.norm": "head.norm",
        "head": "decoder",
    },
}
_RENAMES = {  # of old checkpoints, and of an encoder that was saved without a head
    r"LayerNorm\.gamma$": "LayerNorm.weight",
    r"LayerNorm\.beta$": "LayerNorm.bias",
    r"^(?=embeddings\.(tok_|norm)|layers\.|final_norm)": "model.",
    r"^(?=embeddings\.|encoder\.|pooler\.)": "bert.",
}


def transformers_names(name: str, architecture: str) -> list[str]:
    """The transformers tensors that make up `name`. Empty for ModernBERT's next-sentence head."""
    module, _, parameter = name.rpartition(".")
    block_index = "".join(re.findall(r"\d+", module))
    hf_modules = _MODULES[architecture].get(re.sub(r"\d+", "#", module), "")
    return [
        f"{hf_module.replace('#', block_index)}.{parameter}" for hf_module in hf_modules.split()
    ]


def _layer_types(model: ModelConfig) -> list[str]:
    return [
        "sliding_attention" if index % model.global_every else "full_attention"
        for index in range(model.depth)
    ]


def import_model(name: str, config: BertConfig) -> SavedModel | None:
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
