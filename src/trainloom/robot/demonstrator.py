"""Who drives a simulator while it is recorded: its scripted expert, or an imitation of a person."""

import numpy as np

from trainloom.robot.simulators.base import Simulator

IDLE_SECONDS = 0.3, 1.5
SPEEDS = 0.4, 1.0  # factors on the expert's
SPEED_DRIFT, TREMOR = 0.2, 0.25  # standard deviations, of the log of that factor and of each speed
MEMORY_SECONDS = 0.3  # of both


class Script:
    """The expert's action is recorded, and executed with noise. So it shows how to recover."""

    def __init__(self, simulator: Simulator, rng: np.random.Generator) -> None:
        self.simulator, self.rng = simulator, rng

    def actions(self) -> tuple[np.ndarray, np.ndarray]:
        """The one to record, and the one to execute."""
        action = self.simulator.expert()
        return action, self.rng.normal(action, self.simulator.action_noise)


class Person(Script):
    """Waits before starting, moves at an uneven speed, and wavers. All of that is recorded."""

    def __init__(self, simulator: Simulator, rng: np.random.Generator) -> None:
        super().__init__(simulator, rng)
        self.idle_steps = round(rng.uniform(*IDLE_SECONDS) * simulator.fps)
        self.speed = rng.uniform(*SPEEDS)
        self.is_speed = np.array([name.startswith("speed") for name in simulator.action_names])
        self.wander = rng.standard_normal(1 + len(self.is_speed))

    def actions(self) -> tuple[np.ndarray, np.ndarray]:
        kept = np.exp(-1 / (MEMORY_SECONDS * self.simulator.fps))
        fresh = self.rng.standard_normal(len(self.wander))
        self.wander = kept * self.wander + np.sqrt(1 - kept**2) * fresh
        self.idle_steps -= 1
        expert = self.simulator.expert()
        speed = self.speed * np.exp(SPEED_DRIFT * self.wander[0]) * (self.idle_steps < 0)
        motion = (speed * (expert + TREMOR * self.wander[1:])).clip(-1, 1)
        action = np.where(self.is_speed, motion, expert).astype(np.float32)
        return action, action
