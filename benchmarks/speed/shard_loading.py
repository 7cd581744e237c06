"""Seconds of audio a second from tar shards to batches of features, against Lhotse Shar.

Both sides read the same local shards of FLAC, which Lhotse wrote, without augmentation or a model.
Our first epoch includes listing the shards and filling an empty cache. Imports are not timed.
"""

import argparse
import itertools
import json
import math
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
import torch

from benchmarks.common import PEER_SCRIPTS, clips_of, machine, peer_python, ratio, write_manifest
from trainloom.audio.features import standardize
from trainloom.engine.data.plan import Plan
from trainloom.engine.data.prepare import prepare
from trainloom.engine.reporter import Reporter
from trainloom.recipes.asr.data import AsrReader
from trainloom.recipes.configure import configure

PEER_FORMS = [(f, workers) for f in ("Lhotse's Fbank", "our log-mels") for workers in (2, 3)]


def lhotse(*arguments):
    python = peer_python("lhotse==1.33.0", "torch==2.13.0", "msgspec", "lilcom", "urllib3")
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2] / "src")}
    command = [python, PEER_SCRIPTS / "lhotse_shar.py", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=env) or "{}")


def _rank(shards, cache_gb, rank, ranks, barrier, results):
    torch.set_num_threads(max(torch.get_num_threads() // ranks, 1))
    flags = {"train": [str(shards)], "batch.length": 120, "corpus.cache_gb": cache_gb}
    config = configure("asr", flags | {"validation.share": 0}, None, None)
    barrier.wait()
    speeds, start = [], time.perf_counter()
    split = prepare(AsrReader, config, Reporter()).train
    plan = Plan(split.lengths, split.sources, config.batch, config.seed)
    seconds, steps = float(split.lengths.sum(dtype=float)), plan.steps_per_epoch
    for epoch in range(2):
        for step in range(epoch * steps + rank, (epoch + 1) * steps, ranks):
            split.prefetch(indices := plan.batch(step).tolist())
            np.concatenate([standardize(split[i].audio, config.features) for i in indices])
        barrier.wait()
        speeds.append(seconds / (time.perf_counter() - start))
        start = time.perf_counter()
    results.put({"seconds": seconds, "speeds": speeds})


def our_epochs(shards, ranks, cache_gb=None):
    """In one process with all threads, or as `--processes` divides the cores."""
    context = multiprocessing.get_context("spawn")
    shared = context.Barrier(ranks), (results := context.Queue())
    with tempfile.TemporaryDirectory() as os.environ["TRAINLOOM_CACHE"]:
        processes = [
            context.Process(target=_rank, args=(shards, cache_gb, rank, ranks, *shared))
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
    return results.get(timeout=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="of 16 kHz files")
    parser.add_argument("--copies", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = []
        for copy in range(args.copies):  # each a little quieter, so that the cache sees new audio
            for index, clip in enumerate(clips_of(args.corpus, "train")):
                samples, rate = soundfile.read(clip.audio)
                rows.append((Path(scratch, f"{copy}-{index}.wav"), clip.text))
                soundfile.write(rows[-1][0], samples * (1 - copy / 50), rate)
        lhotse("write", write_manifest(Path(scratch, "all.jsonl"), rows), scratch)
        os.sync()
        tried = {form: lhotse("epochs", scratch, *form)["speeds"][1] for form in PEER_FORMS}
        best = max(tried, key=tried.get)
        best_own = max(PEER_FORMS[:2], key=tried.get)
        stored = max((0, 2), key=lambda n: lhotse("epochs", scratch, "stored", n)["speeds"][1])
        shards = Path(scratch, "audio")
        runners = {
            "ours": lambda: our_epochs(shards, 1),
            "Lhotse at its best": lambda: lhotse("epochs", scratch, *best),
            "ours, 2 processes": lambda: our_epochs(shards, 2),
            "Lhotse's Fbank": lambda: lhotse("epochs", scratch, *best_own),
            "ours, 2 processes, nothing kept": lambda: our_epochs(shards, 2, 0),
            "Lhotse, stored features": lambda: lhotse("epochs", scratch, "stored", stored),
        }
        turns = [{name: run() for name, run in runners.items()} for _ in range(args.rounds)]
    seconds = [result["seconds"] for result in turns[0].values()]
    assert math.isclose(min(seconds), max(seconds), rel_tol=1e-3), "they read different audio"
    print(f"{machine()}; {seconds[0] / 3600:.1f} hours in {len(rows):,} clips")
    print("Lhotse tried:", ", ".join(f"{f}, {n} workers {x:,.0f}" for (f, n), x in tried.items()))
    for ours, peer in itertools.product(list(runners)[::2], list(runners)[1::2]):
        for epoch in range(2):
            a, b = ([turn[name]["speeds"][epoch] for turn in turns] for name in (ours, peer))
            low, median, high = ratio(a, b)
            print(
                f"epoch {epoch + 1}, {ours} against {peer}: {median:.2f}x "
                f"({low:.2f} to {high:.2f}), "
                f"{statistics.median(a):,.0f} against {statistics.median(b):,.0f}"
            )


if __name__ == "__main__":
    main()
