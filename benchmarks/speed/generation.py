"""Generating tokens one at a time: the speed against the `rwkv` package, and the memory.

Both sides run the same random weights in fp32, greedily, and must emit the same tokens. The peer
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


def endless_model(preset):
    torch.manual_seed(0)
    model = Rwkv(PRESETS[preset].model, 128, CODEBOOKS[preset]).eval().requires_grad_(False)
    for weight in model.parameters():
        weight += 0.02 * torch.randn_like(weight)
    model.head.weight[model.end] = 0  # so that the end is never the likeliest
    return model


def generate(generator, count):
    prompt = generator.model.end + np.arange(1, 11)
    (generated,) = generator([Request(prompt, count, np.random.default_rng(0))])
    assert len(generated.tokens) == count
    return generated.tokens.tolist()


def speed(preset):
    os.environ |= {"RWKV_V7_ON": "1", "RWKV_JIT_ON": "1"}
    from rwkv.model import RWKV

    model = endless_model(preset)
    generator = TokenGenerator(model, SamplingConfig(greedy=True))
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        weights = official_weights(model) | {"head.weight": model.head.weight}
        torch.save(weights, Path(scratch, "model.pth"))
        peer_model = RWKV(str(Path(scratch, "model")), "cpu fp32")

    def peer(threads):
        torch.set_num_threads(threads)
        tokens, ids, state = [], list(range(model.end + 1, model.end + 11)), None
        for _ in range(TOKENS):
            logits, state = peer_model.forward(ids, state)
            tokens += (ids := [int(logits.argmax())])
        return tokens

    max_threads = torch.get_num_threads()
    assert peer(max_threads) == generate(generator, TOKENS), "the tokens differ"
    peers = {count: functools.partial(peer, count) for count in (1, max_threads)}
    times = race({**peers, "trainloom": lambda: generate(generator, TOKENS)}, rounds=5, warm_up=1)
    times["peer"] = min((times[count] for count in peers), key=np.median)
    torch.set_num_threads(max_threads)
    rate, peer_rate = (TOKENS / np.median(times[name]) for name in ("trainloom", "peer"))
    speedup = "{1:.1f}x ({0:.1f} to {2:.1f})".format(*ratio(times["peer"], times["trainloom"]))
    print(f"{preset}: {speedup}, {rate:,.0f} against {peer_rate:,.0f} tokens a second", flush=True)


def peak_megabytes(work):
    thread, sizes = threading.Thread(target=work), []
    thread.start()
    while thread.is_alive():
        sizes.append(psutil.Process().memory_info().rss)
        thread.join(0.02)
    return max(sizes) / 1e6


def main():
    print(machine())
    generator = TokenGenerator(endless_model("published-128"), SamplingConfig(greedy=True))
    peak_megabytes(lambda: generate(generator, 10))  # loads the kernels
    for count in (2000, 20_000):
        peak = peak_megabytes(lambda count=count: generate(generator, count))
        print(f"{count:,} tokens: {peak:.1f} MB resident at most")
    for preset in CODEBOOKS:
        speed(preset)


if __name__ == "__main__":
    main()
