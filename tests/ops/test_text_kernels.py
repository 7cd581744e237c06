import pytest
import torch

from trainloom.ops.activations import gelu, gelu_reference
from trainloom.ops.cross_entropy import linear_cross_entropy, linear_cross_entropy_reference

DTYPES = [(torch.float32, 1e-5), pytest.param(torch.bfloat16, 5e-2, marks=pytest.mark.full)]


def output_and_grads(implementation, tensors, *args):
    tensors = [x.clone().requires_grad_() for x in tensors]
    y = implementation(*tensors, *args)
    dy = torch.linspace(0.5, 2, y.numel()).view_as(y).to(y)
    return [x.double() for x in (y, *torch.autograd.grad(y, tensors, dy))]


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), DTYPES)
def test_gelu_equals_its_reference(gated, dtype, tolerance):
    x = (3 * torch.randn(9, 64, generator=torch.manual_seed(0))).to(dtype)
    x[0, :3] = torch.tensor([0, 1e4, -1e4])
    expected = output_and_grads(gelu_reference, [x.double()], gated)
    torch.testing.assert_close(
        output_and_grads(gelu, [x], gated), expected, atol=tolerance, rtol=tolerance
    )


@pytest.mark.parametrize(("classes", "l2_wrap"), [(16, 0.0), (45, 0.1)])
@pytest.mark.parametrize(("dtype", "tolerance"), DTYPES)
def test_cross_entropy_equals_its_reference(classes, l2_wrap, dtype, tolerance):
    torch.manual_seed(0)
    tensors = [torch.randn(shape).to(dtype) for shape in ((5, 8), (classes, 8), (classes,))]
    targets = torch.tensor([0, classes - 1, -100, 7, classes - 5])
    float64_tensors = [x.double() for x in tensors]
    expected = output_and_grads(linear_cross_entropy_reference, float64_tensors, targets, l2_wrap)
    actual = output_and_grads(linear_cross_entropy, tensors, targets, l2_wrap)
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def test_a_logit_that_is_not_a_number_reaches_the_loss():
    bias = torch.zeros(32).index_fill(0, torch.tensor(20), torch.nan)
    assert linear_cross_entropy(
        torch.ones(1, 4), torch.ones(32, 4), bias, torch.tensor([1])
    ).isnan()
