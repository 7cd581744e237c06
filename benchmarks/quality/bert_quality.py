"""Train the `small` encoder for a time budget, score its masks, and fine-tune it on topics."""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import transformers

from benchmarks.common import machine, trainloom
from examples.classify import fine_tune, read

SEEDS = 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with train/ and test/")
    parser.add_argument("topics", type=Path, help="a folder with train.tsv and test.tsv")
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--keep", type=Path, help="a folder for the run and its export")
    args = parser.parse_args()
    print(machine())
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as scratch:
        run, export = ((args.keep or Path(scratch)) / name for name in ("run", "export"))
        start = time.perf_counter()
        trainloom("train", "bert", args.corpus / "train", "--out", run, "--budget", args.budget)
        print(f"the train command took {time.perf_counter() - start:.0f} s")
        metrics = json.loads(trainloom("eval", run, args.corpus / "test", "--json"))
        print({key: round(x, 4) for key, x in metrics.items() if isinstance(x, float)}, flush=True)
        if not export.exists():
            trainloom("export", run, "--format", "transformers", "--out", export)
        rows = [read(args.topics / f"{split}.tsv") for split in ("train", "test")]
        for name in ("pretrained", "untrained"):
            scores = [
                fine_tune(export, *rows, s, pretrained=name == "pretrained") for s in range(SEEDS)
            ]
            mean, std = statistics.mean(scores), statistics.stdev(scores)
            print(f"topics, {name}: {mean:.1%}, standard deviation {std:.1%}", flush=True)


if __name__ == "__main__":
    main()
