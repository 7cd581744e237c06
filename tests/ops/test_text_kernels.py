import pytest
import torch

from trainloom.ops.activations import gelu, gelu_reference
from trainloom.ops.cross_entropy import linear_cross_entropy, linear_cross_entropy_reference

TYPES = [(torch.float32, 1e-5), pytest.param(torch.bfloat16, 5e-2, marks=pytest.mark.full)]


def both_ways(form, tensors, *args):
    tensors = [x.clone().requires_grad_() for x in tensors]
    y = form(*tensors, *args)
    dy = torch.linspace(0.5, 2, y.numel()).view_as(y).to(y)
    return [x.double() for x in (y, *torch.autograd.grad(y, tensors, dy))]


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize(("dtype", "error"), TYPES)
def test_gelu_equals_its_reference(gated, dtype, error):
    x = (3 * torch.randn(9, 64, generator=torch.manual_seed(0))).to(dtype)
    x[0, :3] = torch.tensor([0, 1e4, -1e4])
    expected = both_ways(gelu_reference, [x.double()], gated)
    torch.testing.assert_close(both_ways(gelu, [x], gated), expected, atol=error, rtol=error)


@pytest.mark.parametrize(("classes", "pull"), [(16, 0.0), (45, 0.1)])
@pytest.mark.parametrize(("dtype", "error"), TYPES)
def test_cross_entropy_equals_its_reference(classes, pull, dtype, error):
    torch.manual_seed(0)
    given = [torch.randn(shape).to(dtype) for shape in ((5, 8), (classes, 8), (classes,))]
    targets = torch.tensor([0, classes - 1, -100, 7, classes - 5])
    exact = [x.double() for x in given]
    expected = both_ways(linear_cross_entropy_reference, exact, targets, pull)
    found = both_ways(linear_cross_entropy, given, targets, pull)
    torch.testing.assert_close(found, expected, atol=error, rtol=error)


def test_a_logit_that_is_not_a_number_reaches_the_loss():
    bias = torch.zeros(32).index_fill(0, torch.tensor(20), torch.nan)
    assert linear_cross_entropy(
        torch.ones(1, 4), torch.ones(32, 4), bias, torch.tensor([1])
    ).isnan()
