"""One token of the whole model in one CPU kernel, since PyTorch's calls would cost ten times more.

It repeats `model.py`, and a test holds the two together.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from trainloom.ops.jit import compiled, inlined
from trainloom.ops.simd import LANES, fma, load, splat, store
from trainloom.ops.time_mix import HEAD_NORM_EPS, LARGEST_LOG_DECAY
from trainloom.recipes.rwkv_tts.config import HEAD
from trainloom.recipes.rwkv_tts.model import Rwkv, State

Array = np.ndarray
TILE = 4 * LANES  # columns that one pass over a matrix sums at once
MOST_WORK = 20_000_000  # weights times sequences. Past it, PyTorch's threaded products are quicker.


class Stepper:
    """A copy of the weights, in the order in which a step reads them."""

    def __init__(self, model: Rwkv) -> None:
        parts: list[torch.Tensor] = []
        for block in model.blocks:
            parts += _block_weights(block)
        parts += [model.ln_out.weight, model.ln_out.bias, _tiled(model.head.weight.T)]
        self._weights = torch.cat([part.flatten() for part in parts]).detach().numpy()
        self._inputs = model.ln_in(model.audio_embed.weight).detach().numpy()
        last = model.get_submodule("blocks").get_submodule(str(len(model.blocks) - 1))
        names = ("w1", "a1", "v1" if len(model.blocks) > 1 else "a1", "g1")
        self._ranks = np.array([last.get_parameter(f"att.{name}").shape[1] for name in names])

    @staticmethod
    def suits(model: Rwkv, sequences: int) -> bool:
        work = sequences * sum(weight.numel() for weight in model.parameters())
        return model.head.weight.is_cpu and work <= MOST_WORK

    @staticmethod
    def memory(states: Sequence[State]) -> Array:
        """(sequences, layers, 2 + HEAD, width): both last inputs, and each head's [key, value]."""
        layers = [
            torch.cat([att, ffn, wkv.mT.flatten(1)], 1).unflatten(1, (2 + HEAD, -1))
            for att, wkv, ffn in states
        ]
        return torch.stack(layers, 1).numpy()

    def __call__(self, ids: Array, memory: Array) -> Array:
        """The logits after these audio tokens. `memory` is updated."""
        logits = np.empty((len(ids), len(self._inputs)), np.float32)
        given = self._weights, self._ranks, self._inputs[ids], memory, logits
        for at in range(len(ids)):
            _step(*given, at)
        return logits


def _block_weights(block: torch.nn.Module) -> list[torch.Tensor]:
    names = (
        "ln1.weight ln1.bias att.x_r att.receptance.weight att.x_k att.key.weight "
        "att.x_v att.value.weight att.v1 att.v2 att.v0 att.x_w att.w1 att.w2 att.w0 "
        "att.x_a att.a1 att.a2 att.a0 att.x_g att.g1 att.g2 "
        "att.k_k att.k_a att.r_k att.ln_x.weight att.ln_x.bias att.output.weight "
        "ln2.weight ln2.bias ffn.x_k ffn.key.weight ffn.value.weight"
    )
    own = dict(block.named_parameters())
    return [
        x if x.ndim != 2 or name == "att.r_k" else _tiled(x.T if name.endswith("weight") else x)
        for name in names.split()
        if (x := own.get(name)) is not None
    ]


def _tiled(matrix: torch.Tensor) -> torch.Tensor:
    """(inputs, outputs), as strips of columns that are read straight through."""
    strips = F.pad(matrix, (0, -matrix.shape[1] % (TILE // 2))).split(TILE, 1)
    return torch.cat([strip.flatten() for strip in strips])


@inlined
def _take(weights: Array, cursor: Array, count: int) -> Array:
    cursor[0] += count
    return weights[cursor[0] - count : cursor[0]]


@compiled
def _product(x: Array, outputs: int, weights: Array, cursor: Array) -> Array:
    padded = outputs + -outputs % (TILE // 2)
    matrix, y = _take(weights, cursor, len(x) * padded), np.empty(padded, np.float32)
    for column in range(0, padded, TILE):
        a = b = c = d = splat(0.0)
        at, whole = column * len(x), padded - column >= TILE
        for value in x:
            own = splat(value)
            a, b = fma(own, load(matrix, at), a), fma(own, load(matrix, at + LANES), b)
            if whole:
                c = fma(own, load(matrix, at + 2 * LANES), c)
                d = fma(own, load(matrix, at + 3 * LANES), d)
            at += TILE if whole else TILE // 2
        store(y, column, a)
        store(y, column + LANES, b)
        if whole:
            store(y, column + 2 * LANES, c)
            store(y, column + 3 * LANES, d)
    return y[:outputs]


@compiled
def _standardised(x: Array, eps: float) -> Array:
    centred = x - np.float32(x.mean())
    return centred * np.float32(1 / np.sqrt((centred * centred).mean() + eps))


@compiled
def _layer_norm(x: Array, weights: Array, cursor: Array) -> Array:
    gain = _take(weights, cursor, len(x))
    return _standardised(x, 1e-5) * gain + _take(weights, cursor, len(x))


@compiled
def _mixed(x: Array, before: Array, weights: Array, cursor: Array) -> Array:
    return x + (before - x) * _take(weights, cursor, len(x))


@compiled
def _sigmoid(x: Array) -> Array:
    return np.float32(1) / (np.float32(1) + np.exp(-x))


@compiled
def _head(state: Array, r: Array, d: Array, k: Array, v: Array, removed: Array, a: Array) -> Array:
    y = np.empty(HEAD, np.float32)
    for column in range(0, HEAD, LANES):
        u, own, values = splat(0.0), splat(0.0), load(v, column)
        for row in range(HEAD):
            u = fma(load(state, row * HEAD + column), splat(-removed[row]), u)
        for row in range(HEAD):
            now = fma(splat(k[row]), values, load(state, row * HEAD + column) * splat(d[row]))
            now = fma(splat(removed[row] * a[row]), u, now)
            store(state, row * HEAD + column, now)
            own = fma(now, splat(r[row]), own)
        store(y, column, own)
    return _standardised(y, HEAD_NORM_EPS)


@compiled
def _step(
    weights: Array, ranks: Array, inputs: Array, memory: Array, logits: Array, at: int
) -> None:
    x, width, cursor = inputs[at], inputs.shape[1], np.zeros(1, np.int64)
    v_first, one = x, np.float32(1)
    for layer in range(memory.shape[1]):
        now, before = _layer_norm(x, weights, cursor), memory[at, layer, 0]
        r = _product(_mixed(now, before, weights, cursor), width, weights, cursor)
        k = _product(_mixed(now, before, weights, cursor), width, weights, cursor)
        xv = _mixed(now, before, weights, cursor)
        v = _product(xv, width, weights, cursor)
        if layer:
            z = _product(_product(xv, ranks[2], weights, cursor), width, weights, cursor)
            v = v + (v_first - v) * _sigmoid(z + _take(weights, cursor, width))
        else:
            v_first = v
        z = np.tanh(_product(_mixed(now, before, weights, cursor), ranks[0], weights, cursor))
        z = _product(z, width, weights, cursor)
        d = np.exp(np.float32(-LARGEST_LOG_DECAY) * _sigmoid(z + _take(weights, cursor, width)))
        z = _product(_mixed(now, before, weights, cursor), ranks[1], weights, cursor)
        z = _product(z, width, weights, cursor)
        a = _sigmoid(z + _take(weights, cursor, width))
        z = _sigmoid(_product(_mixed(now, before, weights, cursor), ranks[3], weights, cursor))
        gate = _product(z, width, weights, cursor)
        before[:] = now

        k_k, k_a, r_k, gain, bias = _take(weights, cursor, 5 * width).reshape(5, width)
        removed, k = k * k_k, k * (one + (a - one) * k_a)
        states, bonus = memory[at, layer, 2:].reshape(-1, HEAD * HEAD), r * k * r_k
        for head in range(len(states)):
            own = slice(head * HEAD, (head + 1) * HEAD)
            unit = removed[own] / np.float32(max(np.sqrt((removed[own] ** 2).sum()), 1e-12))
            y = _head(states[head], r[own], d[own], k[own], v[own], unit, a[own])
            gate[own] *= y * gain[own] + bias[own] + bonus[own].sum() * v[own]
        x = x + _product(gate, width, weights, cursor)

        now, before = _layer_norm(x, weights, cursor), memory[at, layer, 1]
        z = _product(_mixed(now, before, weights, cursor), 4 * width, weights, cursor)
        x = x + _product(np.maximum(z, np.float32(0)) * z, width, weights, cursor)
        before[:] = now
    logits[at] = _product(_layer_norm(x, weights, cursor), logits.shape[1], weights, cursor)
