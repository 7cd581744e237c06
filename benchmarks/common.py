"""Timing, command-line and peer-environment helpers that the benchmarks share."""

import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch

from trainloom import Stopped
from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus import Corpus
from trainloom.engine.reporter import Reporter

PEERS = Path(__file__).parent.parent / ".peers"
PEER_SCRIPTS = Path(__file__).with_name("peers")
# With these, PyTorch, its libraries and our kernels treat the CPU as lacking AVX-512.
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    **dict.fromkeys(("ONEDNN_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS"), "AVX2"),
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
}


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
    """The lower quartile, median and upper quartile of the paired ratios."""
    return statistics.quantiles([a / b for a, b in zip(slow, fast, strict=True)], n=4)


def trainloom(*arguments):
    """Run a command as a user would, and return its stdout."""
    command = [sys.executable, "-m", "trainloom", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def measured(*arguments):
    """A command's stdout, its seconds, and its peak resident megabytes."""
    # A child inherits its parent's peak, so a small process stands between.
    meter = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", meter, sys.executable, "-m", "trainloom", *map(str, arguments)]
    start = time.perf_counter()
    out = subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout
    text, _, kilobytes = out.strip().rpartition("\n")
    return text, time.perf_counter() - start, int(kilobytes) / 1000


@contextlib.contextmanager
def serving(*arguments, key=""):
    """The process of `trainloom serve` on a free port of loopback, with its `address`."""
    command = [sys.executable, "-m", "trainloom", "serve", *arguments, "--port", "0", "--json"]
    env = os.environ | {"TRAINLOOM_API_KEY": key}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as server:
        try:
            printed = json.loads(server.stdout.readline())
            server.address, server.wyoming = printed["address"], printed.get("wyoming")
            yield server
        finally:
            server.terminate()
            assert server.wait(30) == Stopped.status


def lerobot(*arguments):
    """Run a job of `peers/lerobot_jobs.py`, and return the JSON that it ends with."""
    command = [lerobot_python(), PEER_SCRIPTS / "lerobot_jobs.py", *map(str, arguments)]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    return json.loads(subprocess.check_output(command, env=offline).splitlines()[-1])


def clips_of(corpus, split):
    return list(Corpus(corpus, CorpusConfig(), Reporter()).part_for(split).clips)


def write_manifest(path, rows):
    """Write (audio path, text) rows as JSON lines."""
    lines = [json.dumps({"path": os.path.abspath(audio), "text": text}) for audio, text in rows]
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def lerobot_python():
    return peer_python("lerobot[pi,dataset]==0.7.1", "torch==2.13.0", min_python=(3, 12))


def nemo_python():
    return peer_python("nemo-toolkit[asr]==3.0.0", "torch==2.13.0")


def matcha_python():
    """Matcha-TTS pins old tools for its demo and phonemes, which its model does not import."""
    needs = "lightning diffusers conformer einops hydra-core rich matplotlib gdown wget scipy"
    return peer_python("matcha-tts==0.0.7.2", "torch==2.13.0", "numpy<2", *needs.split(), bare=True)


def peer_python(*requirements, min_python=(3, 11), bare=False, name=None):
    """The Python of an environment that has a peer from PyPI, made on first use.

    If `bare`, the first requirement is installed without its dependencies.
    """
    folder = PEERS / (name or re.split(r"[^\w-]", requirements[0])[0])
    python, marker = folder / "bin" / "python", folder / "requirements.txt"
    if not marker.exists() or marker.read_text(encoding="utf-8").split() != list(requirements):
        version = ".".join(map(str, min_python))
        base = sys.executable if sys.version_info >= min_python else f"python{version}"
        env = os.environ | {"PYENV_VERSION": version}
        subprocess.run([base, "-m", "venv", folder], check=True, env=env)
        installs = [requirements[1:], ("--no-deps", requirements[0])] if bare else [requirements]
        for arguments in installs:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments], check=True)
        marker.write_text("\n".join(requirements), encoding="utf-8")
    return python
