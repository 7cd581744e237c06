"""Train a recogniser for a time budget and score it on a test set, with the usual commands.

Every run starts with an empty cache. Flags that this script does not know go to `train`.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

from benchmarks.common import machine, trainloom


def train_and_score(data, test, run, *flags):
    """Returns what `eval` gives."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRAINLOOM_CACHE"], start = cache, time.perf_counter()
        trainloom("train", "asr", data, "--out", run, *flags)
        print(f"{run.name}: the train command took {time.perf_counter() - start:.0f} s")
        scores = json.loads(trainloom("eval", run, test, "--json"))
    low, high = scores["cer_interval"]
    print(
        f"  CER {scores['cer']:.2%} ({low:.2%} to {high:.2%}), WER {scores['wer']:.2%} "
        f"on {scores['count']} clips\n"
        f"  greedy: CER {scores['greedy_cer']:.2%}, WER {scores['greedy_wer']:.2%}\n"
        f"  unseen words: {scores.get('unseen_words')}",
        flush=True,
    )
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("corpus", type=Path, help="a folder with train/ and test/")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    args, flags = parser.parse_known_args()
    print(machine())
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            run = (args.keep or Path(scratch)) / f"seed-{seed}"
            train_and_score(args.corpus, args.corpus, run, "--seed", seed, *flags)


if __name__ == "__main__":
    main()
