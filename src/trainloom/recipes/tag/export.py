"""Export to transformers and to ONNX."""

from pathlib import Path

import torch

from trainloom.errors import TrainloomError
from trainloom.models import text_encoder
from trainloom.recipes.shared.encoders import export
from trainloom.recipes.shared.encoders.model import EncoderModel
from trainloom.recipes.tag.recipe import TagRecipe
from trainloom.storage import files


def export_transformers(recipe: TagRecipe, model: EncoderModel, out: Path) -> Path:
    config, library = export.config_of(recipe), text_encoder.library
    refusal = TrainloomError(
        f"transformers has no such tagger for {config.model_type}. Give --format onnx."
    )
    if type(config) not in library.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING:
        raise refusal
    if is_modern := config.model_type == "modernbert":
        config.classifier_activation = "linear"
    weights = export.network_weights(recipe, model)
    network = export.library_model(library.AutoModelForTokenClassification, config, weights)
    if is_modern:  # its head normalises once more, so that is where the last norm's gains go
        network.head.dense.weight.copy_(torch.eye(model.width))
        network.head.norm, network.model.final_norm = network.model.final_norm, network.head.norm
    elif {name for name, _ in network.named_children()} - {
        "dropout",
        network.base_model_prefix,
    } != {"classifier"}:
        raise refusal
    network.classifier.load_state_dict(model.head.state_dict())
    files.write_folder(out, export.transformers_folder(recipe, network))
    return out


def export_onnx(recipe: TagRecipe, model: EncoderModel, out: Path) -> Path:
    return export.export_onnx(recipe, model, out, "logits", lambda x, _: model.head(x), [0, 1])
