"""Export to transformers and to ONNX.

transformers' classifiers read the first token, through a dense layer and an activation. So the
export gets one more block, whose even attention puts the normalised mean there, and its dense layer
keeps the activation in a range where that is linear.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trainloom.errors import TrainloomError
from trainloom.models import text_encoder
from trainloom.recipes.classify.recipe import ClassifyRecipe
from trainloom.recipes.shared.encoders import export
from trainloom.recipes.shared.encoders.model import EncoderModel
from trainloom.storage import files

LARGE, SMALL = 2.0**10, 2.0**-20
# The dense layer's gain and bias, and the activation's slope there.
_TANH, _GELU, _RELU = (SMALL, 0.0, 1.0), (SMALL, 0.0, 0.5), (1.0, 64.0, 1.0)
_HEADS = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "camembert"), _TANH),
    **dict.fromkeys(("electra", "deberta-v2"), _GELU),
    "distilbert": _RELU,
}


def export_transformers(recipe: ClassifyRecipe, model: EncoderModel, out: Path) -> Path:
    details, model_type = recipe.details, recipe.details.network["model_type"]
    if model_type not in (*_HEADS, "modernbert") or details.pooling == "max":
        raise TrainloomError(
            f"transformers has no classifier for {model_type} with {details.pooling} pooling. "
            "Give --format onnx."
        )
    problem = "multi" if details.multi_label else "single"
    config = export.config_of(recipe, problem_type=f"{problem}_label_classification")
    if model_type == "modernbert":  # which pools and normalises as we do
        config.classifier_pooling, config.classifier_activation = details.pooling, "linear"
    else:
        config.num_hidden_layers += 1
    auto_class = text_encoder.library.AutoModelForSequenceClassification
    network = export.library_model(auto_class, config, export.network_weights(recipe, model))
    if model_type != "modernbert" and details.pooling == "mean":
        blocks = network.base_model.get_submodule(recipe.block_lists[0])
        _query, _key, value, output, *_ = _linear_layers(blocks[-1])
        for layer in value, output:  # so large that the first token's own state is lost beside it
            layer.weight.copy_(LARGE * torch.eye(model.width))
    gain, bias, slope = _HEADS.get(model_type, (LARGE, 0.0, 1 / LARGE))
    in_encoder = _linear_layers(network.base_model)  # whose last is BERT's dense layer, its pooler
    *_, dense, last = [*in_encoder, *(x for x in _linear_layers(network) if x not in in_encoder)]
    dense.weight.copy_(gain * torch.eye(model.width))
    if bias:
        dense.bias.fill_(bias)
    last.weight.copy_(model.head.weight.detach() / (gain * slope))
    last.bias.copy_(model.head.bias.detach() - bias * last.weight.sum(1))
    files.write_folder(out, export.transformers_folder(recipe, network))
    return out


def _linear_layers(module: nn.Module) -> list[Any]:
    return [layer for layer in module.modules() if isinstance(layer, nn.Linear)]


def export_onnx(recipe: ClassifyRecipe, model: EncoderModel, out: Path) -> Path:
    def logits(states: Tensor, mask: Tensor) -> Tensor:
        return model.head(model.features(export.pool_padded(states, mask, model.pooling)))

    return export.export_onnx(recipe, model, out, "logits", logits, [0])
