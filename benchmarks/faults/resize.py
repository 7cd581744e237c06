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
        reference = Path(temporary) / "whole"
        Command("asr", data, "--out", reference, FLAGS).finish()
        for first, second, shard in RESIZES:
            run = Path(temporary) / f"{first}-{second}-{shard}"
            arguments = ("asr", data, "--out", run, FLAGS, "--processes")
            Command(*arguments, first, fault="0 step 10 SIGTERM").finish(75)
            Command(*arguments, second, "--hardware.shard", shard).finish()
            suffix = " sharded" if shard else ""
            print(f"{first} to {second}{suffix}: {distance(run, reference):.1e}", flush=True)


if __name__ == "__main__":
    main()
