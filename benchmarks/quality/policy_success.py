"""Record a simulator's expert, train `small` for a time budget, and roll out on unseen scenes."""

import argparse
import json
import tempfile
import time
from pathlib import Path

from benchmarks.common import machine, trainloom

TRAIN_EPISODES = {"blocks": 5000, "metaworld": 600}
ROLLOUT_EPISODES = {"blocks": 100, "metaworld": 150}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", choices=TRAIN_EPISODES)
    parser.add_argument("--budget", default="20m")
    parser.add_argument("--keep", type=Path, help="a folder for the episodes and the run")
    args = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        data, run = ((args.keep or Path(scratch)) / name for name in ("episodes", "run"))
        if not data.exists():
            trainloom("record", args.env, "--out", data, "--episodes", TRAIN_EPISODES[args.env])
        start = time.perf_counter()
        trainloom("train", "pi0", data, "--out", run, "--budget", args.budget)
        print(f"the train command took {time.perf_counter() - start:.0f} s")
        for flags in ([], ["--shuffle"]) if args.env == "blocks" else ([],):
            arguments = "rollout", run, "--episodes", ROLLOUT_EPISODES[args.env], "--json", *flags
            print(*flags, json.loads(trainloom(*arguments)), flush=True)


if __name__ == "__main__":
    main()
