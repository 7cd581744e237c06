"""Train `small` for a time budget and score it on a test set, with the usual commands."""

import argparse
import json
import tempfile
import time
from pathlib import Path

from benchmarks.common import machine, trainloom


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with train/ and test/")
    parser.add_argument("--budget", required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    args = parser.parse_args()
    print(machine())
    trainloom("prepare", "asr", args.corpus / "train")
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as run:
            start = time.perf_counter()
            flags = ("--out", run, "--budget", args.budget, "--seed", seed)
            trainloom("train", "asr", args.corpus / "train", *flags)
            seconds = time.perf_counter() - start
            scores = json.loads(trainloom("eval", run, args.corpus / "test", "--json"))
        print(
            f"seed {seed}: WER {scores['wer']:.2%}, CER {scores['cer']:.2%} on {scores['count']} "
            f"clips; the train command took {seconds:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
