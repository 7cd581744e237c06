"""The server that the models' routes go into, and its health check."""

import asyncio
import ipaddress
import os
import socket
from collections.abc import Callable, Sequence

import uvicorn
from fastapi import APIRouter, FastAPI
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse

from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError
from trainloom.serve import limits
from trainloom.serve.errors import ApiError, error_response
from trainloom.serve.guard import API_KEY_VARIABLE, HEALTH_PATH, Guard
from trainloom.serve.wyoming import Wyoming


def listen(host: str, port: int, port_flag: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, UnicodeError, TypeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise TrainloomError(
            f"Cannot listen: {cause}. Give another --host or {port_flag}."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def serve(
    routers: Sequence[APIRouter],
    listener: socket.socket,
    wyoming: tuple[Wyoming, socket.socket] | None,
    reporter: Reporter,
    ready: Callable[[], None],
) -> None:
    """Serve until a signal arrives."""
    app, key = FastAPI(openapi_url=None), os.environ.get(API_KEY_VARIABLE, "")
    app.get(HEALTH_PATH, response_class=PlainTextResponse)(lambda: "OK\n")
    for router in routers:
        app.include_router(router)
    for error_type in (ApiError, TrainloomError, HTTPException, Exception):
        app.add_exception_handler(error_type, error_response)
    is_exposed = not ipaddress.ip_address(host := listener.getsockname()[0]).is_loopback
    if is_exposed and not key:
        reporter.warn(
            f"Anyone who reaches {host} can use this server. "
            f"Set {API_KEY_VARIABLE} to prevent that."
        )
    if is_exposed and wyoming:
        reporter.warn(f"Wyoming has no keys, so anyone who reaches {host} can use its port.")
    config = uvicorn.Config(
        Guard(app, key),
        lifespan="off",
        log_level="warning",
        ws_max_size=limits.MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=5,
    )

    async def run() -> None:
        if wyoming:
            handler, its_listener = wyoming
            await asyncio.start_server(handler, sock=its_listener, limit=limits.MAX_JSON_BYTES)
        await uvicorn.Server(config).serve([listener])

    ready()
    asyncio.run(run())
