"""The programs that `bench` compares. Each takes one training step for each line of stdin.

The arguments are the job's file, the name of a variant, and a file descriptor for the answers. A
peer may run in a separate environment, so this module needs only PyTorch.
"""

import os
import re
import sys
import time
from pathlib import Path

import torch


def load_job():
    """The dict of `paired_steps.make_job`, and the variant."""
    return torch.load(sys.argv[1], weights_only=False), sys.argv[2]


def timed_turns(device):
    """Yields for each line of stdin, and then answers with the seconds and the peak bytes."""
    backend = torch.get_device_module(device)
    with os.fdopen(int(sys.argv[3]), "w", buffering=1) as answers:
        for _ in sys.stdin:
            start = time.perf_counter()
            yield
            backend.synchronize()
            seconds = time.perf_counter() - start
            status = Path("/proc/self/status").read_bytes()
            peak = 1024 * int(re.search(rb"VmHWM:\s*(\d+)", status)[1])
            print(
                seconds, backend.max_memory_reserved() if device == "cuda" else peak, file=answers
            )


def train(model, compute_loss, job):
    """Steps of clipped, fused AdamW."""
    device = job["device"]
    weights = [x for x in model.to(device).train().parameters() if x.requires_grad]
    optimizer = torch.optim.AdamW(weights, 1e-4, fused=True)
    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(job["precision"])
    for _ in timed_turns(device):
        with torch.autocast(device, dtype, enabled=bool(dtype)):
            loss = compute_loss()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()


def padded(packed, lengths):
    """(rows, ...) as (sequences, longest, ...), and the lengths as a tensor."""
    parts = packed.split(lengths.tolist())
    return torch.nn.utils.rnn.pad_sequence(parts, batch_first=True), lengths.to(packed.device)
