"""openpi's websocket protocol: an observation comes in, and a chunk of actions goes out."""

import contextlib
import re
import time
from functools import partial
from typing import Any

import msgspec
import numpy as np
from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from trainloom.errors import TrainloomError
from trainloom.serve.models import Models
from trainloom.tasks.policy import Policy

_NUMERIC_DTYPE = re.compile(r"[<>|=]?(b1|[iu][1248]|f[248])")


def routes(models: Models, seed: int) -> APIRouter:
    """Each policy is at its name, and the first one at the root too."""
    router, policies, rng = APIRouter(), models.policies, np.random.default_rng(seed)

    def answer(policy: Policy[Any, Any], message: bytes | None, last_total: float | None) -> bytes:
        start = time.perf_counter()
        observation = read_observation(message)
        infer_start = time.perf_counter()
        actions = policy.act(observation, rng)
        end = time.perf_counter()
        if not np.isfinite(actions).all():
            raise TrainloomError("The actions are not finite. Check the units of the state.")
        array = {b"__ndarray__": True, b"data": actions.tobytes()}
        previous = {} if last_total is None else {"prev_total_ms": 1000 * last_total}
        return msgspec.msgpack.encode(
            {
                "actions": array | {b"dtype": actions.dtype.str, b"shape": actions.shape},
                "warnings": list(policy.warnings(observation).values()),
                "policy_timing": {"infer_ms": 1000 * (end - infer_start)},
                "server_timing": {"infer_ms": 1000 * (end - start), **previous},
            }
        )

    @router.websocket("/{name:path}")
    async def handle_connection(socket: WebSocket, name: str) -> None:
        if not (policy := policies.get(name or next(iter(policies), ""))):
            await socket.close()
            return
        await socket.accept()
        total, metadata = None, policy.describe()
        try:
            await socket.send_bytes(msgspec.msgpack.encode(metadata))
            while (message := await socket.receive())["type"] == "websocket.receive":
                start = time.perf_counter()
                try:
                    work = partial(answer, policy, message.get("bytes"), total)
                    reply = await models.scheduler.run_for_robot(work)
                except TrainloomError as error:  # openpi's client raises what a text frame says
                    await socket.send_text(str(error))
                    continue
                await socket.send_bytes(reply)
                total = time.perf_counter() - start
        except WebSocketDisconnect:
            pass

    return router


def read_observation(message: bytes | None) -> dict[str, Any]:
    try:
        return dict(_unpacked(msgspec.msgpack.decode(message or b"", type=dict[str, Any])))
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        raise TrainloomError(
            "Send an observation as a binary frame with one msgpack map."
        ) from None


def _unpacked(value: Any) -> Any:
    """Restore openpi-client's numeric arrays. Any other array becomes None."""
    if not isinstance(value, dict):
        return value
    if all(isinstance(key, str) for key in value):
        return {key: _unpacked(item) for key, item in value.items()}
    with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError):
        if b"__npgeneric__" in value:
            return value[b"data"]
        if _NUMERIC_DTYPE.fullmatch(value[b"dtype"]):
            return np.frombuffer(value[b"data"], value[b"dtype"]).reshape(value[b"shape"])
    return None
