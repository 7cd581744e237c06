import copy

import pytest
import torch
from torch import nn

from trainloom import TrainloomError
from trainloom.engine.config.schema import OptimConfig
from trainloom.engine.distributed.parallel import DataParallel
from trainloom.engine.distributed.world import World
from trainloom.engine.optim.ema import Ema
from trainloom.engine.optim.muon import _iterate, orthogonalize
from trainloom.engine.optim.optimizers import Optimizers

GO, SKIP = torch.tensor(0.0), torch.tensor(1.0)
PEERS = {
    "sgd": lambda w: torch.optim.SGD(w, 0.01, momentum=0.9, weight_decay=0.1),
    "adam": lambda w: torch.optim.Adam(w, 0.01, weight_decay=0.1),
    "adamw": lambda w: torch.optim.AdamW(w, 0.01, weight_decay=0.1),
    "muon": lambda w: torch.optim.Muon(w, 0.01, 0.1, 0.9, adjust_lr_fn="match_rms_adamw"),
}


def optimizers_of(model, config, outer=()):
    parallel = DataParallel(World(), torch.device("cpu"))
    return Optimizers(model, dict(model.named_parameters()), config, outer, parallel)


def step(optimizers, lr_factor, skip):
    optimizers.step([weight.grad for weight in optimizers.weights.values()], lr_factor, skip)


def matrices():
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(*s, bias=False) for s in ((8, 24), (24, 8), (8, 24), (8, 8))))


@pytest.mark.parametrize("name", PEERS)
def test_equals_pytorchs_plain_optimizer(name):
    model, peer_model, start = matrices(), matrices(), matrices()
    optimizers = optimizers_of(model, OptimConfig(name, lr=0.02, weight_decay=0.1))
    peer = PEERS[name](peer_model.parameters())
    for _ in range(4):
        for a, b in zip(model.parameters(), peer_model.parameters(), strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        step(optimizers, 0.5, GO)
        peer.step()
    for a, b, initial in zip(
        model.parameters(), peer_model.parameters(), start.parameters(), strict=True
    ):
        # PyTorch's Muon iterates in bfloat16.
        assert (a - b).norm() / (b - initial).norm() < (0.05 if name == "muon" else 1e-4)


def test_gram_iteration_equals_the_direct_one_even_at_low_rank():
    torch.manual_seed(0)
    x = torch.stack([torch.randn(32, 96), torch.randn(32, 3) @ torch.randn(3, 96)])
    expected = _iterate(x.double() / x.norm(dim=(1, 2), keepdim=True)).float()
    torch.testing.assert_close(orthogonalize(x), expected, atol=2e-3, rtol=0)
    assert (orthogonalize(x, bf16=True) - expected)[0].norm() < 0.05 * expected[0].norm()


def test_novograd_follows_its_formula():
    model = nn.Linear(2, 1, bias=False)
    nn.init.ones_(model.weight)
    optimizers = optimizers_of(model, OptimConfig("novograd", lr=0.1, weight_decay=0.5))
    w, m = torch.ones(1, 2), 0
    for grad, v in (([[3.0, 4.0]], 25), ([[0.0, 1.0]], 13)):
        model.weight.grad = torch.tensor(grad)
        step(optimizers, 1.0, GO)
        m = 0.95 * m + torch.tensor(grad) / v**0.5 + 0.5 * w
        w = w - 0.1 * m
        torch.testing.assert_close(model.weight.data, w)


@pytest.mark.parametrize("name", [*PEERS, "novograd"])
def test_a_skipped_update_leaves_no_trace(name, device):
    results = []
    for skips in ([GO, GO], [SKIP, GO, SKIP, GO]):
        model = matrices().to(device)
        optimizers = optimizers_of(model, OptimConfig(name, weight_decay=0.1))
        for skip in skips:
            for weight in model.parameters():
                weight.grad = weight.detach().sin() * (torch.nan if skip else 1)
            step(optimizers, 1.0, skip.to(device))
        results.append((model.state_dict(), optimizers.state()))
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_rates_and_decays_by_module_path():
    model = nn.ModuleDict({"a": matrices(), "ab": nn.Linear(2, 2)})
    before = copy.deepcopy(model.state_dict())
    rates, decays = {"a": 0.2, "a.1": 0.4}, {"a.2": 0.0}
    optimizers = optimizers_of(model, OptimConfig("sgd", 0.1, 0.5, rates, decays))
    for weight in model.parameters():
        weight.grad = torch.zeros_like(weight)
    step(optimizers, 1.0, GO)
    shrunk = [float((1 - w / before[name]).mean()) for name, w in model.state_dict().items()]
    assert shrunk == pytest.approx([0.1, 0.2, 0, 0.1, 0.05, 0], abs=1e-6)
    with pytest.raises(TrainloomError, match=r"--optim\.lr-by-module a\.9 matches nothing"):
        optimizers_of(model, OptimConfig(lr_by_module={"a.9": 1.0}))


def test_muon_takes_only_hidden_matrices():
    model = nn.Sequential(nn.Embedding(4, 4), nn.Conv1d(4, 4, 3, groups=4), nn.Linear(4, 4))
    model.append(nn.Linear(4, 2))
    parts = optimizers_of(model, OptimConfig("muon"), outer=["3"]).parts
    (muon,) = [part for part in parts if type(part).__name__ == "Muon"]
    assert muon.names == ["2.weight"]


def test_average_warms_up_and_gives_the_weights_back():
    weight = torch.zeros(1)
    average = Ema({"w": weight}, decay=0.5)
    for done, value, expected in ((0, 10.0, 9.0), (100, 1.0, 5.0)):
        weight.fill_(value)
        average.update(done)
        with average.applied():
            assert weight.item() == pytest.approx(expected)
        assert weight.item() == value
