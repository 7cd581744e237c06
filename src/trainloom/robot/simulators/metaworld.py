"""Meta-World's Sawyer arm, seen by one camera. Episodes cycle through the tasks."""

import atexit
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from trainloom.errors import TrainloomError, import_optional, suggest
from trainloom.robot.simulators.base import Simulator

TASKS = ("reach", "drawer-open", "button-press")
SIZE = 64
VIEW = {"lookat": (0, 0.75, 0.12), "distance": 0.75, "azimuth": -90, "elevation": -25}
ACTION_REPEAT = 4  # simulator steps (80 a second) per action


class MetaWorld(Simulator):
    robot = "metaworld"
    fps = 80 // ACTION_REPEAT
    max_steps = 500 // ACTION_REPEAT
    state_names = "x", "y", "z", "opening"
    action_names = "speed_x", "speed_y", "speed_z", "grip"
    action_noise = 0.3, 0.3, 0.3, 0.0

    def __init__(self, tasks: Sequence[str]) -> None:
        if sys.platform == "linux" and not os.environ.get("DISPLAY"):
            os.environ.setdefault("MUJOCO_GL", "osmesa")
        try:
            self._env_classes = import_optional(
                "metaworld", "Meta-World"
            ).ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE
        except (AttributeError, RuntimeError) as error:  # PyOpenGL's errors for a missing library
            raise TrainloomError(
                f"MuJoCo cannot render ({error}). Install libosmesa6, or set MUJOCO_GL=egl."
            ) from None
        self._mujoco = import_optional("mujoco", "Meta-World")
        self._experts = import_optional("metaworld.policies", "Meta-World").ENV_POLICY_MAP
        known = [name.removesuffix("-v3") for name in self._experts]
        self.tasks = [task.removesuffix("-v3") for task in tasks]
        for task in self.tasks:
            if task not in known:
                raise TrainloomError(f"Meta-World has no task {task}. {suggest(task, known)}")
        self._envs: dict[str, tuple[Any, Any]] = {}
        self._camera = self._mujoco.MjvCamera()
        for name, value in VIEW.items():
            setattr(self._camera, name, value)

    def _build(self, task: str) -> tuple[Any, Any]:
        env, mujoco = self._env_classes[f"{task}-v3-goal-observable"](seed=0), self._mujoco
        env._freeze_rand_vec, env.seeded_rand_vec = False, True  # a new scene at every reset
        env.model.vis.quality.shadowsize = 0  # without a GPU, these take most of the time
        renderer = mujoco.Renderer(env.model, SIZE, SIZE)
        for effect in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            renderer.scene.flags[effect] = False
        atexit.register(renderer.close)  # must run before OpenGL is torn down
        return env, renderer

    def reset(self, episode: int, rng: np.random.Generator) -> str:
        task = self.tasks[episode % len(self.tasks)]
        with warnings.catch_warnings(action="ignore"):
            self._envs[task] = self._envs.get(task) or self._build(task)
        self._env, self._renderer = self._envs[task]
        self._env.seed(int(rng.integers(2**31)))
        self._observation = self._env.reset()[0]
        self._expert = self._experts[f"{task}-v3"]()
        return task.replace("-", " ")

    def image(self) -> np.ndarray:
        self._renderer.update_scene(self._env.data, self._camera)
        return np.array(self._renderer.render())

    def state(self) -> np.ndarray:
        return np.array(self._observation[:4], np.float32)

    def expert(self) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):  # that the action will be clipped
            return np.array(self._expert.get_action(self._observation.copy()), np.float32).clip(
                -1, 1
            )

    def step(self, action: np.ndarray) -> bool | None:
        for _ in range(ACTION_REPEAT):
            self._observation, *_, info = self._env.step(action.clip(-1, 1))
            if info["success"]:
                return True
        return None
