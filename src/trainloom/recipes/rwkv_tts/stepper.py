"""One decoding step of the whole model as one CPU kernel, since PyTorch's calls cost 10x as much.

It duplicates the maths of `model.py`, and a test checks that the two agree.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from trainloom.ops.jit import compiled, inlined
from trainloom.ops.simd import LANES, fma, load, splat, store
from trainloom.ops.time_mix import HEAD_NORM_EPS, MAX_LOG_DECAY
from trainloom.recipes.rwkv_tts.config import HEAD_SIZE
from trainloom.recipes.rwkv_tts.model import Rwkv, State

Array = np.ndarray
TILE = 4 * LANES  # columns that one pass over a matrix sums at once
MAX_KERNEL_WORK = (
    20_000_000  # parameters x sequences. Above it, PyTorch's threaded matmuls are faster.
)


class Stepper:
    """Runs the kernel on a flat copy of the weights, in the order in which a step reads them."""

    def __init__(self, model: Rwkv) -> None:
        parts: list[torch.Tensor] = []
        for block in model.blocks:
            parts += _block_weights(block)
        parts += [model.ln_out.weight, model.ln_out.bias, _tiled(model.head.weight.T)]
        self._weights = torch.cat([part.flatten() for part in parts]).detach().numpy()
        embeddings = torch.cat([model.audio_embed.weight, model.text_embed.weight])
        self._embeddings, self._outputs = model.ln_in(embeddings).detach().numpy(), model.end + 1
        last = model.get_submodule("blocks").get_submodule(str(len(model.blocks) - 1))
        names = ("w1", "a1", "v1" if len(model.blocks) > 1 else "a1", "g1")
        self._ranks = np.array([last.get_parameter(f"att.{name}").shape[1] for name in names])

    @staticmethod
    def supports(model: Rwkv, sequences: int) -> bool:
        work = sequences * sum(weight.numel() for weight in model.parameters())
        return model.head.weight.is_cpu and work <= MAX_KERNEL_WORK

    @staticmethod
    def pack_states(states: Sequence[State]) -> Array:
        """The kernel's recurrent state: (sequences, layers, 2 + HEAD_SIZE, width).

        A layer holds its two token-shift inputs, then each head's WKV state as [key, value].
        """
        layers = [
            torch.cat([att, ffn, wkv.mT.flatten(1)], 1).unflatten(1, (2 + HEAD_SIZE, -1))
            for att, wkv, ffn in states
        ]
        return torch.stack(layers, 1).numpy()

    def __call__(self, ids: Array, memory: Array) -> Array:
        """The logits after these tokens. `memory` is updated in place."""
        logits = np.empty((len(ids), self._outputs), np.float32)
        embeddings = self._embeddings[ids]
        for sequence in range(len(ids)):
            _step(self._weights, self._ranks, embeddings, memory, logits, sequence)
        return logits


def _block_weights(block: torch.nn.Module) -> list[torch.Tensor]:
    names = (
        "ln1.weight ln1.bias att.x_r att.receptance.weight att.x_k att.key.weight "
        "att.x_v att.value.weight att.v1 att.v2 att.v0 att.x_w att.w1 att.w2 att.w0 "
        "att.x_a att.a1 att.a2 att.a0 att.x_g att.g1 att.g2 "
        "att.k_k att.k_a att.r_k att.ln_x.weight att.ln_x.bias att.output.weight "
        "ln2.weight ln2.bias ffn.x_k ffn.key.weight ffn.value.weight"
    )
    parameters = dict(block.named_parameters())
    return [
        x if x.ndim != 2 or name == "att.r_k" else _tiled(x.T if name.endswith("weight") else x)
        for name in names.split()
        if (x := parameters.get(name)) is not None
    ]


def _tiled(matrix: torch.Tensor) -> torch.Tensor:
    """An (inputs, outputs) matrix, flattened into column strips for sequential reads."""
    strips = F.pad(matrix, (0, -matrix.shape[1] % (TILE // 2))).split(TILE, 1)
    return torch.cat([strip.flatten() for strip in strips])


@inlined
def _take(weights: Array, cursor: Array, count: int) -> Array:
    cursor[0] += count
    return weights[cursor[0] - count : cursor[0]]


@compiled
def _matvec(x: Array, outputs: int, weights: Array, cursor: Array) -> Array:
    padded = outputs + -outputs % (TILE // 2)
    matrix, y = _take(weights, cursor, len(x) * padded), np.empty(padded, np.float32)
    for column in range(0, padded, TILE):
        a = b = c = d = splat(0.0)
        offset = column * len(x)
        full_tile = padded - column >= TILE
        for element in x:
            scale = splat(element)
            a = fma(scale, load(matrix, offset), a)
            b = fma(scale, load(matrix, offset + LANES), b)
            if full_tile:
                c = fma(scale, load(matrix, offset + 2 * LANES), c)
                d = fma(scale, load(matrix, offset + 3 * LANES), d)
            offset += TILE if full_tile else TILE // 2
        store(y, column, a)
        store(y, column + LANES, b)
        if full_tile:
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
def _shift(x: Array, previous: Array, weights: Array, cursor: Array) -> Array:
    return x + (previous - x) * _take(weights, cursor, len(x))


@compiled
def _sigmoid(x: Array) -> Array:
    return np.float32(1) / (np.float32(1) + np.exp(-x))


@compiled
def _wkv_head(
    state: Array, r: Array, d: Array, k: Array, v: Array, removal_key: Array, a: Array
) -> Array:
    y = np.empty(HEAD_SIZE, np.float32)
    for column in range(0, HEAD_SIZE, LANES):
        u, output, values = splat(0.0), splat(0.0), load(v, column)
        for row in range(HEAD_SIZE):
            u = fma(load(state, row * HEAD_SIZE + column), splat(-removal_key[row]), u)
        for row in range(HEAD_SIZE):
            updated = fma(
                splat(k[row]), values, load(state, row * HEAD_SIZE + column) * splat(d[row])
            )
            updated = fma(splat(removal_key[row] * a[row]), u, updated)
            store(state, row * HEAD_SIZE + column, updated)
            output = fma(updated, splat(r[row]), output)
        store(y, column, output)
    return _standardised(y, HEAD_NORM_EPS)


@compiled
def _step(
    weights: Array, ranks: Array, inputs: Array, memory: Array, logits: Array, sequence: int
) -> None:
    x, width, cursor = inputs[sequence], inputs.shape[1], np.zeros(1, np.int64)
    v_first = x
    for layer in range(memory.shape[1]):
        normed, previous = _layer_norm(x, weights, cursor), memory[sequence, layer, 0]
        r = _matvec(_shift(normed, previous, weights, cursor), width, weights, cursor)
        k = _matvec(_shift(normed, previous, weights, cursor), width, weights, cursor)
        xv = _shift(normed, previous, weights, cursor)
        v = _matvec(xv, width, weights, cursor)
        if layer:
            z = _matvec(_matvec(xv, ranks[2], weights, cursor), width, weights, cursor)
            v = v + (v_first - v) * _sigmoid(z + _take(weights, cursor, width))
        else:
            v_first = v
        z = np.tanh(_matvec(_shift(normed, previous, weights, cursor), ranks[0], weights, cursor))
        z = _matvec(z, width, weights, cursor)
        d = np.exp(np.float32(-MAX_LOG_DECAY) * _sigmoid(z + _take(weights, cursor, width)))
        z = _matvec(_shift(normed, previous, weights, cursor), ranks[1], weights, cursor)
        z = _matvec(z, width, weights, cursor)
        a = _sigmoid(z + _take(weights, cursor, width))
        z = _sigmoid(_matvec(_shift(normed, previous, weights, cursor), ranks[3], weights, cursor))
        gate = _matvec(z, width, weights, cursor)
        previous[:] = normed

        k_k, k_a, r_k, gain, bias = _take(weights, cursor, 5 * width).reshape(5, width)
        removal_key = k * k_k
        k = k * (np.float32(1) + (a - np.float32(1)) * k_a)
        states = memory[sequence, layer, 2:].reshape(-1, HEAD_SIZE * HEAD_SIZE)
        bonus = r * k * r_k
        for head in range(len(states)):
            span = slice(head * HEAD_SIZE, (head + 1) * HEAD_SIZE)
            unit = removal_key[span] / np.float32(
                max(np.sqrt((removal_key[span] ** 2).sum()), 1e-12)
            )
            y = _wkv_head(states[head], r[span], d[span], k[span], v[span], unit, a[span])
            gate[span] *= y * gain[span] + bias[span] + bonus[span].sum() * v[span]
        x = x + _matvec(gate, width, weights, cursor)

        normed, previous = _layer_norm(x, weights, cursor), memory[sequence, layer, 1]
        z = _matvec(_shift(normed, previous, weights, cursor), 4 * width, weights, cursor)
        x = x + _matvec(np.maximum(z, np.float32(0)) * z, width, weights, cursor)
        previous[:] = normed
    logits[sequence] = _matvec(_layer_norm(x, weights, cursor), logits.shape[1], weights, cursor)
