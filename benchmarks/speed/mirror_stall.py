"""How long training stalls for `--checkpoint.mirror`, against the same run without one.

One real run saves a checkpoint at the start of each turn, and mirrors it in one turn of each pair.
If the upload outlasts its turn, the rest counts as a stall too. The S3 server is a process on this
machine that takes CPU time from training, so the figure is an upper bound.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from benchmarks.common import machine
from tests import s3, toy
from trainloom import Stopped
from trainloom.engine import loop
from trainloom.engine.config.schema import CheckpointConfig
from trainloom.engine.distributed.stop import Stop
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs.mirror import Mirror
from trainloom.engine.runs.run import Run

SERVER = """
import sys
from tests import s3
with s3.serving() as (proxy, client):
    print(s3.Bucket(proxy, client).url, "http://%s:%d" % proxy.upstream, flush=True)
    sys.stdin.read()
"""


@contextlib.contextmanager
def local_bucket():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([sys.executable, "-c", SERVER], **pipes) as server:
        url, endpoint = server.stdout.readline().split()
        own = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "FSSPEC_"))}
        with mock.patch.dict(os.environ, own | s3.environment(endpoint), clear=True):
            yield url


class TurnTaker(Reporter):
    """Times the turns, which are mirrored in the order no, yes, yes, no."""

    def __init__(self, steps_per_turn, seconds):
        self.steps_per_turn, self.deadline = steps_per_turn, time.perf_counter() + seconds
        self.times, self.uploads = {True: [], False: []}, 0
        self.mirroring, self.turn_start, self.mirror, self.stop = False, None, None, Stop()

    def make_mirror(self, *arguments):
        self.mirror = Mirror(*arguments)
        offer = self.mirror.offer

        def offer_in_turn():
            if self.mirroring:
                self.uploads += 1
                offer()

        self.mirror.offer = offer_in_turn
        return self.mirror

    def advance(self, done, detail):
        turn, steps_into_turn = divmod(done, self.steps_per_turn)
        if steps_into_turn:
            return
        self.mirror.finish(600)
        if self.turn_start:
            self.times[self.mirroring].append(time.perf_counter() - self.turn_start)
            if self.uploads != len(self.times[True]):
                sys.exit("A checkpoint took longer than its turn. Give more --steps-per-turn.")
        self.turn_start, self.mirroring = time.perf_counter(), turn % 4 in (2, 3)
        if self.turn_start > self.deadline and turn % 2 and turn > 6:
            self.mirroring = False
            self.stop.request()

    def task(self, label, total, done=0):
        is_training = label == "Training"
        return contextlib.nullcontext(self.advance) if is_training else super().task(label, total)

    def warn(self, text):
        print(f"warning: {text}", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mirror", help="an empty URL or folder, in place of the local server")
    parser.add_argument("--width", type=int, default=1000, help="1000 gives 96 MB a checkpoint")
    parser.add_argument("--steps-per-turn", type=int, default=80)
    parser.add_argument("--seconds", type=float, default=140, help="how long to train")
    args = parser.parse_args()
    store = contextlib.nullcontext(args.mirror) if args.mirror else local_bucket()
    with tempfile.TemporaryDirectory() as folder, store as url:
        config = toy.configure(
            toy.numbers(Path(folder, "n.txt")),
            steps=10**9,
            model__width=args.width,
            optim__lr=1e-5,
            validation__share=0,
            checkpoint__every_steps=args.steps_per_turn,
            checkpoint__mirror=url,
        )
        run, turns = Run(Path(folder, "run")), TurnTaker(args.steps_per_turn, args.seconds)
        with mock.patch.object(loop, "Mirror", turns.make_mirror), contextlib.suppress(Stopped):
            loop.train(toy.Toy, config, run, turns, turns.stop)
        size = max(path.stat().st_size for path in run.checkpoints.rglob("*.safetensors"))
    mirrored, plain = turns.times[True][1:], turns.times[False][1:]  # without the first pair
    stalls = [a - b for a, b in zip(mirrored, plain, strict=True)]
    low, median, high = statistics.quantiles(stalls, n=4)
    turn_seconds, interval = statistics.median(plain), 60 * CheckpointConfig().every_minutes
    print(f"{machine()}; {size / 1e6:.0f} MB a checkpoint, {len(stalls)} pairs")
    print(f"stall {median:.3f} s a checkpoint (quartiles {low:.3f} to {high:.3f})")
    print(f"{median / turn_seconds:.2%} with a checkpoint every {turn_seconds:.1f} s, as here")
    print(f"{median / interval:.2%} with one every {interval:g} s, the default (at most 1% is OK)")


if __name__ == "__main__":
    main()
