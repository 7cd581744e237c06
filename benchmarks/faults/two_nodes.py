"""Two network namespaces as two machines under torchrun, one killed midway.

Both run examples/torchrun.sh. The weights must equal those of two local processes, bit for bit.
Needs root and iproute2.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.common import trainloom
from tests.processes import ROOT
from tests.support import checkpoints, make_corpus, run_fingerprint

FLAGS = ["--preset=tiny", "--steps=400", "--model.dropout=0.1", "--checkpoint.every-steps=20"]
NAMESPACES = [f"trainloom{os.getpid()}-{node}" for node in (0, 1)]


def ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


def connect():
    ip(f"link add wire netns {NAMESPACES[0]} type veth peer name wire netns {NAMESPACES[1]}")
    for node, name in enumerate(NAMESPACES):
        ip(f"-n {name} address add 10.99.0.{node + 1}/24 dev wire")
        for link in ("wire", "lo"):
            ip(f"-n {name} link set {link} up")


def start(node, arguments):
    head = "10.99.0.1" if node else "127.0.1.1"  # as Debian resolves a machine's own name
    cluster = {"HEAD": head, "NODES": "2", "NODE": str(node), "GPUS": "1"}
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = {**os.environ, **cluster, "PATH": path}
    script = ROOT / "examples" / "torchrun.sh"
    return psutil.Popen(["ip", "netns", "exec", NAMESPACES[node], script, *arguments], env=env)


def kill(node):
    if node.poll() is None:
        for process in [node, *node.children(recursive=True)]:
            process.kill()
        node.wait()


def main():
    os.environ["OMP_NUM_THREADS"] = "1"
    nodes = []
    try:
        for name in NAMESPACES:
            ip(f"netns add {name}")
        connect()
        with tempfile.TemporaryDirectory() as temporary:
            corpus = make_corpus(Path(temporary) / "corpus", 40)
            local, run = Path(temporary) / "local", Path(temporary) / "run"
            trainloom("train", "asr", corpus, "--out", local, *FLAGS, "--processes", 2)
            arguments = ["asr", corpus, "--out", run, *FLAGS]
            nodes += [start(node, arguments) for node in (0, 1)]
            while max([0, *checkpoints(run)]) < 200:
                assert all(node.poll() is None for node in nodes)
                time.sleep(0.01)
            kill(nodes[1])
            killed_at = checkpoints(run)[-1]
            nodes[1] = start(1, arguments)
            assert [node.wait(300) for node in nodes] == [0, 0]
            assert run_fingerprint(run) == run_fingerprint(local), "the weights differ"
            print(f"node 1 killed after step {killed_at}; weights and losses identical")
    finally:
        for node in nodes:
            kill(node)
        for name in NAMESPACES:
            ip(f"netns delete {name}")


if __name__ == "__main__":
    main()
