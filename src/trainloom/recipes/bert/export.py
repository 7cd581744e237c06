"""Export as a folder that transformers loads without custom code."""

import dataclasses
import json
from pathlib import Path

import safetensors.torch
from torch import nn

from trainloom.models.bert_format import transformers_config, transformers_weights
from trainloom.recipes.bert.recipe import BertRecipe
from trainloom.storage import files
from trainloom.text.tokenizer import TOKENIZER, transformers_files


def export_transformers(recipe: BertRecipe, model: nn.Module, out: Path) -> Path:
    sizes = recipe.config.model
    if config := recipe.network_config:
        weights = model.get_submodule("network").state_dict()
    else:
        config = transformers_config(dataclasses.asdict(sizes), recipe.subwords)
        weights = transformers_weights(model.state_dict(), sizes.architecture)
    segments = ["token_type_ids"] if sizes.architecture == "classic" else []
    inputs = ["input_ids", *segments, "attention_mask"]
    content = {
        "config.json": json.dumps(config, indent=1).encode(),
        "model.safetensors": safetensors.torch.save(weights, {"format": "pt"}),
        **transformers_files(recipe.assets[TOKENIZER], sizes.positions, model_input_names=inputs),
    }
    files.write_folder(out, content)
    return out
