"""BERT and ModernBERT in the terms of the transformers library, in both directions."""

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
from trainloom.text.tokenizer import TOKENIZER, Subwords, open_tokenizer

PRESET = "continue"
KINDS = {"bert": "classic", "modernbert": "modern"}
SIZES = {
    "width": "hidden_size",
    "depth": "num_hidden_layers",
    "heads": "num_attention_heads",
    "inner": "intermediate_size",
    "positions": "max_position_embeddings",
}
_BIASES = ("norm_bias", "attention_bias", "mlp_bias", "classifier_bias")
FIXED: dict[str, dict[str, Any]] = {  # ours cannot differ in these, which are also the defaults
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
# Our modules, and theirs. # is a block's number, and three of theirs are stacked into one of ours.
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
_SPELLINGS = {  # of old checkpoints, and of an encoder that was saved without a head
    r"LayerNorm\.gamma$": "LayerNorm.weight",
    r"LayerNorm\.beta$": "LayerNorm.bias",
    r"^(?=embeddings\.(tok_|norm)|layers\.|final_norm)": "model.",
    r"^(?=embeddings\.|encoder\.|pooler\.)": "bert.",
}


def transformers_names(name: str, architecture: str) -> list[str]:
    """The tensors that make up one of ours. ModernBERT has no next-sentence head."""
    module, _, kind = name.rpartition(".")
    number = "".join(re.findall(r"\d+", module))
    theirs = _MODULES[architecture].get(re.sub(r"\d+", "#", module), "")
    return [f"{one.replace('#', number)}.{kind}" for one in theirs.split()]


def attention_kinds(model: ModelConfig) -> list[str]:
    return [
        "sliding_attention" if index % model.global_every else "full_attention"
        for index in range(model.depth)
    ]


def import_model(name: str, config: BertConfig) -> SavedModel | None:
    if not (folder := pretrained.locate(name, list(KINDS))):
        return None
    model = _settings(hub.read_json(folder / "config.json"), folder)
    tokenizer = open_tokenizer(str(folder))
    stored = pretrained.renamed(pretrained.read_weights(folder), _SPELLINGS)
    with torch.device("meta"):
        wanted = Bert(model, len(Subwords(tokenizer)), "cls.seq_relationship.bias" in stored)
    parts = {name: transformers_names(name, model.architecture) for name in wanted.state_dict()}
    missing = [name for name, own in parts.items() if not set(own) <= stored.keys()]
    if lost := [parts[name][0] for name in missing if not name.startswith("head.")]:
        raise TrainloomError(f"{folder} lacks {abridge(lost, 3)}. Copy its whole folder again.")

    def weights() -> Weights:
        found = {k: torch.cat([stored[x] for x in parts[k]]) for k in parts if k not in missing}
        for key in found.keys() & {"tokens.weight", "head.bias"}:  # often rounded up, for speed
            found[key] = found[key][: len(wanted.head.bias)]
        return found

    settings = {
        "recipe": "bert",
        "preset": PRESET,
        "model": dataclasses.asdict(model),
        "text": {"tokenizer": hub.absolute_if_path(name)},
        "objective": {
            "next_sentence": "relation.bias" in parts,
            "length": min(PRESETS[PRESET].objective.length, model.positions),
        },
    }
    unfit = "has no head that predicts tokens" * bool(missing)
    return SavedModel(settings, {TOKENIZER: tokenizer}, weights, unfit)


def _settings(config: dict[str, Any], folder: Path) -> ModelConfig:
    kind: Any = KINDS[config["model_type"]]
    pretrained.require(config, FIXED[kind], folder)
    if absent := [key for key in SIZES.values() if not isinstance(config.get(key), int)]:
        raise TrainloomError(f"{folder / 'config.json'} lacks {abridge(absent)}. Copy it again.")
    model = ModelConfig(kind, **{ours: config[theirs] for ours, theirs in SIZES.items()})
    if kind == "classic":
        return dataclasses.replace(model, dropout=config.get("hidden_dropout_prob", 0.1))
    kinds, ropes = config.get("layer_types"), config.get("rope_parameters") or {}
    for rope in ropes.values():
        pretrained.require(rope, {"rope_type": "default"}, folder)
    wide, near = (
        ropes.get(f"{new}_attention", {}).get("rope_theta")
        or config.get(f"{old}_rope_theta", usual)
        for new, old, usual in zip(
            ("full", "sliding"), ("global", "local"), model.theta, strict=True
        )
    )
    every = config.get("global_attn_every_n_layers", model.global_every)
    every = [*kinds, "full_attention"].index("full_attention", 1) if kinds else every
    reach = config.get("local_attention", 2 * model.reach) // 2
    model = dataclasses.replace(model, reach=reach, global_every=every, theta=(wide, near or wide))
    pretrained.require(
        {"layer_types": kinds} if kinds else {}, {"layer_types": attention_kinds(model)}, folder
    )
    return model
