"""The simulator interface."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

CAMERA = "observation.images.main"
RECORDING, EVALUATION = 0, 1  # separate seed streams, so evaluation never uses a recorded scene


class Simulator(ABC):
    robot: ClassVar[str]
    fps: ClassVar[int]
    max_steps: ClassVar[int]  # per episode
    state_names: ClassVar[tuple[str, ...]]
    action_names: ClassVar[tuple[str, ...]]
    # Standard deviation of the noise on executed expert actions, so that recordings show recovery.
    action_noise: ClassVar[tuple[float, ...]]

    @abstractmethod
    def reset(self, episode: int, rng: np.random.Generator) -> str:
        """Set up an episode's scene, and return its instruction."""

    @abstractmethod
    def image(self) -> np.ndarray: ...

    @abstractmethod
    def state(self) -> np.ndarray:
        """The arm's proprioceptive state, with nothing about the objects."""

    @abstractmethod
    def expert(self) -> np.ndarray: ...

    @abstractmethod
    def step(self, action: np.ndarray) -> bool | None:
        """Executes an action. Returns success or failure once the episode ends, else None."""
