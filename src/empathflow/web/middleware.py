"""Checks that run before routing: host, origin, API key, body size and request concurrency."""

import asyncio
import hmac
import ipaddress
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from empathflow.web.errors import ApiError, create_error_response

MAX_BODY_BYTES = 2**20
MAX_IN_FLIGHT_REQUESTS = 256
BODY_TIMEOUT_SECONDS = 20.0
PUBLIC_PATH_PATTERN = re.compile(r"/(health|docs|openapi\.json|static/[\w.]+)?")
"""Paths that need no API key. They expose no run data, and a page must load before it can prompt for the key."""
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class SecurityMiddleware:
    """Validates each request and adds `SECURITY_HEADERS` to its response.

    Without `api_key`, the Host header must name a loopback address: that is the only defence against DNS rebinding.
    """

    def __init__(self, app: ASGIApp, api_key: str | None) -> None:
        self.app = app
        self.api_key = api_key
        self._in_flight_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        request = Request(scope, receive)
        try:
            self._validate_request_headers(scope["path"], request.headers)
            buffered_messages = [{"type": "http.request", "body": await _read_request_body(request)}]
            if self._in_flight_count >= MAX_IN_FLIGHT_REQUESTS and scope["method"] == "POST":
                raise ApiError(503, f"{MAX_IN_FLIGHT_REQUESTS} requests are already in progress. Retry later.")
        except ApiError as error:
            await create_error_response(error.status, str(error))(scope, receive, send_with_headers)
        except ClientDisconnect:  # the client receives nothing, but the metrics count a missing response as 500
            response = create_error_response(400, "The connection closed before the body was complete.")
            await response(scope, receive, send_with_headers)
        else:

            async def receive_buffered() -> Message:
                return buffered_messages.pop() if buffered_messages else await receive()

            self._in_flight_count += 1
            try:
                await self.app(scope, receive_buffered, send_with_headers)
            finally:
                self._in_flight_count -= 1

    def _validate_request_headers(self, path: str, headers: Headers) -> None:
        host = headers.get("host", "")
        if not self.api_key and not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
            raise ApiError(403, "The Host header must be localhost or a loopback address unless an API key is set.")
        if "origin" in headers and headers["origin"] not in (f"http://{host}", f"https://{host}"):
            raise ApiError(403, "Requests from other origins are not allowed.")
        if self.api_key and not PUBLIC_PATH_PATTERN.fullmatch(path):
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(token.strip().encode(), self.api_key.encode()):
                raise ApiError(401, "The API key is missing or invalid. Send it as Authorization: Bearer KEY.")


async def _read_request_body(request: Request) -> bytes:
    size_error = ApiError(413, f"The request body exceeds {MAX_BODY_BYTES:,} bytes. Send only the latest turns.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise size_error
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise size_error
    except TimeoutError:
        raise ApiError(408, f"The body did not arrive within {BODY_TIMEOUT_SECONDS:g} seconds.") from None
    return bytes(body)
