"""Choosing the device, the precision and PyTorch's process-wide switches."""

import ctypes
import os
import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch

from trainloom.cores import usable_cores
from trainloom.engine.config.schema import HardwareConfig
from trainloom.errors import TrainloomError

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
MPS_CACHE_SHARE = 0.4  # of the memory that it may use


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str = "fp32"
    workers: int = 0

    @property
    def can_probe(self) -> bool:
        """Whether the device can tell how much memory it has left."""
        return self.device.type == "cuda"

    @property
    def gathers_bf16(self) -> bool:
        """Whether FSDP2 does. On a CPU, autocast cannot give a norm weights of that type."""
        return self.device.type == "cuda" and self.precision == "bf16"

    def autocast(self) -> AbstractContextManager[Any]:
        mixed = self.precision != "fp32"
        return torch.autocast(self.device.type, _DTYPES[self.precision] if mixed else None, mixed)

    def move(self, batch: dict[str, Any]) -> dict[str, Any]:
        non_blocking = self.device.type == "cuda"
        return {
            key: value.to(self.device, non_blocking=non_blocking)
            if torch.is_tensor(value)
            else value
            for key, value in batch.items()
        }

    def wait(self) -> None:
        """Synchronize with the device, so that timings are meaningful."""
        torch.get_device_module(self.device).synchronize()

    def bound_caches(self) -> None:
        """MPS keeps a compiled graph for every shape that it has met, until it is told not to."""
        if self.device.type == "mps":
            cached = torch.mps.driver_allocated_memory() - torch.mps.current_allocated_memory()
            if cached > MPS_CACHE_SHARE * torch.mps.recommended_max_memory():
                torch.mps.empty_cache()

    def __str__(self) -> str:
        if self.device.type == "cuda":
            return f"{torch.cuda.get_device_name(self.device)}, {self.precision}"
        count = torch.get_num_threads()
        noun = "threads" if count > 1 else "thread"
        threads = f", {count} {noun}" if self.device.type == "cpu" else ""
        return f"{self.device.type}, {self.precision}{threads}"


def set_up(config: HardwareConfig, local_rank: int = 0) -> Hardware:
    """Resolve every `auto`, and configure PyTorch to match."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    device_type = (
        next(filter(available.get, available)) if config.device == "auto" else config.device
    )
    if not available[device_type]:
        raise TrainloomError(
            f"PyTorch {torch.__version__} finds no {device_type} device here. "
            "Use --hardware.device auto, or install a build of PyTorch for your device."
        )
    if config.threads:
        torch.set_num_threads(config.threads)
    if device_type == "cuda":
        # Slurm can show each task only its own GPU.
        visible, under_slurm = torch.cuda.device_count(), "SLURM_LOCALID" in os.environ
        if local_rank >= visible and not (under_slurm and visible == 1):
            raise TrainloomError(f"This machine has {visible} GPUs. Start one process for each.")
        torch.cuda.set_device(local_rank % visible)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = config.tf32
        torch.backends.cudnn.benchmark = config.autotune and not config.deterministic
        # cuDNN plans its attention anew for each shape, which pays only when shapes repeat.
        torch.backends.cuda.enable_cudnn_sdp(config.autotune)
    if device_type == "cpu":
        _keep_freed_memory()
    if config.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if config.deterministic != torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(config.deterministic)

    precision = _native_precision(device_type) if config.precision == "auto" else config.precision
    workers = config.workers
    if workers is None:  # on a CPU, workers would only take cores from the model
        # Slurm gives each rank cores of its own, and sets no LOCAL_WORLD_SIZE.
        cores = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        workers = min(4, cores - 1) if device_type == "cuda" else 0
    return Hardware(torch.device(device_type), precision, max(workers, 0))


def card_gigabytes(config: HardwareConfig) -> float:
    """The memory of this machine's first GPU, or 0 if the run is not on CUDA."""
    if config.device not in ("auto", "cuda") or not torch.cuda.is_available():
        return 0
    return torch.cuda.get_device_properties(0).total_memory / 1e9


def _keep_freed_memory() -> None:
    """glibc hands activations back to the kernel after each step, and faults them in again."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        trim_threshold, mmap_threshold = -1, -3  # the numbers of these options in malloc.h
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 1 << 25)


def _native_precision(device_type: str) -> str:
    if device_type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if device_type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512":
        return "bf16" if torch.cpu.get_capabilities().get("avx512_bf16") else "fp32"
    return "fp32"
