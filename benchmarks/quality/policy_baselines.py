"""Train LeRobot's ACT on the Meta-World episodes of `policy_success`, and test it on its scenes."""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.common import PEER_SCRIPTS, lerobot_python, machine
from benchmarks.quality.policy_success import ROLLOUT_EPISODES, recorded
from trainloom.engine.config.schema import parse_seconds
from trainloom.engine.reporter import Reporter
from trainloom.recipes.pi0.config import PRESETS
from trainloom.robot.lerobot import STATE
from trainloom.robot.simulators import open_simulator
from trainloom.robot.simulators.base import CAMERA
from trainloom.tasks.rollout import rollout

ENV = "metaworld"  # ACT reads no instruction, which `blocks` needs
RESNET = "timm/resnet18.a1_in1k"  # trained on ImageNet, with the names of torchvision's
PEER_SETTINGS = {
    "HF_HUB_OFFLINE": "1",
    # glibc keeps freed memory, so that the budget pays for fewer page faults.
    **dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(10**9)),
}


class RemotePolicy:
    """Gets each action chunk from the process of `peers/lerobot_act.py`."""

    def __init__(self, process):
        self.process = process

    def act(self, observation, rng):
        request = [observation[CAMERA].tolist(), observation[STATE].tolist()]
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return np.array(json.loads(self.process.stdout.readline()), np.float32)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=parse_seconds, default="20m", help="of CPU time")
    parser.add_argument("--keep", type=Path, help="a folder for the episodes")
    args = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        data = recorded(ENV, args.keep or Path(scratch))
        weights = hf_hub_download(RESNET, "model.safetensors")
        arguments = data, str(args.budget), str(PRESETS["few-episodes"].model.horizon), weights
        command = [lerobot_python(), PEER_SCRIPTS / "lerobot_act.py", *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        with subprocess.Popen(command, env=os.environ | PEER_SETTINGS, **pipes) as peer:
            simulator = open_simulator(ENV)
            findings = rollout(RemotePolicy(peer), simulator, ROLLOUT_EPISODES[ENV], Reporter())
    print(findings.record)


if __name__ == "__main__":
    main()
