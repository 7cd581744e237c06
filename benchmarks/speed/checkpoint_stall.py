"""How long training stalls for a 1 GB checkpoint, against `torch.save` with fsync."""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.common import machine, ratio
from benchmarks.training_setup import job_of
from tests import toy
from trainloom.engine.runs import state
from trainloom.engine.runs.run import Run
from trainloom.engine.runs.writer import CheckpointWriter


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default=".", help="a folder on the disk to measure")
    with tempfile.TemporaryDirectory(dir=parser.parse_args().folder) as temporary:
        folder = Path(temporary)
        config = toy.configure(
            toy.numbers(folder / "n.txt"), model__width=3240, hardware__device="auto"
        )
        run = Run(folder / "run")
        job = job_of(toy.Toy, config, run)
        run.metrics.touch()
        writer = CheckpointWriter(run, job.learner)
        stalls, save_times = [], []
        for step in range(10):
            job.learner.update(job.loader[step], 1e-3)
        for step in range(7):
            job.learner.update(job.loader[step], 1e-3)
            job.learner.hardware.wait()
            start = time.perf_counter()
            writer.save({"step": step, "best": {}})
            stalls.append(time.perf_counter() - start)
            writer.wait()

            tensors = {name: entry.local for name, entry in state.entries(job.learner).items()}
            start = time.perf_counter()
            with (folder / f"{step}.pt").open("wb") as file:
                torch.save(tensors, file)
                file.flush()
                os.fsync(file.fileno())
            save_times.append(time.perf_counter() - start)
            (folder / f"{step}.pt").unlink()
    print(f"{machine()}; {sum(t.nbytes for t in tensors.values()) / 1e9:.2f} GB")
    print(f"torch.save {statistics.median(save_times):.2f} s")
    print(f"stall {statistics.median(stalls[1:]):.3f} s")
    low, median, high = ratio(stalls[1:], save_times[1:])
    print(f"ratio {median:.3f} (quartiles {low:.3f} to {high:.3f})")
    print(f"the first checkpoint, after 11 steps: {stalls[0] / save_times[0]:.3f}")


if __name__ == "__main__":
    main()
