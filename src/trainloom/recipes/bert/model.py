"""BERT, PicoBERT and ModernBERT as one encoder over packed sequences."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainloom.models.bert_format import EPS
from trainloom.ops.activations import gelu
from trainloom.ops.attention import AttentionPattern, attend
from trainloom.ops.cross_entropy import linear_cross_entropy
from trainloom.ops.dropout import add_with_dropout, apply_dropout
from trainloom.ops.packing import Packing
from trainloom.recipes.bert.config import ModelConfig


def _norm(config: ModelConfig, enabled: bool = True) -> nn.Module:
    if not enabled:
        return nn.Identity()
    return nn.LayerNorm(
        config.width, EPS[config.architecture], bias=config.architecture != "modern"
    )


class Block(nn.Module):
    def __init__(self, config: ModelConfig, index: int) -> None:
        super().__init__()
        width = config.width
        modern = config.architecture == "modern"
        self.gated = modern
        self.post_norm = config.architecture == "classic"
        self.dropout = config.dropout
        self.pattern = AttentionPattern(config.heads)
        if modern:
            local = index % config.global_every > 0
            self.pattern = AttentionPattern(
                config.heads, config.reach if local else None, config.theta[local]
            )
        self.first_norm = _norm(config, index > 0 or not modern)
        self.qkv = nn.Linear(width, 3 * width, bias=not modern)
        self.out = nn.Linear(width, width, bias=not modern)
        self.second_norm = _norm(config)
        self.up = nn.Linear(width, config.inner * (1 + modern), bias=not modern)
        self.down = nn.Linear(config.inner, width, bias=not modern)

    def forward(self, x: Tensor, packing: Packing, rows: Tensor | None) -> Tensor:
        """Given `rows`, everything after attention is computed for those positions only."""
        dropout = self.dropout * self.training
        qkv = self.qkv(x if self.post_norm else self.first_norm(x))
        attended = attend(qkv, packing, self.pattern, dropout)
        if rows is not None:
            x, attended = x.index_select(0, rows), attended.index_select(0, rows)
        x = add_with_dropout(x, self.out(attended), dropout)
        x = self.first_norm(x) if self.post_norm else x
        hidden = gelu(self.up(x if self.post_norm else self.second_norm(x)), self.gated)
        x = add_with_dropout(x, self.down(hidden), dropout)
        return self.second_norm(x) if self.post_norm else x


class Head(nn.Module):
    """The masked-LM head. Its output matrix is tied to the embeddings, except in PicoBERT."""

    def __init__(self, config: ModelConfig, vocab_size: int) -> None:
        super().__init__()
        width = config.width
        self.tied = config.architecture != "pico"
        if self.tied:
            self.dense = nn.Linear(width, width, bias=config.architecture == "classic")
            self.norm = _norm(config)
        else:
            self.output = nn.Embedding(vocab_size, width)
        self.bias = nn.Parameter(torch.zeros(vocab_size))

    def forward(self, x: Tensor, embeddings: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The input, weight and bias of the output projection."""
        if self.tied:
            return self.norm(gelu(self.dense(x)).float()), embeddings, self.bias
        return x, self.output.weight, self.bias


class Bert(nn.Module):
    def __init__(self, config: ModelConfig, vocab_size: int, next_sentence: bool) -> None:
        super().__init__()
        width = config.width
        self.dropout = config.dropout
        self.rotary = config.architecture == "modern"
        self.tokens = nn.Embedding(vocab_size, width)
        if not self.rotary:
            self.positions = nn.Embedding(config.positions, width)
            self.segments = nn.Embedding(2, width)
        self.first_norm = _norm(config, config.architecture != "pico")
        self.blocks = nn.ModuleList(Block(config, index) for index in range(config.depth))
        self.last_norm = _norm(config, config.architecture != "classic")
        self.head = Head(config, vocab_size)
        if next_sentence:
            self.pooler, self.relation = nn.Linear(width, width), nn.Linear(width, 2)

    def layers(self) -> list[Block]:
        return [block for block in self.blocks if isinstance(block, Block)]

    def forward(self, tokens: Tensor, segments: Tensor, packing: Packing, rows: Tensor) -> Tensor:
        """Packed (tokens,) ids to the final hidden states at `rows`, (rows, width)."""
        x = self.tokens(tokens)
        if not self.rotary:
            x = x + self.segments(segments) + self.positions(packing.position)
        x = apply_dropout(self.first_norm(x), self.dropout * self.training)
        for block in self.blocks:
            x = block(x, packing, rows if block is self.blocks[-1] else None)
        return self.last_norm(x)

    def token_logits(self, states: Tensor) -> Tensor:
        return F.linear(*self.head(states, self.tokens.weight))

    def token_loss(self, states: Tensor, targets: Tensor) -> Tensor:
        x, weight, bias = self.head(states, self.tokens.weight)
        return linear_cross_entropy(x, weight, bias, targets)

    def pair_logits(self, states: Tensor) -> Tensor:
        """Next-sentence logits, from the hidden states of [CLS]."""
        return self.relation(self.pooler(states).tanh())
