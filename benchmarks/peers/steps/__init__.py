"""The sides of `bench`. Each is a program that takes one training step whenever it is told to.

Its arguments are a file that holds the job, and the name of a variant. A peer may run in an
environment of its own, so this module needs only PyTorch.
"""

import os
import re
import sys
import time
from pathlib import Path

import torch


def job():
    """What the job's file holds, and the variant."""
    return torch.load(sys.argv[1], weights_only=False), sys.argv[2]


def turns(device):
    """Yields for each line of stdin, and then answers with the seconds and the peak bytes."""
    backend = torch.get_device_module(device)
    with os.fdopen(int(sys.argv[3]), "w", buffering=1) as answers:
        for _ in sys.stdin:
            start = time.perf_counter()
            yield
            backend.synchronize()
            seconds, status = time.perf_counter() - start, Path("/proc/self/status").read_bytes()
            peak = 1024 * int(re.search(rb"VmHWM:\s*(\d+)", status)[1])
            print(
                seconds, backend.max_memory_reserved() if device == "cuda" else peak, file=answers
            )


def train(model, loss, given):
    """Steps of clipped, fused AdamW."""
    weights, device = list(model.to(given["device"]).train().parameters()), given["device"]
    optimizer = torch.optim.AdamW(weights, 1e-4, fused=True)
    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(given["precision"])
    for _ in turns(device):
        with torch.autocast(device, dtype, enabled=bool(dtype)):
            value = loss()
        value.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()


def padded(packed, lengths):
    """(rows, ...) as (sequences, longest, ...), and the lengths as a tensor."""
    parts = packed.split(lengths.tolist())
    return torch.nn.utils.rnn.pad_sequence(parts, batch_first=True), lengths.to(packed.device)
