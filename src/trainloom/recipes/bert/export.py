"""Export as a folder that transformers loads without custom code."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch

from trainloom.errors import TrainloomError
from trainloom.recipes.bert.importers import FIXED, SIZES, transformers_names
from trainloom.recipes.bert.model import Bert
from trainloom.recipes.bert.recipe import BertRecipe
from trainloom.storage import files
from trainloom.text.tokenizer import TOKENIZER


def export_transformers(recipe: BertRecipe, model: Bert, out: Path) -> Path:
    config = recipe.config.model
    if config.architecture == "pico":
        raise TrainloomError(
            "transformers has no model like PicoBERT, with pre-norm blocks and no layer before its "
            "untied output matrix. Train a bert-* preset or a modern one to export."
        )
    weights = {
        hf_name: part.clone()
        for name, tensor in model.state_dict().items()
        if (names := transformers_names(name, config.architecture))
        for hf_name, part in zip(names, tensor.chunk(len(names)), strict=True)
    }
    segments = ["token_type_ids"] if config.architecture == "classic" else []
    tokenizer = {
        # BertTokenizer would build its own normaliser, in place of the stored one.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": config.positions,
        "model_input_names": ["input_ids", *segments, "attention_mask"],
        **{f"{role}_token": name for role, name in recipe.subwords.names.items()},
    }
    content = {
        "config.json": json.dumps(transformers_config(recipe), indent=1).encode(),
        "model.safetensors": safetensors.torch.save(weights, {"format": "pt"}),
        "tokenizer_config.json": json.dumps(tokenizer, indent=1).encode(),
        TOKENIZER: recipe.assets[TOKENIZER],
    }
    files.write_folder(out, content)
    return out


def transformers_config(recipe: BertRecipe) -> dict[str, Any]:
    model, ids = recipe.config.model, recipe.subwords.ids
    shared = {
        **{hf_name: getattr(model, field) for field, hf_name in SIZES.items()},
        **FIXED[model.architecture],
        "vocab_size": len(recipe.subwords),
        "pad_token_id": ids["pad"],
    }
    if model.architecture == "classic":
        rates = dict.fromkeys(
            ("hidden_dropout_prob", "attention_probs_dropout_prob"), model.dropout
        )
        return {"model_type": "bert", "architectures": ["BertForMaskedLM"], **shared, **rates}
    return {
        "model_type": "modernbert",
        "architectures": ["ModernBertForMaskedLM"],
        **shared,
        **dict.fromkeys(("cls_token_id", "bos_token_id"), ids["cls"]),
        **dict.fromkeys(("sep_token_id", "eos_token_id"), ids["sep"]),
        "local_attention": 2 * model.reach,
        "global_attn_every_n_layers": model.global_every,
        "global_rope_theta": model.theta[0],
        "local_rope_theta": model.theta[1],
        "classifier_pooling": "mean",
    }
