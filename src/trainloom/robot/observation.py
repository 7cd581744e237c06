"""Parsing the observation that a robot sends to its policy."""

import contextlib
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from trainloom.errors import TrainloomError, abridge
from trainloom.robot.depth import depth_to_rgb
from trainloom.robot.joints import has_names, joint_of
from trainloom.robot.scaling import Robot
from trainloom.robot.space import Channel

_PREFIXES = re.compile(r"^(observation\.)?(images\.)?")


class Observation(NamedTuple):
    images: dict[str, np.ndarray]  # by camera: uint8 RGB images, [height, width, 3], of any size
    state: np.ndarray  # in the robot's order and units
    task: str


class Remaining(NamedTuple):
    """What is left of the chunk that is playing."""

    actions: np.ndarray  # [steps, action values], from the observation's step on
    delay: int  # how many of them will be played before the new chunk arrives


def parse_observation(message: Mapping[str, Any], robot: Robot) -> Observation:
    """`observation/state`, `observation.state` and `state` are one key. Likewise for cameras."""
    fields = dict(_flatten(message))
    task = fields.get("prompt", fields.get("task"))
    if not isinstance(task, str):
        raise TrainloomError("The observation needs a prompt, as text.")
    state = parse_state(message, robot)
    # A camera may be absent. But if an image has an unknown name, a typo is more likely.
    known = {_normalize_key(name) for name in robot.cameras}
    has_unknown_image = any(_is_image(value) for key, value in fields.items() if key not in known)
    present = [name for name in robot.cameras if _normalize_key(name) in fields]
    cameras = present if present and not has_unknown_image else robot.cameras
    return Observation(
        {name: _as_image(_take(fields, name), name) for name in cameras}, state, task
    )


def parse_state(message: Mapping[str, Any], robot: Robot) -> np.ndarray:
    fields, channel = dict(_flatten(message)), robot.layout.state
    if (state := _state_by_name(fields, channel)) is None:
        parts = [_as_vector(_take(fields, key), key, width) for key, width in channel.columns]
        state = np.concatenate([np.zeros(0, np.float32), *parts])
    if not np.isfinite(state[channel.picks]).all():
        raise TrainloomError("The state has a value that is not finite.")
    return state


def parse_remaining(message: Mapping[str, Any], robot: Robot, horizon: int) -> Remaining | None:
    """For real-time chunking."""
    if message.get("remaining_actions") is None:
        return None
    actions, width = (
        _as_array(message["remaining_actions"], "remaining_actions"),
        len(robot.action.centre),
    )
    if not actions.size:
        return None
    if actions.shape[1:] != (width,) or not np.isfinite(actions).all():
        raise TrainloomError(f"remaining_actions must be rows of {width} finite values.")
    delay = message.get("delay", 0)
    if not isinstance(delay, int | np.integer) or not 0 <= delay < horizon:
        raise TrainloomError(f"delay must be a whole number of steps, below the chunk's {horizon}.")
    return Remaining(actions[:horizon].astype(np.float32), int(delay))


def _state_by_name(fields: Mapping[str, Any], channel: Channel) -> np.ndarray | None:
    """From a number under each joint's name, or from `state_names`. None if it has no names."""
    if isinstance(names := fields.get("state_names"), list | tuple) and "state" in fields:
        named = dict(
            zip(map(str, names), _as_vector(fields["state"], "state", len(names)), strict=True)
        )
    elif any(_normalize_key(key) in fields for key, _ in channel.columns):
        return None
    else:
        named = {key.removeprefix("state."): value for key, value in fields.items()}
    by_joint = {joint_of(name): value for name, value in named.items()}
    joints = list(map(joint_of, channel.names))
    if not (has_names(channel) and len(set(joints)) == len(joints) and by_joint.keys() & joints):
        if names is None:
            return None
        raise TrainloomError(f"state_names are not the policy's, which are {abridge(joints, 12)}.")
    if missing := [joints[pick] for pick in channel.picks if joints[pick] not in by_joint]:
        raise TrainloomError(f"The state has no {abridge(missing)}. Send every joint.")
    return np.concatenate([_as_vector(by_joint.get(joint, 0), joint, 1) for joint in joints])


def _take(fields: Mapping[str, Any], key: str) -> Any:
    if _normalize_key(key) not in fields:
        raise TrainloomError(f"The observation has no {key}. It has: {abridge(fields, 12)}.")
    return fields[_normalize_key(key)]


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
    is_one_channel = image.ndim == 2 or (
        image.ndim == 3 and 1 in image.shape[::2] and 3 not in image.shape[::2]
    )
    if (
        is_one_channel
        and image.size
        and (image.dtype == np.uint16 or ("depth" in key.lower() and image.dtype.kind == "f"))
    ):
        return depth_to_rgb(
            image if image.ndim == 2 else image[..., 0] if image.shape[2] == 1 else image[0]
        )
    if image.ndim != 3 or 3 not in image.shape[::2] or not image.size:
        raise TrainloomError(f"{key} must be one RGB image, and has the shape {image.shape}.")
    if image.dtype.kind == "f" and image.min() >= 0 and image.max() <= 1:
        image = (image * 255).round().astype(np.uint8)
    if image.dtype != np.uint8:
        raise TrainloomError(f"{key} must be uint8, or floats from 0 to 1.")
    return image if image.shape[2] == 3 else image.transpose(1, 2, 0)
