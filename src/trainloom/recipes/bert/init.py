"""Fresh weights."""

import torch
from torch import Tensor, nn

from trainloom.ops.rotary import rotary_rates
from trainloom.recipes.bert.model import Bert, Block

CLASSIC_DEVIATION = 0.02
GAIN = 0.7  # of a modern matrix, as a factor on its input's size
SHARED = 0.5  # the part that all modern embeddings have in common, against each one's own
NEIGHBOURS = (1, -1, 2, -2)  # where the first heads of each block look
SHARPNESS = 12.0  # the attention score of that neighbour
FAST = 0.1  # radians a token. Slower rotations cannot tell neighbours apart.


@torch.no_grad()
def initialize(model: Bert) -> None:
    width = model.tokens.embedding_dim
    deviation = GAIN * width**-0.5 if model.rotary else CLASSIC_DEVIATION
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            module.weight.normal_(std=deviation)
        if isinstance(module, nn.Linear) and module.bias is not None:
            module.bias.zero_()
    if not model.rotary:
        return
    # Without biases, attending by position alone needs a direction that every token has. Finding
    # one takes much of a short run, so it is built in. The norms keep it, as its mean is zero.
    shared = 1 - 2.0 * (torch.arange(width) % 2)
    model.tokens.weight += SHARED * deviation * shared
    reader = shared * (1 + SHARED**2) ** 0.5 / (SHARED * width)  # gives 1 for any normed token
    nn.init.eye_(model.head.dense.weight)
    for block in model.layers():
        _look_at_neighbours(block, reader)


def _look_at_neighbours(block: Block, reader: Tensor) -> None:
    """A constant key, and as query the same key turned by the angles of an offset."""
    block.out.weight.zero_()
    block.down.weight.zero_()
    queries, keys, _ = block.qkv.weight.unflatten(0, (3, block.pattern.heads, -1))
    rates = rotary_rates(size := keys.shape[1], block.pattern.theta or 1, reader.device)
    lengths = (rates > FAST) * (SHARPNESS * size**0.5 / (rates > FAST).sum()).sqrt()
    for query, key, offset in zip(queries, keys, NEIGHBOURS, strict=False):
        for own, angles in ((query, rates * offset), (key, rates * 0)):
            own += torch.cat([lengths * angles.cos(), lengths * angles.sin()])[:, None] * reader
