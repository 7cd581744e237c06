"""The server that a model's routes go into: who may ask, how much, and a health check."""

import hmac
import ipaddress
import os
import socket
from collections.abc import Callable

import uvicorn
from fastapi import APIRouter, FastAPI
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError

KEY = "TRAINLOOM_API_KEY"  # not a flag, which other users of the machine could read
LARGEST = 64 * 2**20  # bytes in a message
HEALTH = "/healthz"


class Guard:
    def __init__(self, app: ASGIApp, key: str) -> None:
        self.app, self.key = app, key.encode()

    def admits(self, headers: Headers) -> bool:
        # Any page that a browser shows can open a websocket to loopback. It must send its origin.
        if not self.key:
            return "origin" not in headers
        given = headers.get("authorization", "").partition(" ")[2]
        return hmac.compare_digest(given.encode("latin-1"), self.key)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == HEALTH or self.admits(Headers(scope=scope)):
            await self.app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})  # the handshake gets a 403
        else:
            await PlainTextResponse(f"Send the server's {KEY}.\n", 403)(scope, receive, send)


def serve(
    routes: APIRouter, host: str, port: int, reporter: Reporter, ready: Callable[[str], None]
) -> None:
    """Until a signal comes. `ready` gets the address."""
    app, key = FastAPI(openapi_url=None), os.environ.get(KEY, "")
    app.get(HEALTH, response_class=PlainTextResponse)(lambda: "OK\n")
    app.include_router(routes)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, UnicodeError, TypeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise TrainloomError(f"Cannot listen: {cause}. Give another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    host, port = listener.getsockname()[:2]
    if not (key or ipaddress.ip_address(host).is_loopback):
        reporter.warn(f"Anyone who reaches {host} can use this server. Set {KEY} to prevent that.")
    config = uvicorn.Config(
        Guard(app, key),
        lifespan="off",
        log_level="warning",
        ws_max_size=LARGEST,
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=5,
    )
    ready(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    uvicorn.Server(config).run([listener])
