"""Errors in the form that OpenAI's clients read."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse

from trainloom.errors import TrainloomError

MAX_MESSAGE_CHARACTERS = 1000  # a message may quote the request


class ApiError(Exception):
    def __init__(
        self, status: int, message: str, param: str | None = None, code: str | None = None
    ) -> None:
        self.status, self.message, self.param, self.code = status, message, param, code

    def response(self) -> JSONResponse:
        message = self.message[:MAX_MESSAGE_CHARACTERS].encode(errors="replace").decode()
        error_type = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {"message": message, "type": error_type, "param": self.param, "code": self.code}
        headers = {503: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}}
        return JSONResponse({"error": error}, self.status, headers.get(self.status))


async def error_response(_request: Request, error: Exception) -> JSONResponse:
    match error:
        case ApiError():
            return error.response()
        case TrainloomError():
            return ApiError(400, str(error)).response()
        case HTTPException():
            return ApiError(error.status_code, error.detail).response()
    return ApiError(500, "The server failed. Its own output says why.").response()
