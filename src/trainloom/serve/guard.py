"""Middleware for authentication and request limits, applied before a request reaches its route."""

import asyncio
import hmac
import re
import time
from collections.abc import Mapping

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trainloom.serve import limits
from trainloom.serve.errors import ApiError

API_KEY_VARIABLE = "TRAINLOOM_API_KEY"  # not a flag, which other users of the machine could read
HEALTH_PATH = "/healthz"
PUBLIC_PATHS = (HEALTH_PATH, "/")  # they reveal nothing about the models
# localhost or an IP address. Another site could point a DNS name at this machine.
_DIRECT_HOST = re.compile(r"(localhost|[\d.]+|\[[\da-f:.]+\])(:\d+)?")


class Guard:
    def __init__(self, app: ASGIApp, key: str) -> None:
        self.app = app
        self.key = key.encode(errors="surrogateescape")
        self.active_requests = 0

    def check_access(self, headers: Mapping[str, str]) -> ApiError | None:
        if self.key:
            token = headers.get("authorization", "").partition(" ")[2]
            if hmac.compare_digest(token.encode("latin-1"), self.key):
                return None
            return ApiError(
                401, f"Send the server's {API_KEY_VARIABLE} as the API key.", code="invalid_api_key"
            )
        # Any page that a browser shows can post to loopback. It must send its origin.
        origin, host = headers.get("origin"), headers.get("host", "")
        if origin is None or (origin == f"http://{host}" and _DIRECT_HOST.fullmatch(host)):
            return None
        return ApiError(
            403, f"Only the server's own page, at its IP address, works without {API_KEY_VARIABLE}."
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        refusal = self.check_access(headers)
        if scope["type"] == "websocket":  # on a close, the handshake gets a 403
            await (send({"type": "websocket.close"}) if refusal else self.app(scope, receive, send))
        elif refusal and (scope["method"] != "GET" or scope["path"] not in PUBLIC_PATHS):
            await refusal.response()(scope, receive, send)
        elif scope["method"] != "POST":
            await self.app(scope, receive, send)
        else:
            await self._admit(headers, scope, receive, send)

    async def _admit(self, headers: Headers, scope: Scope, receive: Receive, send: Send) -> None:
        larger = dict.fromkeys(("classify", "tag", "embeddings"), limits.MAX_TEXTS_BYTES)
        larger["transcriptions"] = limits.MAX_UPLOAD_BYTES
        max_bytes = larger.get(scope["path"].rpartition("/")[2], limits.MAX_JSON_BYTES)
        size = 0
        too_large = ApiError(413, f"The request is over {max_bytes:,} bytes. Send less at a time.")
        deadline: float | None = time.monotonic() + limits.BODY_TIMEOUT_SECONDS

        async def receive_within_limits() -> Message:
            nonlocal size, deadline
            try:
                async with asyncio.timeout(deadline and deadline - time.monotonic()):
                    message = await receive()
            except TimeoutError:
                late = f"The request took over {limits.BODY_TIMEOUT_SECONDS} s to arrive."
                raise ApiError(408, late) from None
            if (size := size + len(message.get("body", b""))) > max_bytes:
                raise too_large
            deadline = deadline if message.get("more_body") else None
            return message

        if int(headers.get("content-length", 0)) > max_bytes:
            await too_large.response()(scope, receive, send)
        elif self.active_requests >= limits.MAX_REQUESTS:
            busy = ApiError(503, f"{limits.MAX_REQUESTS} requests are waiting. Try again soon.")
            await busy.response()(scope, receive, send)
        else:
            self.active_requests += 1
            try:
                await self.app(scope, receive_within_limits, send)
            finally:
                self.active_requests -= 1
