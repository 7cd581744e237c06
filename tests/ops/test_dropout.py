import pytest
import torch

from trainloom.ops.dropout import add_with_dropout


@pytest.mark.parametrize("rate", [0.0, 0.1, 0.5])
@pytest.mark.parametrize("channels", [9, 16])
def test_drops_at_the_given_rate_and_keeps_the_mean(rate, channels, device):
    torch.manual_seed(0)
    update = torch.ones(40_001, channels, device=device, requires_grad=True)
    y = add_with_dropout(torch.full_like(update, 2), update, rate) - 2
    y.sum().backward()
    assert (y == 0).float().mean(0).tolist() == pytest.approx([rate] * channels, abs=0.012)
    assert y.mean().item() == pytest.approx(1, abs=0.01)
    torch.testing.assert_close(update.grad, y)


def test_masks_follow_the_seed_and_are_independent():
    ones = torch.ones(10_000, 16)
    torch.manual_seed(0)
    first, second = (add_with_dropout(0 * ones, ones, 0.5) for _ in range(2))
    torch.manual_seed(0)
    assert torch.equal(add_with_dropout(0 * ones, ones, 0.5), first)
    masks = torch.cat([first, second, first.roll(1, 0)], 1)
    torch.testing.assert_close(masks.T.corrcoef(), torch.eye(48), atol=0.05, rtol=0)
