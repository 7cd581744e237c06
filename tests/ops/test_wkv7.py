import functools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from trainloom.ops import wkv7 as ops
from trainloom.ops.packing import Packing

IMPLEMENTATIONS = {"fastest": ops.wkv7, "chunked": ops.wkv7_chunked}
IMPLEMENTATIONS["long chunks"] = functools.partial(ops.wkv7_chunked, size=128)


def random_inputs(lengths, size, max_decay):
    torch.manual_seed(0)
    r, z, k, v, p, a = torch.randn(6, sum(lengths), 2, size, dtype=torch.float64)
    w = -math.exp(-0.5) * (torch.ones_like(z) if max_decay else (3 * z).sigmoid())
    p = F.normalize(p, dim=2)
    return [r, w, k, v, -p, p * a.sigmoid(), torch.randn(len(lengths), 2, size, size).double()]


def outputs_and_grads(implementation, inputs, lengths, device="cpu", dtype=torch.float32):
    """Both outputs, and the gradients of all seven inputs."""
    inputs = [x.detach().to(device, dtype).requires_grad_() for x in inputs]
    outputs = implementation(
        inputs[:6], inputs[6], Packing.from_lengths(np.array(lengths), torch.device(device))
    )
    generator = torch.Generator().manual_seed(1)
    upstream = [torch.randn(x.shape, generator=generator).to(x) for x in outputs]
    return [
        x.detach().cpu().double()
        for x in (*outputs, *torch.autograd.grad(outputs, inputs, upstream))
    ]


def relative_errors(actual, expected):
    return [float((a - b).norm() / b.norm()) for a, b in zip(actual, expected, strict=True)]


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize("max_decay", [False, True])
@pytest.mark.parametrize(("lengths", "size"), [((33, 1, 150, 32), 64), ((1, 1), 16), ((1, 1), 5)])
def test_each_implementation_equals_the_float64_reference(
    implementation, max_decay, lengths, size, device
):
    inputs = random_inputs(lengths, size, max_decay)
    expected = outputs_and_grads(ops.wkv7_reference, inputs, lengths, dtype=torch.float64)
    tolerance = (
        1e-2 if device.type == "cuda" and implementation == "fastest" else 5e-5
    )  # Triton uses TF32
    assert (
        max(
            relative_errors(
                outputs_and_grads(IMPLEMENTATIONS[implementation], inputs, lengths, device),
                expected,
            )
        )
        < tolerance
    )


@pytest.mark.parametrize("max_decay", [False, True])
def test_the_running_sum_of_the_decays_gradient_holds_over_a_long_sequence(max_decay):
    inputs = random_inputs([8000], 16, max_decay)
    expected = outputs_and_grads(ops.wkv7_chunked, inputs, [8000], dtype=torch.float64)
    assert max(relative_errors(outputs_and_grads(ops.wkv7, inputs, [8000]), expected)) < 2e-4


@pytest.mark.parametrize("implementation", ["fastest", "chunked"])
def test_packed_equals_alone_and_two_halves_equal_the_whole(implementation):
    def run(rows, state, *lengths):
        packing = Packing.from_lengths(np.array(lengths), torch.device("cpu"))
        return IMPLEMENTATIONS[implementation](
            [x[rows].float() for x in inputs[:6]], state, packing
        )

    inputs = random_inputs([70], 16, False)
    inputs[3][:20] = torch.nan  # the first sequence's values
    packed, last = run(slice(70), None, 20, 50)
    first, middle = run(slice(20, 41), None, 21)
    second, end = run(slice(41, 70), middle, 29)
    torch.testing.assert_close(
        (packed[20:], last[1:]), (torch.cat([first, second]), end), atol=1e-4, rtol=1e-4
    )
