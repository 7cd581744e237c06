import pytest
import torch

from trainloom.ops.dropout import add_dropped


@pytest.mark.parametrize("rate", [0.0, 0.1, 0.5])
def test_drops_the_given_share_and_keeps_the_mean(rate, device):
    torch.manual_seed(0)
    update = torch.ones(40_001, 9, device=device, requires_grad=True)
    y = add_dropped(torch.full_like(update, 2), update, rate) - 2
    y.sum().backward()
    assert (y == 0).float().mean(0).tolist() == pytest.approx([rate] * 9, abs=0.012)
    assert y.mean().item() == pytest.approx(1, abs=0.01)
    torch.testing.assert_close(update.grad, y)
