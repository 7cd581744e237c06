"""Swap 2% of a training set's transcripts, train on it, and look for them with `check --model`."""

import argparse
import json
import random
import re
import tempfile
from pathlib import Path

from benchmarks.common import clips_of, machine, trainloom, write_manifest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--budget", required=True)
    args, rng = parser.parse_args(), random.Random(0)
    print(machine())
    clips = clips_of(args.corpus, "train")
    texts, swapped = [clip.text for clip in clips], set()
    while len(swapped) < 0.02 * len(clips):
        first, second = rng.sample(range(len(clips)), 2)
        if texts[first] != texts[second] and not {first, second} & swapped:
            texts[first], texts[second] = texts[second], texts[first]
            swapped |= {first, second}
    with tempfile.TemporaryDirectory() as scratch:
        rows = zip((clip.audio for clip in clips), texts, strict=True)
        data, run = write_manifest(Path(scratch, "a.jsonl"), rows), Path(scratch, "run")
        trainloom("train", "asr", data, "--out", run, "--budget", args.budget)
        suspects = json.loads(trainloom("check", "asr", data, "--model", run, "--json"))["suspects"]
    lines = [int(re.search(r"jsonl:(\d+)", suspect["where"])[1]) for suspect in suspects]
    ranks = [rank for rank, line in enumerate(lines, 1) if line - 1 in swapped]
    num_caught = sum(rank <= 0.04 * len(clips) for rank in ranks)
    print(f"{num_caught} of {len(swapped)} are in the top 4% of {len(clips):,}")
    print(f"the last is number {max(ranks)}")


if __name__ == "__main__":
    main()
