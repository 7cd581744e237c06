"""The kernels of RWKV-7, Gemma and BatchNorm equal their references, with all gradients."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from trainloom.ops import activations, batch_norm, norm, rotary, shift, time_mix
from trainloom.ops.masked_attention import attend_masked
from trainloom.ops.packing import Packing

ROWS = 70  # more than one chunk


@pytest.fixture(params=[torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.full)])
def check(request, device):
    """`fused` runs on the device, and `reference` on the CPU in float64."""
    dtype = request.param
    torch.manual_seed(0)

    def results(implementation, tensors):
        tensors = [x.clone().requires_grad_() for x in tensors]
        y = implementation(*tensors)
        y = y if torch.is_tensor(y) else torch.stack([output.to(y[0]) for output in y])
        upstream = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
        return y, *torch.autograd.grad(y, tensors, upstream.to(y))

    def run(fused, reference, inputs, weights=()):
        args = [*(x.to(dtype) for x in inputs), *weights]
        with torch.autocast(device.type, torch.bfloat16, dtype == torch.bfloat16):
            actual = results(fused, [x.to(device) for x in args])
        expected = results(reference, [x.double() for x in args])
        for result, target in zip(actual, expected, strict=True):
            error = (result.cpu().double() - target).abs().max() / target.abs().max()
            assert error < (1e-5 if dtype == torch.float32 else 3e-2)

    return run


def test_norm_with_a_gain(check):
    check(norm.rms_norm, norm.rms_norm_reference, [torch.randn(2, ROWS, 48)], [torch.randn(48)])


def test_activations(check):
    x = 3 * torch.randn(2, ROWS, 32)
    check(activations.tanh_gelu_gate, activations.tanh_gelu_gate_reference, x)
    check(activations.relu_square, activations.relu_square_reference, [x])


@pytest.mark.parametrize("sequences", [1, 2])
def test_rotation(check, sequences):
    angles = rotary.rotary_angles(torch.randint(500, (sequences, ROWS)), 16, 100.0)
    check(
        lambda x: rotary.rotate(x, angles.to(x.device)),
        lambda x: rotary.rotate_reference(x, angles),
        [torch.randn(2, ROWS, 48)],
    )


def test_token_shift(check):
    def wrap(implementation):
        lengths = np.array([1, 63, 2, 4])
        return lambda x, *ratios: implementation(
            x, ratios, None, Packing.from_lengths(lengths, x.device)
        )

    tensors = [torch.randn(ROWS, 32)], torch.rand(3, 32)
    check(wrap(shift.shift_mixes), wrap(shift.shift_mixes_reference), *tensors)


@pytest.mark.parametrize(
    ("name", "num_inputs", "num_weights"), [("wkv_inputs", 3, 4), ("wkv_output", 5, 3)]
)
def test_around_wkv7(check, name, num_inputs, num_weights):
    def wrap(function_name):
        return lambda *tensors: getattr(time_mix, function_name)(
            tensors[:num_inputs], tensors[num_inputs:]
        )

    tensors = torch.randn(num_inputs, ROWS, 128), torch.randn(num_weights, 128)
    check(wrap(name), wrap(f"{name}_reference"), *tensors)


@pytest.mark.parametrize("mask", [None, (2, 1, 1, 21), (2, 1, 9, 21)])
def test_masked_attention(check, mask):
    if mask:
        mask = (torch.rand(mask) < 0.5).index_fill(3, torch.tensor(20), True)

    def wrap(implementation):
        return lambda q, k, v: implementation(q, k, v, None if mask is None else mask.to(q.device))

    tensors = torch.randn(2, 3, 9, 32), *torch.randn(2, 2, 3, 21, 32)
    check(wrap(attend_masked), wrap(F.scaled_dot_product_attention), tensors)


@pytest.mark.parametrize(("shape", "relu"), [((ROWS, 32), True), ((4, 6, 10, 8), False)])
def test_batch_norm_and_its_statistics(check, shape, relu):
    modules = [(nn.BatchNorm1d if len(shape) == 2 else nn.BatchNorm2d)(shape[-1])]
    modules.append(copy.deepcopy(modules[0]).double())

    def wrap(implementation, module):
        def run(x, residual, weight, bias):
            del module.to(x.device).weight, module.bias
            module.weight, module.bias = weight, bias
            return implementation(module, x.movedim(-1, 1), residual.movedim(-1, 1), relu)

        return run

    implementations = map(wrap, (batch_norm.batch_norm, batch_norm.batch_norm_reference), modules)
    check(*implementations, [5 + torch.randn(shape), torch.randn(shape)], torch.randn(2, shape[-1]))
    actual, expected = (
        {k: x.cpu().float() for k, x in module.named_buffers()} for module in modules
    )
    torch.testing.assert_close(actual, expected)
