"""Time to the first batch, and peak memory, with an index of 10 million synthetic examples.

The clock covers everything that the engine does between a recipe's index and the first collated
batch: the held-out split, recording or checking the data, the plan, the model and the checkpoint.
"""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import machine
from benchmarks.training_setup import job_of
from tests import toy
from trainloom.engine.data.examples import Examples
from trainloom.engine.runs.run import Run
from trainloom.engine.runs.writer import CheckpointWriter

EXAMPLES, LATE_STEP = 10_000_000, 1_000_000
BATCHES = {
    "256 examples": {"batch__size": 256},
    "600 seconds": {"batch__length": 600},
    "600 seconds, bucketed": {"batch__length": 600, "batch__bucket": True},
}


class Index(Examples):
    def __init__(self):
        rng = np.random.default_rng(0)
        self.lengths = 1 + 19 * rng.random(EXAMPLES, np.float32)
        self.digests = rng.integers(0, 2**64, EXAMPLES, np.uint64)
        self.groups = rng.integers(0, 2**64, EXAMPLES, np.uint64)

    def __getitem__(self, index):
        return index / EXAMPLES, int(self.lengths[index])

    def name(self, index):
        return str(index)


def measure(folder, name, step):
    index = Index()
    toy.Toy.read = classmethod(lambda *_: index)
    run = Run(folder)
    config = toy.configure(folder.parent, folder, steps=2 * LATE_STEP, **BATCHES[name])
    start = time.perf_counter()
    job = job_of(toy.Toy, config, run)
    assert job.state.get("step", 0) == step
    job.loader[step]
    seconds = time.perf_counter() - start
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{name}, step {step:,}: {seconds:.1f} s, process peak {megabytes:.0f} MB", flush=True)

    run.metrics.touch()
    writer = CheckpointWriter(run, job.learner)
    writer.save({"step": LATE_STEP + step, "best": {}, "tally": {}, "machine": ""})
    writer.wait()


def main():
    print(machine())
    for name in BATCHES:
        with tempfile.TemporaryDirectory() as temporary:
            for step in (0, LATE_STEP):
                args = (Path(temporary) / "run", name, step)
                process = multiprocessing.get_context("spawn").Process(target=measure, args=args)
                process.start()
                process.join()
                assert process.exitcode == 0


if __name__ == "__main__":
    main()
