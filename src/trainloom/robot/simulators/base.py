"""What a simulator supplies."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

CAMERA = "observation.images.main"
RECORDING, EVALUATION = 0, 1  # streams of seeds, so that no recorded scene is ever judged


class Simulator(ABC):
    robot: ClassVar[str]
    fps: ClassVar[int]
    limit: ClassVar[int]  # steps in an episode
    state_names: ClassVar[tuple[str, ...]]
    action_names: ClassVar[tuple[str, ...]]
    # A recorded expert is pushed about by this much, so that the data shows how to recover.
    jolts: ClassVar[tuple[float, ...]]

    @abstractmethod
    def reset(self, number: int, rng: np.random.Generator) -> str:
        """Set up an episode's scene, and return its instruction."""

    @abstractmethod
    def picture(self) -> np.ndarray: ...

    @abstractmethod
    def state(self) -> np.ndarray:
        """The arm's own, with nothing about the objects."""

    @abstractmethod
    def expert(self) -> np.ndarray: ...

    @abstractmethod
    def step(self, action: np.ndarray) -> bool | None:
        """Whether the episode has succeeded, or None while it goes on."""
