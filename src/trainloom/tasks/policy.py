"""What a robot policy does: map an observation to a chunk of actions."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch

from trainloom.errors import TrainloomError, suggest
from trainloom.tasks.base import M, R, Task


class Policy(Task[R, M], ABC):
    """Implement `predict_actions`."""

    robots: Sequence[str] = ()  # the robot types that the model has learnt
    robot: str | None = None  # the one that it drives
    instructions: Sequence[str] = ()  # some that this robot was trained on
    _warned_of: frozenset[str] = frozenset()

    @abstractmethod
    def predict_actions(
        self, observation: Mapping[str, Any], rng: np.random.Generator
    ) -> np.ndarray:
        """(steps, action values) in the robot's units, from its images, state and prompt."""

    def warnings(self, observation: Mapping[str, Any]) -> dict[str, str]:
        """What is odd about an observation, by its subject. The user is told once of each."""
        return {}

    def describe(self) -> dict[str, Any]:
        """The metadata that a websocket client gets on connecting."""
        return {"robot": self.robot}

    def for_robot(self, name: str | None) -> Self:
        """This policy for one of `robots`. The name may be left out if there is only one."""
        policy = copy.copy(self)
        policy.robot = choose_robot(self.robots, name)
        return policy

    @torch.inference_mode()
    def act(self, observation: Mapping[str, Any], rng: np.random.Generator) -> np.ndarray:
        actions = np.asarray(self.predict_actions(observation, rng), np.float32)
        if actions.ndim != 2:
            raise TrainloomError(
                f"{type(self).__name__}.predict_actions must return (steps, action values)."
            )
        for subject, warning in self.warnings(observation).items():
            if subject not in self._warned_of:
                self._warned_of |= {subject}
                self.reporter.warn(warning)
        return actions


def choose_robot(robots: Sequence[str], name: str | None) -> str | None:
    if name is None and len(robots) > 1:
        raise TrainloomError(f"Choose one of {', '.join(robots)} with --robot.")
    if name is not None and robots and name not in robots:
        raise TrainloomError(f"The model has not learnt {name}. {suggest(name, robots)}")
    return name or next(iter(robots), None)
