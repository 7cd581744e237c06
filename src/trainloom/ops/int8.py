"""A frozen linear layer in 8-bit integers, with a scale for each row of its input and weight."""

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from trainloom.ops.jit import kernel
from trainloom.ops.simd import LANES, load, maximum, reduce_max, splat

Array = np.ndarray
LEVELS, TINY = 127, 1e-20


def has_fast_int8(device: torch.device) -> bool:
    """Without VNNI, PyTorch multiplies integers in a plain loop."""
    is_avx512 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_avx512 and bool(torch.cpu.get_capabilities().get("avx512_vnni"))


class Int8Linear(nn.Module):
    """For inference on a CPU. Its input width must be a multiple of 16, and its output is fp32."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.scales = quantize(layer.weight.detach())
        bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias
        self.bias = bias.detach().float().numpy()

    def forward(self, x: Tensor) -> Tensor:
        rows, scales = quantize(x.flatten(0, -2))
        sums = torch._int_mm(rows, self.weight.T)
        y = torch.empty(sums.shape)
        _rescale(sums.numpy(), scales, self.scales, self.bias, y.numpy())
        return y.unflatten(0, x.shape[:-1])


def quantize(x: Tensor) -> tuple[Tensor, Array]:
    """(rows, width) as integers, and each row's scale."""
    integers, scales = torch.empty(x.shape, dtype=torch.int8), np.empty(len(x), np.float32)
    _quantize(x.float().contiguous().numpy(), integers.numpy(), scales)
    return integers, scales


@kernel
def _quantize(x: Array, integers: Array, scales: Array) -> None:
    for row in prange(len(x)):
        values, out, largest = x[row], integers[row], splat(TINY)
        for i in range(0, len(values), LANES):
            largest = maximum(largest, maximum(load(values, i), splat(0.0) - load(values, i)))
        scales[row] = reduce_max(largest) / LEVELS
        factor = np.float32(1) / scales[row]
        for i in range(len(values)):
            out[i] = np.int32(np.rint(values[i] * factor))


@kernel
def _rescale(sums: Array, row_scales: Array, scales: Array, bias: Array, y: Array) -> None:
    for row in prange(len(sums)):
        values, out, scale = sums[row], y[row], row_scales[row]
        for i in range(len(values)):
            out[i] = np.float32(values[i]) * (scale * scales[i]) + bias[i]
