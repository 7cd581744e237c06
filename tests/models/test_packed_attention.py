import pytest
import torch
import torch.nn.functional as F
import transformers

from trainloom.models import packed_attention


@pytest.mark.parametrize(
    ("num_queries", "num_keys", "causal"),
    [(21, 1, False), (21, 37, False), (21, 300, False), (21, 21, True), (131, 131, True)],
)
def test_rows_in_bf16_attend_to_their_own_keys(num_queries, num_keys, causal):
    torch.manual_seed(0)
    shapes = [(3, 2, tokens, 16) for tokens in (num_queries, num_keys, num_keys)]
    inputs = [torch.randn(shape).bfloat16().requires_grad_() for shape in shapes]
    module = torch.nn.Module()
    module.is_causal = causal
    attention = transformers.AttentionInterface()[packed_attention.NAME]
    outputs = (
        attention(module, *inputs, None, scaling=0.5)[0].float(),
        F.scaled_dot_product_attention(
            *(x.float() for x in inputs), is_causal=causal, scale=0.5
        ).transpose(1, 2),
    )
    dy = torch.randn(3, num_queries, 2, 16)
    actual, expected = ([y, *torch.autograd.grad(y, inputs, dy)] for y in outputs)
    torch.testing.assert_close(actual, expected, atol=0.1, rtol=0.03)
