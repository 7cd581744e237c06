"""Weight initialisation."""

import torch
from torch import Tensor, nn

from trainloom.ops.rotary import inverse_frequencies
from trainloom.recipes.bert.model import Bert, Block

CLASSIC_STD = 0.02
GAIN = 0.7  # ModernBERT's weights have a standard deviation of GAIN / sqrt(width)
SHARED_SCALE = 0.5  # of a component shared by all its embeddings, relative to their random part
NEIGHBOUR_OFFSETS = (1, -1, 2, -2)  # what the first heads of each block attend to
NEIGHBOUR_LOGIT = 12.0  # the attention logit of that neighbour
MIN_ROTARY_RATE = 0.1  # radians per token. Slower rotations cannot tell neighbours apart.


@torch.no_grad()
def initialize(model: Bert) -> None:
    width = model.tokens.embedding_dim
    std = GAIN * width**-0.5 if model.rotary else CLASSIC_STD
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            module.weight.normal_(std=std)
        if isinstance(module, nn.Linear) and module.bias is not None:
            module.bias.zero_()
    if not model.rotary:
        return
    # Without biases, attending by position alone needs a direction that every token has. Learning
    # one takes much of a short run, so it is built in. The norms keep it, as its mean is zero.
    shared = 1 - 2.0 * (torch.arange(width) % 2)
    model.tokens.weight += SHARED_SCALE * std * shared
    # Its dot product with any normalised token is 1.
    readout = shared * (1 + SHARED_SCALE**2) ** 0.5 / (SHARED_SCALE * width)
    nn.init.eye_(model.head.dense.weight)
    for block in model.layers():
        _init_neighbour_attention(block, readout)


def _init_neighbour_attention(block: Block, readout: Tensor) -> None:
    """Gives each head a constant key and, as its query, that key rotated by the head's offset."""
    block.out.weight.zero_()
    block.down.weight.zero_()
    queries, keys, _ = block.qkv.weight.unflatten(0, (3, block.pattern.heads, -1))
    head_size = keys.shape[1]
    rates = inverse_frequencies(head_size, block.pattern.theta or 1, readout.device)
    fast = rates > MIN_ROTARY_RATE
    magnitudes = fast * (NEIGHBOUR_LOGIT * head_size**0.5 / fast.sum()).sqrt()
    for query, key, offset in zip(queries, keys, NEIGHBOUR_OFFSETS, strict=False):
        for weight, angles in ((query, rates * offset), (key, rates * 0)):
            vector = torch.cat([magnitudes * angles.cos(), magnitudes * angles.sin()])
            weight += vector[:, None] * readout
