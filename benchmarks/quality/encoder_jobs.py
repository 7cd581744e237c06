"""Train `classify`, `tag` or `embed` for a time budget, and score it beside its baselines."""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.common import machine, trainloom


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", choices=["classify", "tag", "embed"])
    parser.add_argument("data", type=Path, help="a folder with a train and a test file")
    parser.add_argument("--keep", type=Path, help="a folder for the run")
    args, settings = parser.parse_known_args()  # the rest go to `train`
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        run, start = args.keep or Path(scratch), time.perf_counter()
        trainloom("train", args.recipe, args.data, "--out", run, *settings)
        print(f"the train command took {time.perf_counter() - start:.0f} s", flush=True)
        print(trainloom("eval", run, args.data).partition("\n\n")[0])


if __name__ == "__main__":
    main()
