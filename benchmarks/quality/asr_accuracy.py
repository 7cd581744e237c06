"""Train a recogniser for a time budget and score it on a test set, with the usual commands."""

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
    parser.add_argument("--preset", default="small")
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    args = parser.parse_args()
    print(machine())
    trainloom("prepare", "asr", args.corpus)
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            run, start = (args.keep or Path(scratch)) / f"seed-{seed}", time.perf_counter()
            flags = "--preset", args.preset, "--budget", args.budget, "--seed", seed
            trainloom("train", "asr", args.corpus, "--out", run, *flags)
            print(f"seed {seed}: the train command took {time.perf_counter() - start:.0f} s")
            for name, flags in {
                "greedy": (),
                "language model": ("--decode.lm", args.corpus),
            }.items():
                scores = json.loads(trainloom("eval", run, args.corpus, "--json", *flags))
                low, high = scores["cer_interval"]
                print(
                    f"  {name}: WER {scores['wer']:.2%}, CER {scores['cer']:.2%} "
                    f"({low:.2%} to {high:.2%}) on {scores['count']} clips",
                    flush=True,
                )


if __name__ == "__main__":
    main()
