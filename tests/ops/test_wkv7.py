import functools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from trainloom.ops import wkv7 as ops
from trainloom.ops.packing import Packing

FORMS = {"fastest": ops.wkv7, "chunked": ops.wkv7_chunked}
FORMS["long chunks"] = functools.partial(ops.wkv7_chunked, size=128)


def draw(lengths, size, strongest):
    torch.manual_seed(0)
    r, z, k, v, p, a = torch.randn(6, sum(lengths), 2, size, dtype=torch.float64)
    w = -math.exp(-0.5) * (torch.ones_like(z) if strongest else (3 * z).sigmoid())
    p = F.normalize(p, dim=2)
    return [r, w, k, v, -p, p * a.sigmoid(), torch.randn(len(lengths), 2, size, size).double()]


def results(form, given, lengths, device="cpu", dtype=torch.float32):
    """Both outputs, and the gradients of all seven inputs."""
    given = [x.detach().to(device, dtype).requires_grad_() for x in given]
    outputs = form(given[:6], given[6], Packing.of(np.array(lengths), torch.device(device)))
    generator = torch.Generator().manual_seed(1)
    upstream = [torch.randn(x.shape, generator=generator).to(x) for x in outputs]
    return [
        x.detach().cpu().double()
        for x in (*outputs, *torch.autograd.grad(outputs, given, upstream))
    ]


def errors(got, expected):
    return [float((a - b).norm() / b.norm()) for a, b in zip(got, expected, strict=True)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("strongest", [False, True])
@pytest.mark.parametrize(("lengths", "size"), [((33, 1, 150, 32), 64), ((1, 1), 16), ((1, 1), 5)])
def test_each_form_equals_the_float64_reference(form, strongest, lengths, size, device):
    given = draw(lengths, size, strongest)
    expected = results(ops.wkv7_reference, given, lengths, dtype=torch.float64)
    tolerance = 1e-2 if device.type == "cuda" and form == "fastest" else 5e-5  # Triton uses TF32
    assert max(errors(results(FORMS[form], given, lengths, device), expected)) < tolerance


@pytest.mark.parametrize("strongest", [False, True])
def test_the_running_sum_of_the_decays_gradient_holds_over_a_long_sequence(strongest):
    given = draw([8000], 16, strongest)
    expected = results(ops.wkv7_chunked, given, [8000], dtype=torch.float64)
    assert max(errors(results(ops.wkv7, given, [8000]), expected)) < 2e-4


@pytest.mark.parametrize("form", ["fastest", "chunked"])
def test_packed_equals_alone_and_two_halves_equal_the_whole(form):
    def run(rows, state, *lengths):
        packing = Packing.of(np.array(lengths), torch.device("cpu"))
        return FORMS[form]([x[rows].float() for x in given[:6]], state, packing)

    given = draw([70], 16, False)
    given[3][:20] = torch.nan  # the first sequence's values
    packed, last = run(slice(70), None, 20, 50)
    first, middle = run(slice(20, 41), None, 21)
    second, end = run(slice(41, 70), middle, 29)
    torch.testing.assert_close(
        (packed[20:], last[1:]), (torch.cat([first, second]), end), atol=1e-4, rtol=1e-4
    )
