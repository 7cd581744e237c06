"""An update of each default preset on synthetic data. On a CPU, also without our kernels."""

import argparse
import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import AVX2, machine, race, ratio
from benchmarks.speed.default_run import flops_per_step, matmul_peak
from benchmarks.synthetic_data import data_sets, without_download
from benchmarks.training_setup import learner_of, plain_pytorch, steps_of


def make_update(loader, context):
    learner, batches = learner_of(loader.recipe), itertools.cycle([loader[0], loader[1]])

    def update():
        with context():
            learner.update(next(batches), 0.01)
        learner.hardware.wait()

    return update, learner.hardware


def report(name, data, flags):
    loader, _ = steps_of(name, data, flags)
    runners = {}
    runners["trainloom"], hardware = make_update(loader, contextlib.nullcontext)
    if hardware.device.type == "cpu":
        runners["plain"], _ = make_update(loader, plain_pytorch)
    times = race(runners, rounds=14, warm_up=4)
    seconds = statistics.median(times["trainloom"])
    share = flops_per_step(loader, [0, 1]) / seconds / matmul_peak(hardware)
    line = f"{name} on {hardware}: {1000 * seconds:.1f} ms, {share:.1%} of the matmul peak"
    if "plain" in times:
        line += ", {1:.2f}x ({0:.2f} to {2:.2f})".format(*ratio(times["plain"], times["trainloom"]))
    print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--avx2", action="store_true", help="as on a CPU without AVX-512 or bf16")
    if parser.parse_args().avx2:
        sys.exit(subprocess.call([sys.executable, "-m", __spec__.name], env=os.environ | AVX2))
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        for name, data in data_sets(Path(scratch)).items():
            report(name, data, without_download(name, {}, Path(scratch)))


if __name__ == "__main__":
    main()
