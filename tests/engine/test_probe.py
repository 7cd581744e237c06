"""The memory probe, on made-up memory curves and a pretend device."""

import math

import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests import toy
from tests.support import run_fingerprint
from trainloom.engine.hardware import Hardware
from trainloom.engine.start.probe import largest_count


@given(st.integers(0, 99), st.integers(1, 100), st.integers(1, 300))
def test_finds_the_largest_count_without_ever_overfilling(fixed, per_example, max_count):
    def peak_for(count):
        assert count <= 1 or fixed + per_example * count <= 100
        return fixed + per_example * count

    expected = max(min(max_count, (100 - fixed) // per_example), 1)
    assert largest_count(peak_for, max_count, capacity=100) == expected


def test_a_large_model_with_a_shared_cost_on_its_first_example():
    def peak_for(count):
        return 43 + (9 + 0.3 * count if count else 0)

    assert largest_count(peak_for, 1000, 67) == 50
    assert largest_count(lambda count: peak_for(count) + 7 * bool(count), 99, 67, True) == 26


@given(st.integers(1, 200))
def test_running_out_of_memory_only_lowers_the_count(limit):
    found = largest_count(lambda n: n / 10 if n <= limit else math.inf, 300, 100, True)
    assert limit * 0.7 <= found <= limit


@pytest.fixture
def probed(tmp_path, monkeypatch):
    """Trains on a device with room for 17 units, of which a batch takes `cost`."""

    def train(cost, validation_cost=lambda batch: 0):
        used = [0]

        def metered(method, cost):
            def call(recipe, model, batch):
                if cost(batch) > 20:
                    raise torch.OutOfMemoryError("CUDA out of memory")
                used.append(cost(batch))
                return method(recipe, model, batch)

            return call

        meter = {
            "mem_get_info": lambda: (20, 20),
            "memory_reserved": lambda: 0,
            "reset_peak_memory_stats": used.clear,
            "max_memory_allocated": lambda: max(used, default=0),
        }
        with monkeypatch.context() as patch:
            for name, function in meter.items():
                patch.setattr(torch.cpu, name, function, raising=False)
            patch.setattr(Hardware, "can_probe", True)
            patch.setattr(toy.Toy, "loss", metered(toy.Toy.loss, cost))
            patch.setattr(toy.Toy, "evaluate", metered(toy.Toy.evaluate, validation_cost))
            data = toy.numbers(tmp_path / "numbers.txt")
            toy.train(data, tmp_path / "probed", validation__share=0.3)
        assert max(used) <= 17
        toy.train(data, tmp_path / "again", file=tmp_path / "probed" / "config.yaml")
        assert run_fingerprint(tmp_path / "probed") == run_fingerprint(tmp_path / "again")
        config = yaml.safe_load((tmp_path / "probed" / "config.yaml").read_bytes())
        batch = config["batch"]
        return batch["micro_length"], batch["micro_size"], config["validation"]["batch_size"]

    return train


def test_cost_by_length(probed):
    assert probed(lambda batch: len(batch["x"])) == (12, None, 16)


def test_the_same_cost_for_every_example(probed):
    assert probed(lambda batch: 8 * len(batch["lengths"])) == (12, 2, 16)


def test_one_example_takes_most_of_the_room(probed):
    assert probed(lambda batch: 11 * len(batch["lengths"])) == (6, 1, 16)


def test_validation_is_probed_too(probed):
    assert probed(lambda batch: 1, lambda batch: 5 * len(batch["lengths"]))[2] == 3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no cuda device")
def test_on_cuda(tmp_path):
    toy.train(toy.numbers(tmp_path / "numbers.txt"), tmp_path / "run", hardware__device="cuda")
    assert (
        yaml.safe_load((tmp_path / "run/config.yaml").read_bytes())["batch"]["micro_length"] >= 36
    )
