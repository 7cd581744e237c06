import pytest
import torch

from trainloom.ops.int8 import Int8Linear, has_fast_int8, quantize


def reference(x):
    scales = x.abs().amax(1, keepdim=True).clamp(min=1e-20) / 127
    return (x / scales).round(), scales


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(37, 48) * torch.tensor([0, 1e-3, 1e4, *[1] * 34])[:, None]


def test_each_row_is_rounded_on_its_own_scale(x):
    integers, scales = quantize(x)
    expected, expected_scales = reference(x)
    torch.testing.assert_close(torch.from_numpy(scales), expected_scales[:, 0])
    assert (integers - expected).abs().max() <= 1
    assert (integers != expected).float().mean() < 0.01


@pytest.mark.skipif(not has_fast_int8(torch.device("cpu")), reason="needs AVX-512 VNNI")
@pytest.mark.parametrize("bias", [True, False])
def test_the_layer_follows_the_original_and_rows_do_not_mix(x, bias):
    layer = torch.nn.Linear(48, 24, bias)
    y, expected = Int8Linear(layer)(x[None])[0], layer(x).detach()
    assert ((y - expected).norm(dim=1) <= 0.02 * expected.norm(dim=1)).all()
    assert torch.equal(Int8Linear(layer)(x[3:20]), y[3:20])
