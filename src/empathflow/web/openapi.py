"""The error responses in `openapi.json`, which replace the 422 that FastAPI assumes."""

from typing import Any

from fastapi import FastAPI

from empathflow.web.errors import ERROR_HEADERS_BY_STATUS, ErrorResponse, get_invalid_request_status
from empathflow.web.middleware import BODY_TIMEOUT_SECONDS, MAX_BODY_BYTES, MAX_IN_FLIGHT_REQUESTS, PUBLIC_PATH_PATTERN

RUN_PATHS = ("/reply", "/graph", "/v1/chat/completions", "/v1/models/{name}")
"""The routes that look up a run by its name."""
SCHEMA_REFERENCE = "#/components/schemas/{model}"


def add_openapi_error_responses(app: FastAPI) -> None:
    """Make `app.openapi` list the errors that each operation sends."""
    generate_document = app.openapi

    def generate_document_with_errors() -> dict[str, Any]:
        document = generate_document()
        schemas = document.setdefault("components", {}).setdefault("schemas", {})
        for name in ("HTTPValidationError", "ValidationError"):
            schemas.pop(name, None)
        error_schema = ErrorResponse.model_json_schema(ref_template=SCHEMA_REFERENCE)
        schemas.update(error_schema.pop("$defs"), ErrorResponse=error_schema)
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                operation["responses"].pop("422", None)
                for status, description in sorted(_list_errors(path, method).items()):
                    operation["responses"][str(status)] = _describe_response(status, description)
        return document

    app.openapi = generate_document_with_errors  # type: ignore[method-assign]


def _list_errors(path: str, method: str) -> dict[int, str]:
    errors = {
        403: "The request is cross-origin, or the server has no API key and the Host is not a loopback name.",
        408: f"The body did not arrive within {BODY_TIMEOUT_SECONDS:g} seconds.",
        413: f"The body exceeds {MAX_BODY_BYTES:,} bytes.",
        500: "Internal server error. See the server log for the cause.",
    }
    if not PUBLIC_PATH_PATTERN.fullmatch(path):
        errors[401] = "The server has an API key, and the Authorization header does not match it."
    if path in RUN_PATHS:
        errors[404] = "No run of that name is served."
    if method == "post":
        errors[400] = "The body cannot be parsed."
        errors[get_invalid_request_status(path)] = "The body is not a JSON object, or has an invalid field."
        errors[503] = f"{MAX_IN_FLIGHT_REQUESTS} requests are in progress."
    return errors


def _describe_response(status: int, description: str) -> dict[str, Any]:
    headers = {
        name: {"schema": {"type": "string", "const": value}}
        for name, value in ERROR_HEADERS_BY_STATUS.get(status, {}).items()
    }
    content = {"application/json": {"schema": {"$ref": SCHEMA_REFERENCE.format(model="ErrorResponse")}}}
    return {"description": description, "headers": headers, "content": content}
