"""Record a simulator, train for a time budget, and roll out on unseen scenes."""

import argparse
import json
import tempfile
import time
from pathlib import Path

from benchmarks.common import machine, trainloom

RECORDING = {"blocks": ["--episodes=5000"], "metaworld": ["--episodes=150", "--human"]}
PRESET = {"blocks": "small", "metaworld": "few-episodes"}
ROLLOUTS = {"blocks": [[], ["--shuffle"]], "metaworld": [[], ["--delay=2"]]}
ROLLOUT_EPISODES = {"blocks": 100, "metaworld": 150}


def recorded(env, folder):
    if not (data := folder / "episodes").exists():
        trainloom("record", env, "--out", data, *RECORDING[env])
    return data


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", choices=RECORDING)
    parser.add_argument("--budget", default="20m")
    parser.add_argument("--keep", type=Path, help="a folder for the episodes and the run")
    args = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        data, run, start = recorded(args.env, folder), folder / "run", time.perf_counter()
        flags = "--budget", args.budget, "--preset", PRESET[args.env]
        trainloom("train", "pi0", data, "--out", run, *flags)
        print(f"the train command took {time.perf_counter() - start:.0f} s")
        for flags in ROLLOUTS[args.env]:
            arguments = "rollout", run, "--episodes", ROLLOUT_EPISODES[args.env], "--json", *flags
            print(*flags, json.loads(trainloom(*arguments)), flush=True)


if __name__ == "__main__":
    main()
