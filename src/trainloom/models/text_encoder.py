"""transformers' text encoders, run on packed sequences."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from transformers.initialization import no_init_weights

from trainloom.engine.config.schema import MAX_DEPTH
from trainloom.errors import TrainloomError
from trainloom.models import fused_layers, packed_attention
from trainloom.ops.packing import Packing, padding_rows

library: Any = transformers  # whose models have few annotations
Network = Any
# These count positions from after the padding token's id.
OFFSET_TYPES = (
    *("roberta", "xlm-roberta", "camembert", "mpnet", "xlm-roberta-xl", "roberta-prelayernorm"),
    *("data2vec-text", "longformer", "ibert", "luke", "xmod"),
)
# These take positions and an attention function from the caller. Any other type is padded.
PACKED_TYPES = (
    "bert",
    "roberta",
    "xlm-roberta",
    "camembert",
    "distilbert",
    "electra",
    "modernbert",
)
FILLER_TOKENS = 16  # at most, in each of the sequences that round up a batch


@contextlib.contextmanager
def _blaming_the_config() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # transformers' checks raise classes of several libraries
        raise TrainloomError(
            f"The encoder's config cannot be used ({error}). Copy it again."
        ) from None


def library_config(values: Mapping[str, Any]) -> Any:
    with _blaming_the_config():
        config = library.AutoConfig.for_model(**values)
        if config.num_hidden_layers > MAX_DEPTH or max_positions(config) < 3:
            raise ValueError("it has too many layers, or too few positions")
    return config


def first_position(config: Any) -> int:
    return config.pad_token_id + 1 if config.model_type in OFFSET_TYPES else 0


def max_positions(config: Any) -> int:
    return getattr(config, "max_position_embeddings", 512) - first_position(config)


def build(auto_class: Any, values: Mapping[str, Any], initialized: bool = True) -> Network:
    """A model for `run`. If not `initialized`, its weights are whatever the memory held."""
    config = library_config(values)
    options = (
        {"attn_implementation": packed_attention.NAME} if config.model_type in PACKED_TYPES else {}
    )
    with contextlib.nullcontext() if initialized else no_init_weights(), _blaming_the_config():
        network = auto_class.from_config(config, dtype=torch.float32, **options)
    if hasattr(network.base_model, "pooler"):
        network.base_model.pooler = None
    if options:
        fused_layers.use_in(network)
    return network


def block_lists(values: Mapping[str, Any]) -> list[str]:
    """For `Recipe.block_lists`."""
    with torch.device("meta"):
        network = build(library.AutoModel, values, initialized=False)
    lists = [path for path, module in network.named_modules() if isinstance(module, nn.ModuleList)]
    return lists[:1] or ["blocks"]


def pack(sequences: Sequence[np.ndarray]) -> tuple[Tensor, np.ndarray]:
    """The tokens end to end, and the lengths. Short sequences follow, to round the size up."""
    padding = padding_rows(sum(map(len, sequences)))
    fillers = np.diff(np.r_[:padding:FILLER_TOKENS, padding])
    tokens = np.pad(np.concatenate(sequences).astype(np.int64), (0, padding))
    return torch.from_numpy(tokens), np.r_[list(map(len, sequences)), fillers].astype(np.int64)


def inputs_of(network: Network, tokens: Tensor, packing: Packing) -> dict[str, Any]:
    """The arguments of the network, for packed tokens."""
    if network.config.model_type in PACKED_TYPES:
        positions = packing.position + first_position(network.config)
        return {"input_ids": tokens[None], "position_ids": positions[None], "packing": packing}
    mask = packing.pad(torch.ones_like(tokens))
    ids = packing.pad(tokens) + (1 - mask) * (network.config.pad_token_id or 0)
    return {"input_ids": ids, "attention_mask": mask}


def packed_states(network: Network, hidden: Tensor, packing: Packing) -> Tensor:
    """The network's hidden states as (tokens, width)."""
    return hidden[0] if network.config.model_type in PACKED_TYPES else packing.unpad(hidden)
