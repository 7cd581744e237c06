import numpy as np
import pytest
import torch

from trainloom.ops.attention import AttentionPattern, attend, attend_padded
from trainloom.ops.attention_by_head import attend_by_head
from trainloom.ops.packing import Packing

LENGTHS = np.array([1, 37, 16, 70, 3])
PATTERNS = [
    AttentionPattern(2),
    AttentionPattern(2, 5, 100.0),
    AttentionPattern(1, 17, 1e4),
    AttentionPattern(2, None, 1e4),
]


def reference(qkv, packing, pattern):
    """Attention from its definition, one sequence at a time."""
    results = []
    for sequence in packing.split(qkv):
        q, k, v = sequence.unflatten(1, (3, pattern.heads, -1)).permute(1, 2, 0, 3)
        head_dim, positions = q.shape[2], torch.arange(len(sequence))
        if pattern.theta:
            angles = positions[:, None] * pattern.theta ** (
                -torch.arange(0, head_dim, 2).double() / head_dim
            )
            q, k = (torch.complex(*x.chunk(2, 2)) * (1j * angles).exp() for x in (q, k))
        scores = (q @ k.mT.conj()).real / head_dim**0.5
        outside_window = (positions - positions[:, None]).abs() > (pattern.reach or len(sequence))
        results.append(
            (scores.masked_fill(outside_window, -torch.inf).softmax(2) @ v).transpose(0, 1)
        )
    return torch.cat(results).flatten(1)


def output_and_grads(implementation, qkv, dy, *args):
    qkv = qkv.clone().requires_grad_()
    y = implementation(qkv, Packing.from_lengths(LENGTHS, qkv.device), *args)
    return [x.detach().cpu().double() for x in (y, *torch.autograd.grad(y, qkv, dy.to(y)))]


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    return torch.randn(LENGTHS.sum(), 192).bfloat16().float(), torch.randn(LENGTHS.sum(), 64)


@pytest.mark.parametrize("pattern", PATTERNS, ids=str)
@pytest.mark.parametrize("implementation", [attend, attend_padded])
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float32, 2e-5), pytest.param(torch.bfloat16, 5e-2, marks=pytest.mark.full)],
)
def test_equals_per_sequence_attention(implementation, pattern, dtype, tolerance, inputs, device):
    qkv, dy = inputs
    expected = output_and_grads(reference, qkv.double(), dy, pattern)
    actual = output_and_grads(implementation, qkv.to(device, dtype), dy, pattern)
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def test_a_head_at_a_time_equals_pytorch():
    torch.manual_seed(0)
    lengths, key_lengths = [5, 33], [70, 16]
    inputs = [torch.randn(n, 2, 16, requires_grad=True) for n in (38, 86, 86)]
    parts = (x.split(n) for x, n in zip(inputs, (lengths, key_lengths, key_lengths), strict=True))
    attended = [
        torch.nn.functional.scaled_dot_product_attention(*(x.transpose(0, 1) for x in sequence))
        for sequence in zip(*parts, strict=True)
    ]
    outputs = attend_by_head(*inputs, lengths, key_lengths), torch.cat(attended, 1).transpose(0, 1)
    dy = torch.randn(38, 2, 16)
    actual, expected = ([y, *torch.autograd.grad(y, inputs, dy)] for y in outputs)
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=2e-5)


def test_long_sequences_in_bf16_equal_the_definition():
    qkv, packing = (
        torch.randn(339, 192),
        Packing.from_lengths(np.array([333, 6]), torch.device("cpu")),
    )
    y = attend(qkv.bfloat16().requires_grad_(), packing, PATTERNS[0])
    assert "ByHead" in y.grad_fn.next_functions[0][0].name()
    torch.testing.assert_close(y.float(), reference(qkv, packing, PATTERNS[0]), atol=0.05, rtol=0)


def test_dropout_keeps_the_mean_and_the_backward_pass_uses_its_mask(inputs):
    (qkv, dy), packing = inputs, Packing.from_lengths(LENGTHS, torch.device("cpu"))

    def dropped(x, seed=0):
        torch.manual_seed(seed)
        return attend(x, packing, PATTERNS[1], 0.25)

    plain = attend(qkv, packing, PATTERNS[1])
    assert (dropped(qkv) - plain).abs().mean() > 0.1
    assert (sum(dropped(qkv, seed) for seed in range(300)) / 300 - plain).abs().mean() < 0.02
    grad = output_and_grads(lambda x, _: dropped(x), qkv, dy)[1].float()
    step = 0.01 * grad.sign()
    change = ((dropped(qkv + step) - dropped(qkv - step)) * dy).sum() / 2
    assert float(change) == pytest.approx(float((grad * step).sum()), rel=2e-3)
