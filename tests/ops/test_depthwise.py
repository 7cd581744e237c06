import copy
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trainloom.models.conv import round_conv_lengths
from trainloom.ops.depthwise import depthwise_conv, depthwise_portable, depthwise_reference
from trainloom.ops.packing import Packing

CPU = torch.device("cpu")


def outputs(implementation, lengths, channels, kernel_size, dilation, dtype, device=CPU):
    """Values are exact in bfloat16, so that every dtype starts from the same numbers."""
    torch.manual_seed(0)
    x, upstream = torch.randn(2, sum(lengths), channels).bfloat16().to(device, dtype)
    weight = torch.randn(channels, 1, kernel_size).bfloat16().to(device, dtype).requires_grad_()
    y = implementation(
        x.requires_grad_(), weight, Packing.from_lengths(np.array(lengths), device), dilation
    )
    return [t.cpu().double() for t in (y, *torch.autograd.grad(y, (x, weight), upstream))]


@given(
    lengths=st.lists(st.integers(1, 70), min_size=1, max_size=5),
    channels=st.sampled_from([5, 16, 48]),
    kernel_size=st.sampled_from([1, 3, 7, 33, 87]),
    dilation=st.integers(1, 3),
)
def test_every_implementation_equals_the_reference(lengths, channels, kernel_size, dilation):
    case = lengths, channels, kernel_size, dilation
    expected = outputs(depthwise_reference, *case, torch.float64)
    for implementation in (depthwise_conv, depthwise_portable):
        torch.testing.assert_close(
            outputs(implementation, *case, torch.float32), expected, atol=1e-4, rtol=0
        )


def test_on_each_device(device):
    case = [40, 1, 23], 32, 9, 2
    expected = outputs(depthwise_reference, *case, torch.float64)
    actual = outputs(depthwise_conv, *case, torch.float32, device)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


def test_bfloat16_is_the_rounded_float32_result():
    case = [40, 1, 23], 32, 33, 1
    expected = [t.bfloat16().double() for t in outputs(depthwise_conv, *case, torch.float32)]
    actual = outputs(depthwise_conv, *case, torch.bfloat16)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_nan_stays_nan_and_stays_in_its_sequence(dtype):
    x = torch.ones(20, 16, dtype=dtype)
    x[:13] = torch.nan
    y = depthwise_conv(x, torch.ones(16, 1, 5), Packing.from_lengths(np.array([13, 7]), CPU))
    assert y[:13].isnan().all()
    assert y[13:, 0].tolist() == [3, 4, 5, 5, 5, 4, 3]


@given(st.integers(1, 9000))
def test_rounding_up_adds_one_short_sequence_of_zeros(frames):
    x, packing = Packing.from_lengths(np.array([frames]), CPU).rounded_up(torch.ones(frames, 1))
    assert packing.lengths[0] == x.sum() == x[:frames].sum() == frames
    assert packing.lengths.sum() == len(x) <= frames + max(15, frames / 8)
    assert len(x) % 16 == 0
    assert len(f"{len(x):b}".rstrip("0")) <= 4


def test_windows_repeat_edges_and_never_cross_sequences():
    x = torch.arange(8.0)[:, None]
    windows, packing = Packing.from_lengths(np.array([5, 3]), CPU).windows(x, size=4, stride=2)
    assert packing.lengths.tolist() == [3, 2]
    expected = [[0, 0, 1, 2], [1, 2, 3, 4], [3, 4, 4, 4], [5, 5, 6, 7], [6, 7, 7, 7]]
    assert windows[..., 0].tolist() == expected


@pytest.mark.parametrize(
    "conv",
    [
        torch.nn.Conv1d(2, 4, 10, stride=5),
        torch.nn.Conv1d(2, 4, 8, padding=4, groups=2),
        torch.nn.Conv2d(2, 4, 3, stride=2, padding=1, dilation=2),
    ],
)
def test_rounding_a_convolutions_lengths_changes_only_its_shapes(conv):
    round_conv_lengths(rounded := copy.deepcopy(conv))
    clips = [torch.randn(1, 2, *[5] * (conv.weight.ndim - 3), n) for n in range(200, 256)]
    with mock.patch.object(rounded, "_conv_forward", wraps=rounded._conv_forward) as kernel:
        torch.testing.assert_close(list(map(rounded, clips)), list(map(conv, clips)))
    assert len({call.args[0].shape for call in kernel.call_args_list}) == 4
