"""Weights after 20 fp32 SGD steps of `small`, with a resize after 10, against no resize."""

import argparse
import tempfile
from pathlib import Path

from tests.processes import Command
from tests.support import distance

FLAGS = (
    "--steps 20 --optim.name sgd --optim.lr 0.02 --schedule.warmup-steps 0 --model.dropout 0 "
    "--optim.ema-decay none --hardware.precision fp32"
)
RESIZES = ((1, 2, False), (2, 3, False), (3, 1, False), (2, 3, True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).absolute())
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as temporary:
        whole = Path(temporary) / "whole"
        Command("asr", data, "--out", whole, FLAGS).finish()
        for first, second, shard in RESIZES:
            run = Path(temporary) / f"{first}-{second}-{shard}"
            words = ("asr", data, "--out", run, FLAGS, "--processes")
            Command(*words, first, fault="0 step 10 SIGTERM").finish(75)
            Command(*words, second, "--hardware.shard", shard).finish()
            print(
                f"{first} to {second}{' sharded' * shard}: {distance(run, whole):.1e}", flush=True
            )


if __name__ == "__main__":
    main()
