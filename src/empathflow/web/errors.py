"""Error responses, in the JSON schema that OpenAI clients expect."""

import json
from typing import Literal

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from empathflow.data_contracts.errors import EmpathflowError

MAX_MESSAGE_LENGTH = 1000
ERROR_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}
ERROR_CODES_BY_STATUS = {401: "invalid_api_key", 408: "request_timeout", 413: "request_too_large", 503: "overloaded"}


class ErrorDetail(BaseModel, extra="forbid"):
    message: str = Field(description="The cause and the remedy.")
    type: Literal["invalid_request_error", "server_error"]
    param: str | None = Field(description="The path of the invalid field, if known.")
    code: str | None = Field(description="A machine-readable identifier, such as model_not_found.")


class ErrorResponse(BaseModel, extra="forbid"):
    error: ErrorDetail


class ApiError(EmpathflowError):
    """An error with an HTTP status. Any other `EmpathflowError` gets the status of `get_invalid_request_status`."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


def create_error_response(status: int, message: str, code: str | None = None, param: str | None = None) -> Response:
    error = {
        "message": message[:MAX_MESSAGE_LENGTH],
        "type": "server_error" if status >= 500 else "invalid_request_error",
        "param": param and param[:MAX_MESSAGE_LENGTH],
        "code": code or ERROR_CODES_BY_STATUS.get(status),
    }
    # Serialized as ASCII, because a message may quote lone surrogates, which UTF-8 cannot encode.
    return Response(json.dumps({"error": error}), status, ERROR_HEADERS_BY_STATUS.get(status), "application/json")


def get_invalid_request_status(path: str) -> int:
    """Return 400 for the OpenAI-compatible routes, as OpenAI's API does, and 422 for the others."""
    return 400 if path.startswith("/v1/") else 422


def register_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(EmpathflowError)
    async def handle_application_error(request: Request, error: EmpathflowError) -> Response:
        if isinstance(error, ApiError):
            return create_error_response(error.status, str(error), error.code)
        return create_error_response(get_invalid_request_status(request.scope["path"]), str(error))

    @app.exception_handler(Exception)
    async def handle_unexpected_error(_: Request, error: Exception) -> Response:
        """Return a 500 response. Starlette then re-raises `error`, so that uvicorn logs it."""
        return create_error_response(500, "Internal server error. See the server log for the cause.")

    @app.exception_handler(HTTPException)
    async def handle_http_error(_: Request, error: HTTPException) -> Response:
        response = create_error_response(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        status = get_invalid_request_status(request.scope["path"])
        first_error = error.errors()[0]
        if first_error["type"] == "json_invalid" or len(first_error["loc"]) == 1:
            return create_error_response(
                status, "Send one JSON object, in UTF-8, with the header Content-Type: application/json."
            )
        param = ".".join(map(str, first_error["loc"][1:]))
        return create_error_response(status, f"{param}: {first_error['msg']}.", param=param)
