"""What the wrappers of transformers' encoders share.

Convolutions take one clip at a time, or zeros for padding, and attention stays within each clip.
So no padding reaches a norm, and a result does not depend on the other clips in its batch.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from trainloom.errors import TrainloomError
from trainloom.models import fused_layers, packed_attention
from trainloom.models.conv import round_conv_lengths
from trainloom.ops.packing import Packing, SingleSequence
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.output import Output

# From (clips, frames, width), and a mask that is false on padding or None, to the same shape.
Layers = Callable[[Tensor, Tensor | None], Tensor]


def library_config(config_class: Any, values: Mapping[str, Any]) -> Any:
    """Takes only the architecture's own keys, since general ones can name code to download."""
    own_keys = config_class().to_dict().keys() - transformers.PreTrainedConfig().to_dict().keys()
    try:
        known = {key: values[key] for key in own_keys & values.keys()}
        return config_class(**known, attn_implementation="sdpa")
    except Exception as error:  # the library's validators have no common base class
        cause = " ".join(str(error).split())
        raise TrainloomError(f"transformers refuses the encoder's config: {cause}") from None


def training_values(config: AsrConfig) -> dict[str, Any]:
    """No layer is dropped, since ranks must run the same layers. Masks are the recipe's own."""
    unused = "activation_dropout", "attention_dropout", "feat_proj_dropout", "layerdrop"
    return dict.fromkeys(unused, 0.0) | {
        "hidden_size": config.model.width,
        "num_hidden_layers": config.model.depth,
        "hidden_dropout": config.model.dropout,
        "mask_time_prob": 0.05,  # above zero, the model has an embedding for masked frames
    }


def on_padded(layers: Layers, frames: Tensor, packing: Packing) -> Tensor:
    """Runs `layers` on packed frames."""
    if isinstance(packing, SingleSequence) or len(packing.lengths) == 1:
        return layers(frames[None], None)[0]
    is_frame = packing.pad(frames.new_ones(len(frames), dtype=torch.bool))
    return packing.unpad(layers(packing.pad(frames), is_frame))


def prepare_for_packing(layers: Any) -> None:
    """Let `on_packed` take these layers, of wav2vec 2.0's kind."""
    packed_attention.use_in(layer.attention for layer in layers)
    fused_layers.use_in(layers)


def on_packed(layers: Any, frames: Tensor, packing: Packing) -> Tensor:
    x, packing = packing.rounded_up(frames)
    x = x[None]
    for layer in layers:
        x = layer(x, None, packing=packing)
    return x[0, : frames.shape[0]]


def masked(frames: Tensor, keep_mask: Tensor, embedding: Tensor | float = 0) -> Tensor:
    """`keep_mask` is (frames, any), stretched over the channels. A row of zeros is `embedding`."""
    width = frames.shape[1]
    columns = torch.arange(width, device=frames.device) * keep_mask.shape[1] // width
    return torch.where(keep_mask.any(1, keepdim=True), frames * keep_mask[:, columns], embedding)


class LinearCtc(nn.Module):
    """A pretrained encoder under a linear layer, like transformers' own CTC models."""

    def __init__(self, encoder: Any, width: int, num_classes: int, dropout: float) -> None:
        super().__init__()
        self.encoder: Any = encoder
        round_conv_lengths(encoder)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(width, num_classes)

    @abstractmethod
    def embed(self, clip: Tensor) -> Tensor:
        """One clip's samples to (frames, width)."""

    @abstractmethod
    def attend(self, frames: Tensor, packing: Packing) -> Tensor:
        """The transformer, on packed frames."""

    def finish(self, frames: Tensor, packing: Packing) -> tuple[Tensor, Packing]:
        return frames, packing

    def forward(
        self, samples: Tensor, lengths: np.ndarray | None, keep_mask: Tensor | None = None
    ) -> Output:
        """`samples` is (samples, 1)."""
        packing = Packing.from_lengths(lengths, samples.device)
        x, packing = packing.join([self.embed(clip) for clip in packing.split(samples[:, 0])])
        if keep_mask is not None:
            x = masked(x, keep_mask, getattr(self.encoder, "masked_spec_embed", 0))
        x, packing = self.finish(self.attend(x, packing), packing)
        return Output(self.head(self.dropout(x)), packing)
