"""A `bert` model's settings and tensors, as transformers names them."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from trainloom.errors import TrainloomError
from trainloom.text.tokenizer import Subwords

EPS = {"classic": 1e-12, "pico": 1e-5, "modern": 1e-5}
NETWORK = "network.json"  # the asset with transformers' config, of a model that runs through it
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


def transformers_names(name: str, architecture: str) -> list[str]:
    """The transformers tensors that make up `name`. Empty for ModernBERT's next-sentence head."""
    module, _, parameter = name.rpartition(".")
    block_index = "".join(re.findall(r"\d+", module))
    hf_modules = _MODULES[architecture].get(re.sub(r"\d+", "#", module), "")
    return [
        f"{hf_module.replace('#', block_index)}.{parameter}" for hf_module in hf_modules.split()
    ]


def transformers_weights(weights: Mapping[str, Tensor], architecture: str) -> dict[str, Tensor]:
    return {
        hf_name: part.clone()
        for name, tensor in weights.items()
        if (names := transformers_names(name, architecture))
        for hf_name, part in zip(names, tensor.chunk(len(names)), strict=True)
    }


def transformers_config(model: Mapping[str, Any], subwords: Subwords) -> dict[str, Any]:
    """From the `model` section of the settings."""
    if (architecture := model["architecture"]) == "pico":
        raise TrainloomError(
            "transformers has no model like PicoBERT, with pre-norm blocks and no layer before its "
            "untied output matrix. Train a bert-* preset or a modern one."
        )
    ids = subwords.ids
    shared = {
        **{hf_name: model[field] for field, hf_name in SIZES.items()},
        **FIXED[architecture],
        "vocab_size": len(subwords),
        "pad_token_id": ids["pad"],
    }
    if architecture == "classic":
        rates = dict.fromkeys(
            ("hidden_dropout_prob", "attention_probs_dropout_prob"), model["dropout"]
        )
        return {"model_type": "bert", "architectures": ["BertForMaskedLM"], **shared, **rates}
    return {
        "model_type": "modernbert",
        "architectures": ["ModernBertForMaskedLM"],
        **shared,
        **dict.fromkeys(("cls_token_id", "bos_token_id"), ids["cls"]),
        **dict.fromkeys(("sep_token_id", "eos_token_id"), ids["sep"]),
        "local_attention": 2 * model["reach"],
        "global_attn_every_n_layers": model["global_every"],
        "global_rope_theta": model["theta"][0],
        "local_rope_theta": model["theta"][1],
        "classifier_pooling": "mean",
    }
