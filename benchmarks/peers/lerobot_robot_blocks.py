"""Run in lerobot's environment: the `blocks` simulator as a LeRobot robot and as its environment.

The robot lists its joints backwards, and appends each action that it gets to a file of JSON lines.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
from lerobot.envs.configs import EnvConfig
from lerobot.robots import Robot, RobotConfig

from trainloom.robot.simulators.blocks import SIZE, Blocks

JOINTS = "x.pos", "y.pos", "grip.pos"


@RobotConfig.register_subclass("blocks")
@dataclass(kw_only=True)
class BlocksRobotConfig(RobotConfig):
    log: Path


class BlocksRobot(Robot):
    config_class, name, is_calibrated, is_connected = BlocksRobotConfig, "blocks", True, False
    action_features = dict.fromkeys(JOINTS[::-1], float)
    observation_features = action_features | {"main": (SIZE, SIZE, 3)}

    def __init__(self, config):
        super().__init__(config)
        self.config, self.simulator, self.cameras = config, Blocks(), {}
        self.simulator.reset(0, np.random.default_rng(0))

    def connect(self, calibrate=True):
        self.is_connected = True

    def disconnect(self):
        self.is_connected = False

    def calibrate(self):
        pass

    configure = calibrate

    def get_observation(self):
        state = dict(zip(JOINTS, self.simulator.state().tolist(), strict=True))
        return state | {"main": self.simulator.image()}

    def send_action(self, action):
        values = [float(action[joint]) for joint in JOINTS]
        with self.config.log.open("a", encoding="utf-8") as file:
            print(json.dumps(values), file=file)
        self.simulator.step(np.array(values))
        return action


@EnvConfig.register_subclass("blocks")
@dataclass
class BlocksEnvConfig(EnvConfig):
    task: str = "Blocks-v0"
    fps: int = Blocks.fps

    @property
    def package_name(self):
        return __name__


class BlocksEnv(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": Blocks.fps}  # noqa: RUF012
    render_mode, action_space = "rgb_array", gym.spaces.Box(-1, 1, (3,))
    observation_space = gym.spaces.Dict(
        pixels=gym.spaces.Dict(main=gym.spaces.Box(0, 255, (SIZE, SIZE, 3), np.uint8)),
        agent_pos=gym.spaces.Box(0, 1, (3,)),
    )

    def __init__(self):
        self.simulator, self.task_description = Blocks(), ""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.task_description = self.simulator.reset(0, self.np_random)
        return self._observation(), {}

    def step(self, action):
        outcome = self.simulator.step(action)
        info = {"is_success": bool(outcome)}
        return self._observation(), float(bool(outcome)), outcome is not None, False, info

    def render(self):
        return self.simulator.image()

    def _observation(self):
        return {"pixels": {"main": self.render()}, "agent_pos": self.simulator.state()}


gym.register(f"{__name__}/Blocks-v0", BlocksEnv, max_episode_steps=Blocks.max_steps)
