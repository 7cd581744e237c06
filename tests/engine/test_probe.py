import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests import toy
from tests.support import run_fingerprint
from trainloom.engine.hardware import Hardware
from trainloom.engine.start.probe import largest_count


@given(st.integers(1, 40), st.integers(1, 25), st.integers(1, 300))
def test_finds_the_largest_count_without_ever_overfilling(fixed, per_example, max_count):
    def peak_for(count):
        assert fixed + per_example * count <= 100
        return fixed + per_example * count

    assert largest_count(peak_for, max_count, capacity=100) == min(
        max_count, (100 - fixed) // per_example
    )


def test_the_probe_is_recorded_and_reproduces_the_run(tmp_path, monkeypatch):
    """On a pretend device with room for 17 rows, which is two of the longest example."""
    rows, loss = [], toy.Toy.loss
    monkeypatch.setattr(toy.Toy, "loss", lambda *a: rows.append(len(a[2]["x"])) or loss(*a))
    meter = {
        "mem_get_info": lambda: (20, 20),
        "memory_reserved": lambda: 0,
        "reset_peak_memory_stats": rows.clear,
        "max_memory_allocated": lambda: max(rows),
    }
    for name, function in meter.items():
        monkeypatch.setattr(torch.cpu, name, function, raising=False)
    data = toy.numbers(tmp_path / "numbers.txt")
    with monkeypatch.context() as patch:
        patch.setattr(Hardware, "can_probe", True)
        toy.train(data, tmp_path / "probed")
    assert (
        yaml.safe_load((tmp_path / "probed/config.yaml").read_bytes())["batch"]["micro_length"]
        == 12
    )
    assert max(rows) == 12
    toy.train(data, tmp_path / "given", batch__micro_length=12)
    assert run_fingerprint(tmp_path / "probed") == run_fingerprint(tmp_path / "given")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no cuda device")
def test_on_cuda(tmp_path):
    toy.train(toy.numbers(tmp_path / "numbers.txt"), tmp_path / "run", hardware__device="cuda")
    assert (
        yaml.safe_load((tmp_path / "run/config.yaml").read_bytes())["batch"]["micro_length"] >= 36
    )
