"""Seconds of audio a second from tar shards to batches of features, against Lhotse Shar.

Both sides read the same local shards of FLAC, which Lhotse wrote, without augmentation or a model.
Our first epoch includes listing the shards and filling an empty cache. Imports are not timed.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.common import PEER_SCRIPTS, clips_of, machine, peer_python, ratio, write_manifest
from trainloom.audio.features import standardize
from trainloom.engine.data.plan import Plan
from trainloom.engine.data.prepare import prepare
from trainloom.engine.reporter import Reporter
from trainloom.recipes.asr.data import AsrReader
from trainloom.recipes.configure import configure

PEER_FORMS = [(f, workers) for f in ("Lhotse's Fbank", "our log-mels") for workers in (0, 2, 3)]


def lhotse(*arguments):
    python = peer_python("lhotse==1.33.0", "torch==2.13.0", "msgspec", "lilcom")
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2] / "src")}
    command = [python, PEER_SCRIPTS / "lhotse_shar.py", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=env) or "{}")


def our_epochs(shards, cache_gb=None):
    flags = {"train": [str(shards)], "batch.length": 120, "corpus.cache_gb": cache_gb}
    config = configure("asr", flags | {"validation.share": 0, "augment.noise_clips": 0}, None, None)
    with tempfile.TemporaryDirectory() as os.environ["TRAINLOOM_CACHE"]:
        speeds, start = [], time.perf_counter()
        split = prepare(AsrReader, config, Reporter()).train
        plan = Plan(split.lengths, split.sources, config.batch, config.seed)
        for epoch in range(2):
            for step in range(epoch * plan.steps_per_epoch, (epoch + 1) * plan.steps_per_epoch):
                split.prefetch(indices := plan.batch(step).tolist())
                np.concatenate([standardize(split[i].audio, config.features) for i in indices])
            seconds = float(split.lengths.sum(dtype=float))
            speeds.append(seconds / (time.perf_counter() - start))
            start = time.perf_counter()
    return {"seconds": seconds, "speeds": speeds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="of 16 kHz files")
    parser.add_argument("--copies", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=5)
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
        stored = max((0, 2), key=lambda n: lhotse("epochs", scratch, "stored", n)["speeds"][1])
        runners = {
            "ours": lambda: our_epochs(Path(scratch, "audio")),
            "Lhotse": lambda: lhotse("epochs", scratch, *best),
            "ours, nothing cached": lambda: our_epochs(Path(scratch, "audio"), 0),
            "Lhotse, stored features": lambda: lhotse("epochs", scratch, "stored", stored),
        }
        turns = [{name: run() for name, run in runners.items()} for _ in range(args.rounds)]
    seconds = [result["seconds"] for result in turns[0].values()]
    assert math.isclose(min(seconds), max(seconds), rel_tol=1e-3), "they read different audio"
    print(f"{machine()}; {seconds[0] / 3600:.1f} hours in {len(rows):,} clips")
    print("Lhotse tried:", ", ".join(f"{f}, {n} workers {x:,.0f}" for (f, n), x in tried.items()))
    pairs = [("ours", "Lhotse"), ("ours, nothing cached", "Lhotse")]
    for ours, peer in [*pairs, ("ours", "Lhotse, stored features")]:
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
