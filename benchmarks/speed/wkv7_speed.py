"""WKV7's CPU kernel against the chunked PyTorch form at its best chunk, forward and backward."""

import functools

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.common import machine, race, ratio
from trainloom.engine.config.schema import HardwareConfig
from trainloom.engine.hardware import set_up
from trainloom.ops.packing import Packing
from trainloom.ops.wkv7 import wkv7, wkv7_chunked

BATCH, LENGTH, HEADS, SIZE = 4, 512, 5, 64


def main():
    packing = Packing.from_lengths(
        np.full(BATCH, LENGTH), set_up(HardwareConfig(device="cpu")).device
    )
    r, z, k, v, p, a, upstream = torch.randn(7, BATCH * LENGTH, HEADS, SIZE)
    p = F.normalize(p, dim=2)
    inputs = [
        x.clone().requires_grad_() for x in (r, -0.6 * z.sigmoid(), k, v, -p, p * a.sigmoid())
    ]

    def runner(form):
        return lambda: torch.autograd.grad(form(inputs, None, packing)[0], inputs, upstream)

    forms = {size: functools.partial(wkv7_chunked, size=size) for size in (16, 32, 64, 128)}
    times = race({name: runner(form) for name, form in {"kernel": wkv7, **forms}.items()}, 20)
    best = min(forms, key=lambda size: np.median(times[size]))
    print(machine())
    print({name: f"{1000 * np.median(seconds):.1f} ms" for name, seconds in times.items()})
    print("{1:.1f}x ({0:.1f} to {2:.1f})".format(*ratio(times[best], times["kernel"])))


if __name__ == "__main__":
    main()
