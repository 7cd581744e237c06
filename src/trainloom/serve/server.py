"""The server that the models' routes go into, and its health check."""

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


def serve(
    routers: Sequence[APIRouter],
    host: str,
    port: int,
    reporter: Reporter,
    ready: Callable[[str], None],
) -> None:
    """Serve until a signal arrives. `ready` is called with the address."""
    app, key = FastAPI(openapi_url=None), os.environ.get(API_KEY_VARIABLE, "")
    app.get(HEALTH_PATH, response_class=PlainTextResponse)(lambda: "OK\n")
    for router in routers:
        app.include_router(router)
    for error_type in (ApiError, TrainloomError, HTTPException, Exception):
        app.add_exception_handler(error_type, error_response)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, UnicodeError, TypeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise TrainloomError(f"Cannot listen: {cause}. Give another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    host, port = listener.getsockname()[:2]
    if not (key or ipaddress.ip_address(host).is_loopback):
        reporter.warn(
            f"Anyone who reaches {host} can use this server. "
            f"Set {API_KEY_VARIABLE} to prevent that."
        )
    config = uvicorn.Config(
        Guard(app, key),
        lifespan="off",
        log_level="warning",
        ws_max_size=limits.MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=5,
    )
    ready(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    uvicorn.Server(config).run([listener])
