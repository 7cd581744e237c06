"""WKV7, the recurrence of RWKV-7, on packed sequences.

The six inputs are (tokens, heads, size). Each head of each sequence has a state S[value, key]:

    S = S * exp(w) + (S @ p) b^T + v k^T        y = S @ r

`w` is the log of the decay, and lies between -0.61 and 0. States are (sequences, heads, size, size)
and None means zeros. Every implementation returns y and the final states, in fp32 or better.
"""

import functools
import importlib.util
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from trainloom.ops.jit import no_compile, supports_simd
from trainloom.ops.packing import Packing, upload
from trainloom.ops.wkv7_cpu import CpuWkv7

CHUNK = 32  # exp(0.61 * CHUNK) must fit fp32, so at most 146
Inputs = Sequence[Tensor]  # r, w, k, v, p, b


@no_compile
def wkv7(inputs: Inputs, state: Tensor | None, packing: Packing) -> tuple[Tensor, Tensor]:
    """Dispatch to flash-linear-attention, the CPU kernel, a single step or the chunked form."""
    r = inputs[0]
    with torch.autocast(r.device.type, enabled=False):
        if r.is_cuda and packing.lengths.max() > 1 and _has_fla():
            return wkv7_fla(inputs, state, packing)
        inputs = [x.float().contiguous() for x in inputs]
        if supports_simd(inputs[0], r.shape[2]):
            return CpuWkv7.apply(
                *inputs, _state_or_zeros(state, inputs[0], packing), packing.offsets
            )
        if packing.lengths.max() == 1:
            return _step(inputs, _state_or_zeros(state, inputs[0], packing))
        return wkv7_chunked(inputs, state, packing)


def wkv7_reference(inputs: Inputs, state: Tensor | None, packing: Packing) -> tuple[Tensor, Tensor]:
    outputs, states = [], list(_state_or_zeros(state, inputs[0], packing))
    for token, sequence in enumerate(packing.sequence_ids.tolist()):
        y, states[sequence] = _step([x[token] for x in inputs], states[sequence])
        outputs.append(y)
    return torch.stack(outputs), torch.stack(states)


def _step(inputs: Inputs, state: Tensor) -> tuple[Tensor, Tensor]:
    r, w, k, v, p, b = (x[..., None] for x in inputs)
    state = state * w.exp().mT + (state @ p) * b.mT + v * k.mT
    return (state @ r)[..., 0], state


def wkv7_chunked(
    inputs: Inputs, state: Tensor | None, packing: Packing, size: int = CHUNK
) -> tuple[Tensor, Tensor]:
    """Matrix products within all chunks at once, and a short loop that carries the states.

    Each sequence's last chunk is padded with zeros, which leave its state unchanged.
    """
    state = _state_or_zeros(state, inputs[0], packing)
    token_index, order, counts = _chunk_layout(packing, size)
    index, heads = upload(token_index, state.device), inputs[0].shape[1:]
    r, w, k, v, p, b = (
        x.new_zeros(sum(counts) * size, *heads)
        .index_copy(0, index, x)
        .view(-1, size, *heads)
        .transpose(1, 2)
        .contiguous()
        for x in inputs
    )
    cum_w = w.cumsum(2)
    cum_decay, inv_decay = cum_w.exp(), (-cum_w).exp()
    r, p, k, b = r * cum_decay, p * (cum_w - w).exp(), k * inv_decay, b * inv_decay
    # Within a chunk, u = S @ p is linear in the incoming state: u = reads @ S^T + bases.
    rhs = torch.cat([p, (p @ k.mT).tril(-1) @ v], 3)
    mixing = -(p @ b.mT).tril(-1)
    solved = torch.linalg.solve_triangular(mixing, rhs, upper=False, unitriangular=True)
    reads, bases = solved.chunk(2, 3)

    state = state[upload(order, state.device)]
    incoming, us, finished = [], [], []
    parts = (x.split(counts) for x in (reads, bases, b, v.mT @ k, cum_decay[:, :, -1:]))
    for read, base, b_chunk, written, decay in zip(*parts, strict=True):
        state, done = state.split([len(read), len(state) - len(read)])
        finished.append(done)
        incoming.append(state)
        us.append(read @ state.mT + base)
        state = (state + written + us[-1].mT @ b_chunk) * decay
    y = r @ torch.cat(incoming).mT + (r @ k.mT).tril() @ v + (r @ b.mT).tril() @ torch.cat(us)
    final_state = torch.cat([state, *finished[::-1]])[upload(order.argsort(), state.device)]
    return y.transpose(1, 2).flatten(0, 1).index_select(0, index), final_state


def _chunk_layout(packing: Packing, size: int) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """All first chunks come first, then all second ones, with the longest sequence leading.

    Returns each token's index in that layout, the sequence order, and how many have an nth chunk.
    """
    order, lengths = np.argsort(-packing.lengths, kind="stable"), packing.lengths
    counts = (lengths > np.arange(0, lengths.max(), size)[:, None]).sum(1)
    position = np.arange(lengths.sum()) - packing.offsets[:-1].repeat(lengths)
    chunk = (counts.cumsum() - counts)[position // size] + order.argsort().repeat(lengths)
    return chunk * size + position % size, order, counts.tolist()


def wkv7_fla(inputs: Inputs, state: Tensor | None, packing: Packing) -> tuple[Tensor, Tensor]:
    """flash-linear-attention's Triton kernels, whose state is [key, value]."""
    from fla.ops.rwkv7 import chunk_rwkv7

    r, w, k, v, p, b = (x[None] for x in inputs)
    y, final_state = chunk_rwkv7(
        r,
        w.float(),
        *(x.to(r.dtype) for x in (k, v, p, b)),
        scale=1.0,
        initial_state=None if state is None else state.mT.contiguous(),
        output_final_state=True,
        cu_seqlens=upload(packing.offsets, r.device),
        cu_seqlens_cpu=torch.from_numpy(packing.offsets),
    )
    return y[0].float(), final_state.mT


@functools.cache
def _has_fla() -> bool:
    return importlib.util.find_spec("fla") is not None


def _state_or_zeros(state: Tensor | None, r: Tensor, packing: Packing) -> Tensor:
    shape = len(packing.lengths), *r.shape[1:], r.shape[2]
    return r.new_zeros(shape) if state is None else state
