"""What other devices, systems and clusters need, as far as a Linux CPU can show it."""

import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from benchmarks.training_setup import steps_of
from tests import toy
from tests.support import checkpoints, run_fingerprint
from trainloom.engine import hardware
from trainloom.engine.config.schema import HardwareConfig
from trainloom.engine.distributed import interface
from trainloom.engine.distributed.ranks import RankInfo
from trainloom.engine.distributed.world import World
from trainloom.engine.learner import Learner
from trainloom.storage import files


def test_accumulating_under_ddp_uses_only_its_buckets(corpus, monkeypatch):
    loader, _ = steps_of("asr", corpus, {"preset": "tiny", "batch.micro_size": 2})
    recipe, world = loader.recipe, World(size=2)  # so that DDP wraps it, though it is alone
    monkeypatch.setattr(World, "sum", lambda _, values: values)
    monkeypatch.setenv(interface.VARIABLE, "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        learner = Learner(
            recipe, recipe.build_model, hardware.set_up(recipe.config.hardware), world
        )
        storages = set()
        for weight in learner.model.parameters():
            weight.register_post_accumulate_grad_hook(
                lambda x: storages.add(x.grad.untyped_storage().data_ptr())
            )
        for step in range(2):
            learner.update(loader[step], 1.0)
    finally:
        dist.destroy_process_group()
    assert len(storages) == 1


@pytest.mark.parametrize(
    ("own", "other", "expected"),
    [("127.0.1.1", "10.0.0.1", "eth1"), ("127.0.1.1", "127.0.1.1", "lo"), ("10.0.0.1", "", "eth1")],
)
def test_gloo_takes_the_interface_that_reaches_rank_0(own, other, expected, monkeypatch):
    addresses = {"lo": "127.0.0.1", "eth0": "192.0.2.5", "eth1": "10.0.0.1"}
    routes = {"node0": own, "10.0.0.1": "10.0.0.1", "127.0.1.1": "127.0.1.1"}
    monkeypatch.setattr(os, "environ", {"MASTER_ADDR": "node0"})
    monkeypatch.setattr(
        interface, "_route", lambda x: (routes[x].replace("127.0.1.1", "127.0.0.1"), routes[x])
    )
    listed = {name: [SimpleNamespace(address=x)] for name, x in addresses.items()}
    monkeypatch.setattr(interface.psutil, "net_if_addrs", lambda: listed)
    (store := dist.HashStore()).set("master/1", other)
    interface.choose_interface(store, RankInfo(0, 2))
    assert os.environ[interface.VARIABLE] == expected


def test_the_route_to_loopback():
    assert interface._route("127.0.0.1") == (socket.gethostbyname("127.0.0.1"),) * 2


@pytest.mark.parametrize(("cores", "ranks", "workers"), [(2, None, 1), (64, "8", 4), (8, "4", 1)])
def test_workers_are_counted_from_the_usable_cores(cores, ranks, workers, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 256 if sys.platform == "linux" else cores)
    monkeypatch.setattr(os, "environ", {"LOCAL_WORLD_SIZE": ranks} if ranks else {})
    for name, value in {"is_available": True, "device_count": 8, "set_device": None}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    assert hardware.set_up(HardwareConfig(precision="bf16")).workers == workers
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(("cached", "emptied"), [(1, 0), (5, 1)])
def test_mps_drops_its_graphs_once_they_take_much_memory(cached, emptied, monkeypatch):
    calls = []
    monkeypatch.setattr(torch.mps, "empty_cache", lambda: calls.append(1))
    monkeypatch.setattr(torch.mps, "current_allocated_memory", lambda: 3)
    monkeypatch.setattr(torch.mps, "driver_allocated_memory", lambda: 3 + cached)
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 10)
    hardware.Hardware(torch.device("mps")).bound_caches()
    assert len(calls) == emptied


@pytest.mark.full
def test_on_macos_the_kernels_need_no_openmp_and_mps_falls_back():
    code = """if 1:
        import os, sys, numba, torch, numpy as np
        sys.platform, real = "darwin", sys.platform
        import trainloom.ops.jit
        sys.platform = real
        from trainloom.ops.activations import gelu
        x = torch.randn(512, 64)
        torch.testing.assert_close(gelu(x), torch.nn.functional.gelu(x), atol=1e-3, rtol=0)
        print(numba.threading_layer(), os.environ["PYTORCH_ENABLE_MPS_FALLBACK"])
    """
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"workqueue", b"1"]


def test_files_that_a_scanner_holds_open_do_not_end_a_run(data, run, tmp_path, monkeypatch):
    """Every rename fails twice, and that of the first checkpoint always."""
    flags, replace, tries = {"checkpoint__every_steps": 3, "validation__share": 0}, Path.replace, {}
    toy.train(data, tmp_path / "calm", **flags)

    def scanned(path, new):
        tries[path] = tries.get(path, 0) + 1
        if tries[path] < 3 or path.name == "step-00000003":
            raise PermissionError(13, "The process cannot access the file")
        return replace(path, new)

    monkeypatch.setattr(files, "RENAME_WAITS", [0] * 3)
    monkeypatch.setattr(Path, "replace", scanned)
    toy.train(data, run, **flags)
    assert run_fingerprint(run) == run_fingerprint(tmp_path / "calm")
    assert checkpoints(run) == [3, 9, 12]
