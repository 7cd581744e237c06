"""How the CPU kernels are compiled, cached and threaded."""

import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numba
import numpy as np
import torch
from torch import Tensor

from trainloom.ops.simd import LANES

P = ParamSpec("P")
R = TypeVar("R")
_thread_state = threading.local()  # the thread count last set in Numba, which is thread-local
_one_launch = threading.Lock()  # Numba's workqueue layer aborts if two threads launch at once

# On macOS, Numba's OpenMP runtime is another than PyTorch's, and two in one process crash.
if sys.platform == "darwin" and "NUMBA_THREADING_LAYER" not in os.environ:
    numba.config.THREADING_LAYER = "workqueue"


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper that kernels call."""
    return numba.njit(function, error_model="numpy", forceinline=True)


def compiled(function: Callable[..., Any], **options: bool) -> Callable[..., Any]:
    """Compile a function on its first call, and cache the result on disk."""
    try:
        return numba.njit(function, cache=True, error_model="numpy", **options)
    except RuntimeError:  # Numba found no writable folder for its cache
        return numba.njit(function, error_model="numpy", **options)


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a function whose `prange` loop runs on as many threads as PyTorch uses."""
    parallel = compiled(function, parallel=True)

    def launch(*args: Any) -> None:
        if (threads := torch.get_num_threads()) != getattr(_thread_state, "threads", None):
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
            # Numba shares PyTorch's OpenMP runtime and resets its thread count on first use.
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)
            _thread_state.threads = threads
        with _one_launch:
            parallel(*args)

    return launch


def no_compile(function: Callable[P, R]) -> Callable[P, R]:
    """Exclude from `torch.compile` an operation whose shapes depend on each batch's lengths.

    It would trace NumPy too, and recompile for each batch. `torch.compiler.disable` imports the
    compiler, which takes seconds.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        target = torch.compiler.disable(function) if torch.compiler.is_compiling() else function
        return target(*args, **kwargs)

    return call


def autocast_dtype(x: Tensor) -> torch.dtype:
    """The dtype in which a matrix product would use `x`: autocast's if it is on, else `x.dtype`."""
    device_type = x.device.type
    return (
        torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else x.dtype
    )


def supports_simd(x: Tensor, channels: int) -> bool:
    """Whether the CPU kernels can take `x`. Compilers and tracers get the reference instead."""
    return (
        x.is_cpu
        and not (torch.compiler.is_compiling() or torch.jit.is_tracing())  # type: ignore[attr-defined]
        and {x.dtype, autocast_dtype(x)} <= {torch.float32, torch.bfloat16}
        and channels % LANES == 0
    )


def is_small(x: Tensor) -> bool:
    """Whether a kernel launch would cost more than the unfused PyTorch ops, as when sampling."""
    return not torch.is_grad_enabled() and x.numel() < 8192


def flat(x: Tensor) -> np.ndarray:
    """A flat view of a contiguous CPU tensor. NumPy has no bfloat16, so its bits go as int16.

    Never pass a parameter itself: FSDP2 cannot free storage that was shared with NumPy.
    """
    assert x.is_contiguous()
    return (x.view(torch.int16) if x.dtype == torch.bfloat16 else x).numpy(force=True).ravel()
