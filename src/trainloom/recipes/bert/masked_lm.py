"""Any masked language model of transformers, with the methods of our own encoder."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.errors import TrainloomError
from trainloom.models import text_encoder
from trainloom.models.pretrained import Weights, mapped_rows
from trainloom.ops.cross_entropy import IGNORE_INDEX
from trainloom.ops.packing import Packing
from trainloom.text.vocabulary_mapping import VocabularyMapping


class MaskedLm(nn.Module):
    def __init__(self, values: Mapping[str, Any], vocab_size: int) -> None:
        """The model may have more rows than the tokenizer's `vocab_size`, for speed."""
        super().__init__()
        self.vocab_size = vocab_size
        self.network = text_encoder.build(text_encoder.library.AutoModelForMaskedLM, values)
        # As in transformers' own files, a tied tensor is in the state dict once.
        self.ties: dict[str, str] = dict(self.network.all_tied_weights_keys)
        for tied, source in self.ties.items():
            path, _, name = tied.rpartition(".")
            delattr(module := self.network.get_submodule(path), name)
            module.register_forward_pre_hook(self._tying(name, source))

    def _tying(self, name: str, source: str) -> Any:
        def hook(module: nn.Module, _: object) -> None:
            # Looked up at each call, since sharding replaces parameters.
            vars(module)[name] = self.network.get_parameter(source)

        return hook

    def forward(self, tokens: Tensor, segments: Tensor, packing: Packing, rows: Tensor) -> Tensor:
        """The logits at `rows`. The head gets only those."""

        def select_rows(_module: nn.Module, _inputs: object, output: Any) -> None:
            states = text_encoder.packed_states(self.network, output.last_hidden_state, packing)
            output.last_hidden_state = states.index_select(0, rows)[None]

        with self.network.base_model.register_forward_hook(select_rows):
            logits = self.network(**text_encoder.inputs_of(self.network, tokens, packing)).logits
        return logits[0, :, : self.vocab_size]

    def token_logits(self, logits: Tensor) -> Tensor:
        return logits

    def token_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits, targets, ignore_index=IGNORE_INDEX, reduction="sum")


def from_library(values: Mapping[str, Any], weights: Mapping[str, Tensor]) -> Weights:
    with torch.device("meta"):
        ties = MaskedLm(values, 0).ties
    return {f"network.{name}": x for name, x in weights.items() if name not in ties}


def with_vocabulary(
    weights: Weights, old: Mapping[str, Any], new: Mapping[str, Any], mapping: VocabularyMapping
) -> Weights:
    """Weights of the config `old`, for the config `new`."""
    with torch.device("meta"):  # the tensors with a row for each entry are those that then grow
        small, large = (
            MaskedLm(
                {**old, "vocab_size": len(mapping.sources) + 2**20 * extra, "pad_token_id": 0}, 0
            ).state_dict()
            for extra in (0, 1)
        )
    before, after = (
        text_encoder.first_position(text_encoder.library_config(x)) for x in (old, new)
    )
    if after > before:
        raise TrainloomError(
            "This model counts positions from its padding token's id, which is higher in that "
            "tokenizer. Give --text.tokenizer wordpiece or bpe."
        )
    weights = dict(weights)
    for name in weights.keys() & small.keys():
        if small[name].shape != large[name].shape:
            weights[name] = mapped_rows(weights[name], mapping.sources)
        elif name.endswith(".position_embeddings.weight"):
            weights[name] = weights[name].roll(after - before, 0)
    return weights
