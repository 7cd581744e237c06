"""Validating a request against its schema."""

import re
import typing
from typing import Any, Literal, TypeVar

import msgspec
from starlette.requests import ClientDisconnect, Request

from trainloom.serve.errors import ApiError

T = TypeVar("T")


async def parse_body(request: Request, schema: type[T]) -> T:
    try:
        return validate(msgspec.json.decode(await request.body()), schema)
    except (ClientDisconnect, ValueError, RecursionError):
        raise ApiError(400, "The request is not JSON in UTF-8.") from None


def validate(fields: Any, schema: type[T]) -> T:
    try:
        return msgspec.convert(fields, schema)
    except msgspec.ValidationError as error:
        match = re.search(r"`\$\.(\w+)`$|field `(\w+)`$", str(error))
        param = match and (match[1] or match[2])
        choices = typing.get_args(hint := typing.get_type_hints(schema).get(param or ""))
        advice = (
            f" Choose from: {', '.join(choices)}." if typing.get_origin(hint) is Literal else ""
        )
        raise ApiError(400, f"{str(error).replace('$.', '')}.{advice}", param) from None
