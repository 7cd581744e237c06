"""What a robot tells its policy."""

import contextlib
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from trainloom.errors import TrainloomError, abridge
from trainloom.robot.scaling import Robot

_PREFIXES = re.compile(r"^(observation\.)?(images\.)?")


class Observation(NamedTuple):
    pictures: dict[str, np.ndarray]  # by camera: RGB bytes as [height, width, 3], of any size
    state: np.ndarray  # in the robot's order and units
    task: str


def parse_observation(message: Mapping[str, Any], robot: Robot) -> Observation:
    """`observation/state`, `observation.state` and `state` are one key, and so for cameras."""
    given = dict(_flattened(message))

    def take(key: str) -> Any:
        if _short(key) not in given:
            raise TrainloomError(f"The observation has no {key}. It has: {abridge(given, 12)}.")
        return given[_short(key)]

    task = given.get("prompt", given.get("task"))
    if not isinstance(task, str):
        raise TrainloomError("The observation needs a prompt, as text.")
    parts = [_vector(take(key), key, width) for key, width in robot.layout.state.columns]
    state = np.concatenate([np.zeros(0, np.float32), *parts])
    if not np.isfinite(state[robot.layout.state.picks]).all():
        raise TrainloomError("The state has a value that is not finite.")
    # A camera may be absent. Beside a picture of an unknown name, that is more likely a slip.
    known = {_short(name) for name in robot.cameras}
    strange = any(_is_picture(x) for key, x in given.items() if key not in known)
    present = [name for name in robot.cameras if _short(name) in given]
    cameras = present if present and not strange else robot.cameras
    return Observation({name: _picture(take(name), name) for name in cameras}, state, task)


def _short(key: str) -> str:
    return _PREFIXES.sub("", key.replace("/", "."))


def _flattened(given: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in given.items():
        if isinstance(value, Mapping) and all(isinstance(inner, str) for inner in value):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield _short(prefix + key), value


def _is_picture(value: Any) -> bool:
    return getattr(value, "ndim", 0) == 3


def _array(value: Any, key: str) -> np.ndarray:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        array = np.array(value, float) if isinstance(value, list | tuple) else np.asarray(value)
        if array.dtype.kind in "biuf":
            return array
    raise TrainloomError(f"{key} is not an array of numbers. Give a NumPy array or a list.")


def _vector(value: Any, key: str, width: int) -> np.ndarray:
    if math.prod((array := _array(value, key)).shape) != width:
        raise TrainloomError(f"{key} must have {width} values, and has the shape {array.shape}.")
    with np.errstate(over="ignore"):
        return array.ravel().astype(np.float32)


def _picture(value: Any, key: str) -> np.ndarray:
    picture = _array(value, key)
    if picture.ndim != 3 or 3 not in picture.shape[::2] or not picture.size:
        raise TrainloomError(f"{key} must be one RGB picture, and has the shape {picture.shape}.")
    if picture.dtype.kind == "f" and picture.min() >= 0 and picture.max() <= 1:
        picture = (picture * 255).round().astype(np.uint8)
    if picture.dtype != np.uint8:
        raise TrainloomError(f"{key} must be uint8, or floats from 0 to 1.")
    return picture if picture.shape[2] == 3 else picture.transpose(1, 2, 0)
