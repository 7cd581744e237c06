"""What the benchmarks share."""

import statistics
import subprocess
import sys
import time

import torch


def machine():
    cpu = torch.cpu.get_capabilities().get("cpu_name")
    isa, threads = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    return f"{cpu} ({isa}), {threads} threads, PyTorch {torch.__version__}"


def race(runners, rounds, warm_up=2):
    """Seconds for each call of each runner. They take turns, so noise reaches them alike."""
    times = {name: [] for name in runners}
    for turn in range(-warm_up, rounds):
        for name in list(runners)[:: 1 if turn % 2 else -1]:
            start = time.perf_counter()
            runners[name]()
            if turn >= 0:
                times[name].append(time.perf_counter() - start)
    return times


def ratio(slow, fast):
    """The median of paired ratios, with their quartiles."""
    return statistics.quantiles([a / b for a, b in zip(slow, fast, strict=True)], n=4)


def trainloom(*words):
    """Run a command as a user would, and return its stdout."""
    command = [sys.executable, "-m", "trainloom", *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout
