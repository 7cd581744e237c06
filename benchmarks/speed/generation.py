"""Writing tokens one at a time: the speed against the `rwkv` package, and the memory.

Both sides run the same random weights in fp32, greedily, and must write the same tokens. The peer
has TorchScript on and the better of one thread and all, and its head has only the audio tokens.
"""

import contextlib
import functools
import io
import os
import tempfile
import threading
from pathlib import Path

import numpy as np
import psutil
import torch

from benchmarks.common import machine, race, ratio
from trainloom.recipes.rwkv_tts.config import PRESETS, SamplingConfig
from trainloom.recipes.rwkv_tts.export import official_weights
from trainloom.recipes.rwkv_tts.generate import Request, TokenGenerator
from trainloom.recipes.rwkv_tts.model import Rwkv

TOKENS = 300
CODEBOOKS = {"small": 1024, "published-128": 8192, "published-320": 8192}


def endless(preset):
    torch.manual_seed(0)
    model = Rwkv(PRESETS[preset].model, 128, CODEBOOKS[preset]).eval().requires_grad_(False)
    for weight in model.parameters():
        weight += 0.02 * torch.randn_like(weight)
    model.head.weight[model.end] = 0  # so that the end is never the likeliest
    return model


def write(writer, count):
    prompt = writer.model.end + np.arange(1, 11)
    (written,) = writer([Request(prompt, count, np.random.default_rng(0))])
    assert len(written.tokens) == count
    return written.tokens.tolist()


def speed(preset):
    os.environ |= {"RWKV_V7_ON": "1", "RWKV_JIT_ON": "1"}
    from rwkv.model import RWKV

    writer = TokenGenerator(model := endless(preset), SamplingConfig(greedy=True))
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        weights = official_weights(model) | {"head.weight": model.head.weight}
        torch.save(weights, Path(scratch, "model.pth"))
        theirs = RWKV(str(Path(scratch, "model")), "cpu fp32")

    def peer(threads):
        torch.set_num_threads(threads)
        tokens, ids, state = [], list(range(model.end + 1, model.end + 11)), None
        for _ in range(TOKENS):
            logits, state = theirs.forward(ids, state)
            tokens += (ids := [int(logits.argmax())])
        return tokens

    most = torch.get_num_threads()
    assert peer(most) == write(writer, TOKENS), "the tokens differ"
    peers = {count: functools.partial(peer, count) for count in (1, most)}
    times = race({**peers, "own": lambda: write(writer, TOKENS)}, rounds=5, warm_up=1)
    times["peer"] = min((times[count] for count in peers), key=np.median)
    torch.set_num_threads(most)
    own, others = (TOKENS / np.median(times[name]) for name in ("own", "peer"))
    shown = "{1:.1f}x ({0:.1f} to {2:.1f})".format(*ratio(times["peer"], times["own"]))
    print(f"{preset}: {shown}, {own:,.0f} against {others:,.0f} tokens a second", flush=True)


def peak_megabytes(work):
    thread, sizes = threading.Thread(target=work), []
    thread.start()
    while thread.is_alive():
        sizes.append(psutil.Process().memory_info().rss)
        thread.join(0.02)
    return max(sizes) / 1e6


def main():
    print(machine())
    writer = TokenGenerator(endless("published-128"), SamplingConfig(greedy=True))
    peak_megabytes(lambda: write(writer, 10))  # loads the kernels
    for count in (2000, 20_000):
        peak = peak_megabytes(lambda count=count: write(writer, count))
        print(f"{count:,} tokens: {peak:.1f} MB resident at most")
    for preset in CODEBOOKS:
        speed(preset)


if __name__ == "__main__":
    main()
