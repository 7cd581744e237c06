"""Export to ONNX, and as a folder that both transformers and sentence-transformers load."""

from pathlib import Path

import msgspec
import safetensors.torch
from torch import Tensor

from trainloom.models import text_encoder
from trainloom.recipes.embed.recipe import EmbedRecipe
from trainloom.recipes.shared.encoders import export
from trainloom.recipes.shared.encoders.model import EncoderModel
from trainloom.recipes.shared.encoders.parents import POOLING_FLAGS
from trainloom.storage import files


def export_transformers(recipe: EmbedRecipe, model: EncoderModel, out: Path) -> Path:
    details, weights = recipe.details, export.network_weights(recipe, model)
    network = export.library_model(
        text_encoder.library.AutoModel, export.config_of(recipe), weights
    )
    content = export.transformers_folder(recipe, network)
    kinds = ["Transformer", "Pooling", *["Dense"] * len(details.projection), "Normalize"]
    folders = ["", *(f"{number}_{kind}" for number, kind in enumerate(kinds) if number)]
    flags = {flag: mode == details.pooling for mode, flag in POOLING_FLAGS.items()}
    configs: dict[str, object] = {
        "modules.json": [
            {
                "idx": n,
                "name": str(n),
                "path": folders[n],
                "type": f"sentence_transformers.models.{kind}",
            }
            for n, kind in enumerate(kinds)
        ],
        "sentence_bert_config.json": {"max_seq_length": details.max_tokens, "do_lower_case": False},
        f"{folders[1]}/config.json": {"word_embedding_dimension": model.width, **flags},
    }
    for number, dense in enumerate(details.projection):
        configs[f"{folders[2 + number]}/config.json"] = msgspec.to_builtins(dense)
        layer = model.projection[2 * number].state_dict(prefix="linear.")
        content[f"{folders[2 + number]}/model.safetensors"] = safetensors.torch.save(layer)
    files.write_folder(out, content | export.json_files(configs))
    return out


def export_onnx(recipe: EmbedRecipe, model: EncoderModel, out: Path) -> Path:
    def embeddings(states: Tensor, mask: Tensor) -> Tensor:
        return model.embeddings(export.pool_padded(states, mask, model.pooling))

    return export.export_onnx(recipe, model, out, "sentence_embedding", embeddings, [0])
