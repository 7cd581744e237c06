"""What a robot tells its policy."""

from typing import NamedTuple

import numpy as np


class Observation(NamedTuple):
    pictures: dict[str, np.ndarray]  # by camera: RGB bytes as [height, width, 3], of any size
    state: np.ndarray  # in the robot's order and units
    task: str
