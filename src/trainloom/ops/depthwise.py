"""Depthwise convolution over packed sequences, with "same" zero padding for each sequence.

x is (frames, channels). weight is (channels, 1, kernel_size), as in `nn.Conv1d`. The kernel size
must be odd.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from trainloom.ops import depthwise_cpu
from trainloom.ops.jit import autocast_dtype, flat, no_compile, supports_simd
from trainloom.ops.packing import Packing, SingleSequence, padding_rows
from trainloom.ops.simd import LANES

ROW_FRAMES = 256


def depthwise_conv(x: Tensor, weight: Tensor, packing: Packing, dilation: int = 1) -> Tensor:
    """Returns (frames, channels), from the CPU kernel where it applies."""
    if supports_simd(x, x.shape[1]):
        return _CpuDepthwise.apply(x.to(autocast_dtype(x)).contiguous(), weight, packing, dilation)
    return depthwise_portable(x, weight, packing, dilation)


def depthwise_reference(x: Tensor, weight: Tensor, packing: Packing, dilation: int = 1) -> Tensor:
    """One sequence at a time."""
    return torch.cat(
        [
            F.conv1d(sequence.T, weight, padding="same", dilation=dilation, groups=len(weight)).T
            for sequence in packing.split(x)
        ]
    )


@no_compile
def depthwise_portable(x: Tensor, weight: Tensor, packing: Packing, dilation: int = 1) -> Tensor:
    """One convolution on any device, over the sequences with zeros between them."""
    gap = dilation * (weight.shape[2] // 2)
    if isinstance(packing, SingleSequence):
        return F.conv1d(x.T[None], weight, None, 1, gap, dilation, len(weight))[0].T
    index = torch.arange(len(x), device=x.device) + gap * packing.sequence_ids
    rows = -(-(len(x) + gap * len(packing.lengths)) // ROW_FRAMES)
    frames = (rows + padding_rows(rows) * (rows > 16)) * ROW_FRAMES + 2 * gap
    spaced = x.new_zeros(frames, x.shape[1]).index_copy(0, index + gap, x)
    # Overlapping rows, since CUDA's weight gradient is parallel only over the batch.
    batch = spaced.unfold(0, ROW_FRAMES + 2 * gap, ROW_FRAMES)
    y = F.conv1d(batch, weight, dilation=dilation, groups=len(weight))
    return y.mT.flatten(0, 1).index_select(0, index)


def _convolve(x: Tensor, weight: Tensor, packing: Packing, dilation: int) -> Tensor:
    blocks = len(weight) // LANES
    blocked = weight.float().reshape(blocks, LANES, -1).mT
    by_block = blocked.clone(memory_format=torch.contiguous_format).view(blocks, -1)
    y = torch.empty_like(x)
    max_length = packing.lengths.max()
    depthwise_cpu.convolve(
        flat(x), by_block.numpy(), packing.offsets, max_length, dilation, flat(y)
    )
    return y


class _CpuDepthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, packing: Packing, dilation: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.packing, ctx.dilation = packing, dilation
        return _convolve(x, weight.detach(), packing, dilation)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, Tensor | None, None, None]:
        (x, weight), packing, dilation = ctx.saved_tensors, ctx.packing, ctx.dilation
        dy, dx, dw = dy.contiguous(), None, None
        if ctx.needs_input_grad[0]:
            dx = _convolve(dy, weight.detach().flip(2), packing, dilation)
        if ctx.needs_input_grad[1]:
            channels, _, kernel_size = weight.shape
            by_block = torch.empty(channels // LANES, kernel_size * LANES, dtype=torch.float32)
            depthwise_cpu.weight_gradient(
                flat(x),
                flat(dy),
                packing.offsets,
                packing.lengths.max(),
                dilation,
                by_block.numpy(),
            )
            dw = by_block.view(-1, kernel_size, LANES).mT.reshape(weight.shape).to(weight.dtype)
        return dx, dw, None, None
