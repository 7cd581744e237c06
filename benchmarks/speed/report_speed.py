"""The report of a run of a million steps, and `--help`.

The run's metrics are a real run's lines over and over, one for every step.
"""

import argparse
import itertools
import json
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.common import machine, measured, race, trainloom
from trainloom.engine.report.history import History
from trainloom.engine.report.page import RunReport, write_page
from trainloom.engine.runs.run import Run

STEPS = 1_000_000


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    args = parser.parse_args()
    print(machine())
    times = race({"help": lambda: trainloom("--help")}, 15)["help"]
    print(f"--help: {statistics.median(times):.2f} s")
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(shutil.copytree(args.run, Path(scratch, "run")))
        lines = list(map(json.loads, run.metrics.read_bytes().splitlines()))
        plain = itertools.cycle(line for line in lines if "valid/samples" not in line)
        with run.metrics.open("w", encoding="utf-8") as file:
            for step in range(1, STEPS + 1):
                line = next(plain) if step % 1000 else lines[-1]
                print(json.dumps(line | {"step": step}), file=file)
        _, seconds, peak = measured("report", run.folder)
        size = run.report.stat().st_size / 1e6
        print(f"trainloom report: {seconds:.1f} s, {peak:.0f} MB, a page of {size:.2f} MB")
        write_page([RunReport(run, history := History(run.metrics))], run.report)
        start = time.perf_counter()
        write_page([RunReport(run, history)], run.report)
        print(f"a refresh while training: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
