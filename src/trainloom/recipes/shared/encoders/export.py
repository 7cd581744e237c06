"""The parts of an export that the three recipes share."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from transformers.initialization import no_init_weights

from trainloom.models import text_encoder
from trainloom.models.onnx import trace
from trainloom.models.pretrained import Weights
from trainloom.recipes.shared.encoders.model import EncoderModel, merged
from trainloom.recipes.shared.encoders.recipe import EncoderRecipe
from trainloom.storage import files
from trainloom.text.tokenizer import TOKENIZER, transformers_files

AnyRecipe = EncoderRecipe[Any]


def network_weights(recipe: AnyRecipe, model: EncoderModel) -> Weights:
    """As transformers' AutoModel names them."""
    weights = merged(model.state_dict(), recipe.details)
    return {x.removeprefix("network."): weights[x] for x in weights if x.startswith("network.")}


def config_of(recipe: AnyRecipe, **changes: Any) -> Any:
    labels = {"id2label": dict(enumerate(recipe.details.labels)), "label2id": recipe.label_ids}
    values = {**recipe.details.network, **(labels if recipe.label_ids else {}), **changes}
    return text_encoder.library_config(values)


def library_model(auto_class: Any, config: Any, weights: Weights, **options: Any) -> Any:
    """With these encoder weights. Any others are zero, or one in a norm."""
    with no_init_weights():
        network = auto_class.from_config(config, dtype=torch.float32, **options)
    for module in network.requires_grad_(False).modules():
        for name, parameter in module.named_parameters(recurse=False):
            parameter.fill_(isinstance(module, nn.LayerNorm) and name == "weight")
    network.base_model.load_state_dict(weights, strict=False)
    network.config.architectures = [type(network).__name__]
    return network.eval()


def transformers_folder(recipe: AnyRecipe, network: Any) -> dict[str, bytes]:
    return {
        "model.safetensors": safetensors.torch.save(network.state_dict(), {"format": "pt"}),
        **_config_and_tokenizer(recipe, network.config),
    }


def export_onnx(
    recipe: AnyRecipe,
    model: EncoderModel,
    out: Path,
    output: str,
    finish: Callable[[Tensor, Tensor], Tensor],
    output_axes: list[int],
) -> Path:
    """`finish` gives the `output` from the hidden states and the attention mask."""
    auto_class, config = text_encoder.library.AutoModel, config_of(recipe)
    network = library_model(
        auto_class, config, network_weights(recipe, model), attn_implementation="eager"
    )
    mask = (torch.arange(8) < torch.tensor([[8], [5]])).long()
    inputs = {"input_ids": mask * recipe.subwords.ids["unk"], "attention_mask": mask}
    axes = {**dict.fromkeys(inputs, (0, 1)), output: output_axes}
    layers = [module for name, module in model.named_children() if name in ("head", "projection")]
    graph = trace(_Padded(network, layers, finish), inputs, [output], list(axes), axes)
    content = {"model.onnx": graph.SerializeToString(), **_config_and_tokenizer(recipe, config)}
    files.write_folder(out, content)
    return out


def pool_padded(states: Tensor, mask: Tensor, pooling: str) -> Tensor:
    if pooling == "cls":
        return states[:, 0]
    if pooling == "max":
        return states.masked_fill(mask[..., None] == 0, -torch.inf).amax(1)
    return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def json_files(contents: Mapping[str, object]) -> dict[str, bytes]:
    return {name: json.dumps(content, indent=1).encode() for name, content in contents.items()}


def _config_and_tokenizer(recipe: AnyRecipe, config: Any) -> dict[str, bytes]:
    tokenizer, max_tokens = recipe.assets[TOKENIZER], recipe.details.max_tokens
    return {
        "config.json": config.to_json_string().encode(),
        **transformers_files(tokenizer, max_tokens, split_special_tokens=True),
    }


class _Padded(nn.Module):
    def __init__(
        self, network: Any, layers: list[nn.Module], finish: Callable[[Tensor, Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.network, self.layers, self.finish = network, nn.ModuleList(layers), finish

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        output = self.network(input_ids=input_ids, attention_mask=attention_mask)
        return self.finish(output.last_hidden_state, attention_mask)
