"""A pretrained encoder, its pooling and a linear head."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.models import text_encoder
from trainloom.models.pretrained import Weights
from trainloom.ops.packing import Packing, upload
from trainloom.recipes.shared.encoders.details import Details

DELTAS = "deltas.weight"
NORM_EPS = 1e-12


class EncoderModel(nn.Module):
    """The embedding table is frozen, and what training adds to its rows is kept in `deltas`.

    Most of a multilingual model is rows that the data never reads. They get no gradient either way,
    and so they cost the optimizer no time or memory.
    """

    def __init__(self, details: Details, initialized: bool = True) -> None:
        super().__init__()
        self.pooling = details.pooling
        auto_class = text_encoder.library.AutoModel
        self.network = text_encoder.build(auto_class, details.network, initialized)
        table = self.network.get_input_embeddings().requires_grad_(False)
        self.deltas = nn.Embedding(1 + len(details.tuned_ids), table.weight.shape[1], padding_idx=0)
        nn.init.zeros_(self.deltas.weight)
        slots = torch.zeros(len(table.weight), dtype=torch.int64)
        slots[list(details.tuned_ids)] = torch.arange(1, len(self.deltas.weight))
        self.slots = nn.Buffer(slots, persistent=False)
        table.register_forward_hook(self._add_deltas)

        self.width: int = self.network.config.hidden_size
        self.projection = nn.Sequential()
        for dense in details.projection:
            self.projection.append(nn.Linear(dense.in_features, dense.out_features, dense.bias))
            is_tanh = dense.activation_function.endswith("Tanh")
            self.projection.append(nn.Tanh() if is_tanh else nn.Identity())
        if details.labels:
            self.head = nn.Linear(self.width, len(details.labels))

    def _add_deltas(self, _table: nn.Module, inputs: tuple[Tensor], rows: Tensor) -> Tensor:
        return rows + self.deltas(self.slots[inputs[0]])

    def forward(self, tokens: Tensor, packing: Packing) -> Tensor:
        """Packed (tokens,) ids to their hidden states, (tokens, width)."""
        output = self.network(**text_encoder.inputs_of(self.network, tokens, packing))
        return text_encoder.packed_states(self.network, output.last_hidden_state, packing).float()

    def pool(self, states: Tensor, packing: Packing) -> Tensor:
        """(sequences, width)."""
        if self.pooling == "cls":
            return states[upload(packing.offsets[:-1], states.device)]
        pooled = states.new_zeros(len(packing.lengths), states.shape[1])
        if self.pooling == "max":
            index = packing.sequence_ids[:, None].expand_as(states)
            return pooled.scatter_reduce(0, index, states, "amax", include_self=False)
        lengths = upload(packing.lengths, states.device)[:, None]
        return pooled.index_add(0, packing.sequence_ids, states) / lengths

    def features(self, pooled: Tensor) -> Tensor:
        """What a classifier's head reads."""
        return F.layer_norm(pooled, (self.width,), eps=NORM_EPS)

    def embeddings(self, pooled: Tensor) -> Tensor:
        return F.normalize(self.projection(pooled).float(), dim=1)


def table_name(details: Details) -> str:
    """Of the word embeddings, in a state dict."""
    with torch.device("meta"):
        model = EncoderModel(details, initialized=False)
    table = model.network.get_input_embeddings().weight
    return next(name for name, weight in model.named_parameters() if weight is table)


def merged(weights: Mapping[str, Tensor], details: Details) -> Weights:
    """With the deltas added to the embedding table."""
    plain = {name: tensor for name, tensor in weights.items() if name != DELTAS}
    if details.tuned_ids:
        ids, name = torch.tensor(details.tuned_ids), table_name(details)
        plain[name] = plain[name].index_add(0, ids, weights[DELTAS][1:])
    return plain
