"""A small policy in LeRobot's own commands, through the plugin."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import trainloom
from benchmarks.common import PEER_SCRIPTS, peer_python
from tests.support import make, train
from trainloom.robot.simulators.blocks import Blocks

pytestmark = pytest.mark.full
ROOT = Path(__file__).parents[3]
TASK = "bring the red block to the top left tray"


@pytest.fixture(scope="module")
def exported(episodes, tmp_path_factory):
    """Of a robot whose joints are named as LeRobot's are."""
    folder = tmp_path_factory.mktemp("plugin")
    path = shutil.copytree(episodes, folder / "data") / "meta" / "info.json"
    info = json.loads(path.read_bytes())
    for key in ("action", "observation.state"):
        info["features"][key]["names"] = ["x.pos", "y.pos", "grip.pos"]
    path.write_text(json.dumps(info), encoding="utf-8")
    run = train("pi0", folder / "data", folder / "run", 10)
    return trainloom.export(run, "lerobot-plugin", folder / "policy")


@pytest.fixture
def lerobot(exported, tmp_path):
    packages = "lerobot[dataset]==0.7.1", "torch==2.13.0"
    packages += f"-e{ROOT}", f"-e{ROOT / 'plugins' / 'lerobot_policy_trainloom'}"
    python = peer_python(*packages, min_python=(3, 12), name="lerobot_plugin")
    name = "lerobot_robot_blocks"
    make(tmp_path, {f"{name}-1.dist-info/METADATA": f"Name: {name}\nVersion: 1\n"})
    shutil.copy(PEER_SCRIPTS / f"{name}.py", tmp_path)
    env = os.environ | {
        "PYTHONPATH": str(tmp_path),
        "HF_HOME": str(tmp_path),
        "HF_HUB_OFFLINE": "1",
    }

    def run(command, *flags):
        words = [python.with_name(command), f"--policy.path={exported}", *flags]
        subprocess.run(words, check=True, env=env, cwd=tmp_path, timeout=300)

    return run


@pytest.mark.parametrize("inference", ["sync", "rtc"])
def test_lerobot_rollout_drives_a_robot(inference, lerobot, exported, tmp_path):
    flags = ["--strategy.type=base", "--robot.type=blocks", f"--robot.log={tmp_path / 'log'}"]
    flags += [f"--task={TASK}", "--duration=4", "--fps=10", f"--inference.type={inference}"]
    if inference == "rtc":
        flags += ["--inference.rtc.execution_horizon=2", "--inference.queue_threshold=2"]
    lerobot("lerobot-rollout", *flags, "--device=cpu", "--play_sounds=false")
    played = list(map(json.loads, (tmp_path / "log").read_bytes().splitlines()))
    (simulator := Blocks()).reset(0, np.random.default_rng(0))
    observation = {"main": simulator.image(), "state": simulator.state(), "prompt": TASK}
    expected = trainloom.load(exported / "trainloom").act(observation)
    assert len(played) > 10
    np.testing.assert_allclose(played[:2], expected[:2], atol=1e-4)


def test_lerobot_eval_scores_it(lerobot, tmp_path):
    flags = "--env.type=blocks", "--eval.n_episodes=2", "--eval.batch_size=2"
    lerobot("lerobot-eval", *flags, "--policy.device=cpu", f"--output_dir={tmp_path / 'out'}")
    assert (
        json.loads((tmp_path / "out" / "eval_info.json").read_bytes())["overall"]["n_episodes"] == 2
    )
