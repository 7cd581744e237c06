"""openpi's websocket protocol: an observation comes in, and a chunk of actions goes out."""

import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from fastapi.concurrency import run_in_threadpool

from trainloom.errors import TrainloomError, abridge
from trainloom.robot.observation import Observation
from trainloom.robot.scaling import Robot

_NUMBERS = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248])")
_PREFIXES = re.compile(r"^(observation\.)?(images\.)?")


def routes(name: str, robot: Robot, act: Callable[[Observation], np.ndarray]) -> APIRouter:
    router = APIRouter()

    def answer(message: bytes | None, last_total: float | None) -> bytes:
        start, observation = time.perf_counter(), read_observation(message, robot)
        asked = time.perf_counter()
        actions, end = act(observation), time.perf_counter()
        if not np.isfinite(actions).all():
            raise TrainloomError("The actions are not finite. Check the units of the state.")
        array = {b"__ndarray__": True, b"data": actions.tobytes()}
        before = {} if last_total is None else {"prev_total_ms": 1000 * last_total}
        return msgspec.msgpack.encode(
            {
                "actions": array | {b"dtype": actions.dtype.str, b"shape": actions.shape},
                "policy_timing": {"infer_ms": 1000 * (end - asked)},
                "server_timing": {"infer_ms": 1000 * (end - start), **before},
            }
        )

    @router.websocket("/")
    async def converse(socket: WebSocket) -> None:
        await socket.accept()
        total = None
        try:
            await socket.send_bytes(msgspec.msgpack.encode({"robot": name, **robot.describe()}))
            while (message := await socket.receive())["type"] == "websocket.receive":
                start = time.perf_counter()
                try:
                    reply = await run_in_threadpool(answer, message.get("bytes"), total)
                except TrainloomError as error:  # openpi's client raises what a text frame says
                    await socket.send_text(str(error))
                    continue
                await socket.send_bytes(reply)
                total = time.perf_counter() - start
        except WebSocketDisconnect:
            return

    return router


def read_observation(message: bytes | None, robot: Robot) -> Observation:
    """`observation/state`, `observation.state` and `state` are one key, and so for cameras."""
    try:
        given = dict(_flattened(msgspec.msgpack.decode(message or b"", type=dict[str, Any])))
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        raise TrainloomError(
            "Send an observation as a binary frame with one msgpack map."
        ) from None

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
        if isinstance(value, dict) and all(isinstance(inner, str) for inner in value):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield _short(prefix + key), value


def _is_picture(value: Any) -> bool:
    shape = value.get(b"shape") if isinstance(value, dict) else None
    return isinstance(shape, list) and len(shape) == 3


def _array(value: Any, key: str) -> np.ndarray:
    try:
        if not isinstance(value, dict):
            return np.array(msgspec.convert(value, list[float] | float), np.float64)
        if b"__npgeneric__" in value:
            return np.array(msgspec.convert(value[b"data"], float))
        if _NUMBERS.fullmatch(value[b"dtype"]):
            return np.frombuffer(value[b"data"], value[b"dtype"]).reshape(value[b"shape"])
    except (KeyError, TypeError, ValueError, OverflowError, msgspec.ValidationError):
        pass
    raise TrainloomError(f"{key} is not an array of numbers. Send it as openpi-client does.")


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
