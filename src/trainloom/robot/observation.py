"""Parsing the observation that a robot sends to its policy."""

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
    images: dict[str, np.ndarray]  # by camera: uint8 RGB images, [height, width, 3], of any size
    state: np.ndarray  # in the robot's order and units
    task: str


def parse_observation(message: Mapping[str, Any], robot: Robot) -> Observation:
    """`observation/state`, `observation.state` and `state` are one key. Likewise for cameras."""
    fields = dict(_flatten(message))

    def take(key: str) -> Any:
        if _normalize_key(key) not in fields:
            raise TrainloomError(f"The observation has no {key}. It has: {abridge(fields, 12)}.")
        return fields[_normalize_key(key)]

    task = fields.get("prompt", fields.get("task"))
    if not isinstance(task, str):
        raise TrainloomError("The observation needs a prompt, as text.")
    parts = [_as_vector(take(key), key, width) for key, width in robot.layout.state.columns]
    state = np.concatenate([np.zeros(0, np.float32), *parts])
    if not np.isfinite(state[robot.layout.state.picks]).all():
        raise TrainloomError("The state has a value that is not finite.")
    # A camera may be absent. But if an image has an unknown name, a typo is more likely.
    known = {_normalize_key(name) for name in robot.cameras}
    has_unknown_image = any(_is_image(value) for key, value in fields.items() if key not in known)
    present = [name for name in robot.cameras if _normalize_key(name) in fields]
    cameras = present if present and not has_unknown_image else robot.cameras
    return Observation({name: _as_image(take(name), name) for name in cameras}, state, task)


def _normalize_key(key: str) -> str:
    return _PREFIXES.sub("", key.replace("/", "."))


def _flatten(fields: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        if isinstance(value, Mapping) and all(isinstance(inner, str) for inner in value):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield _normalize_key(prefix + key), value


def _is_image(value: Any) -> bool:
    return getattr(value, "ndim", 0) == 3


def _as_array(value: Any, key: str) -> np.ndarray:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        array = np.array(value, float) if isinstance(value, list | tuple) else np.asarray(value)
        if array.dtype.kind in "biuf":
            return array
    raise TrainloomError(f"{key} is not an array of numbers. Give a NumPy array or a list.")


def _as_vector(value: Any, key: str, width: int) -> np.ndarray:
    if math.prod((array := _as_array(value, key)).shape) != width:
        raise TrainloomError(f"{key} must have {width} values, and has the shape {array.shape}.")
    with np.errstate(over="ignore"):
        return array.ravel().astype(np.float32)


def _as_image(value: Any, key: str) -> np.ndarray:
    image = _as_array(value, key)
    if image.ndim != 3 or 3 not in image.shape[::2] or not image.size:
        raise TrainloomError(f"{key} must be one RGB image, and has the shape {image.shape}.")
    if image.dtype.kind == "f" and image.min() >= 0 and image.max() <= 1:
        image = (image * 255).round().astype(np.uint8)
    if image.dtype != np.uint8:
        raise TrainloomError(f"{key} must be uint8, or floats from 0 to 1.")
    return image if image.shape[2] == 3 else image.transpose(1, 2, 0)
