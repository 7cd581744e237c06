"""The kernels of the default ASR model's block equal their references."""

import numpy as np
import pytest
import torch

from trainloom.ops.gate import conv_gate, conv_gate_reference
from trainloom.ops.norm import rms_norm, rms_norm_reference
from trainloom.ops.packing import Packing

TOLERANCES = {torch.float32: 2e-6, torch.bfloat16: 1e-2}


def with_gradients(function, *inputs):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    y = function(*inputs)
    upstream = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    return y, *torch.autograd.grad(y, inputs, upstream.to(y))


def assert_near(results, references, tolerance):
    for actual, expected in zip(results, references, strict=True):
        assert (actual.cpu().double() - expected).abs().max() <= tolerance * expected.abs().max()


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("channels", "kernel_size"), [(16, 1), (48, 7), (32, 15), (5, 3)])
def test_gate(device, dtype, channels, kernel_size):
    torch.manual_seed(0)
    lengths = np.array([1, 70, 2, 131, 5])
    x = (3 * torch.randn(lengths.sum(), 2 * channels)).to(dtype)
    weight, bias = torch.randn(channels, 1, kernel_size), torch.randn(2, channels)
    packing, cpu_packing = (
        Packing.from_lengths(lengths, device),
        Packing.from_lengths(lengths, torch.device("cpu")),
    )

    def fused(*inputs):
        with torch.autocast(device.type, torch.bfloat16, dtype == torch.bfloat16):
            return conv_gate(*(tensor.to(device) for tensor in inputs), packing)

    float64_inputs = [tensor.double() for tensor in (x, weight, bias)]
    expected = with_gradients(
        lambda *inputs: conv_gate_reference(*inputs, cpu_packing), *float64_inputs
    )
    assert_near(with_gradients(fused, x, weight, bias), expected, 2 * TOLERANCES[dtype])


def test_gate_at_extreme_values():
    gates = torch.tensor([-1e30, -200, -50, 0, 50, 200, 1e30, torch.nan]).repeat(2)
    x, packing = (
        torch.cat([gates, torch.ones(16)])[None],
        Packing.from_lengths(np.ones(1), gates.device),
    )
    y = conv_gate(x, torch.ones(16, 1, 1), torch.zeros(2, 16), packing)
    torch.testing.assert_close(y[0], torch.nn.functional.silu(gates), equal_nan=True)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("channels", [16, 80, 5])
def test_norm(device, dtype, channels):
    torch.manual_seed(0)
    x = torch.randn(37, channels) * torch.logspace(-2, 3, 37)[:, None]

    def fused(x):
        with torch.autocast(device.type, torch.bfloat16, dtype == torch.bfloat16):
            return rms_norm(x.to(device))

    assert fused(x).dtype == dtype
    assert not fused(torch.zeros(1, channels)).any()
    expected = with_gradients(rms_norm_reference, x.double())
    assert_near(with_gradients(fused, x), expected, TOLERANCES[dtype])
