"""The listening socket, which is bound before the slow imports, and the server that runs an application on it."""

import mimetypes
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.web.connections import ACCEPT_BATCH_SIZE, LimitedProtocol, LimitedServer
from empathflow.web.errors import register_error_handlers
from empathflow.web.middleware import is_loopback
from empathflow.web.openapi import add_openapi_error_responses

API_KEY_VARIABLE = "EMPATHFLOW_API_KEY"
STATIC_DIRECTORY = Path(__file__).with_name("static")
SHUTDOWN_TIMEOUT_SECONDS = 30


def create_file_response(path: Path) -> Response:
    """Return the content of a small file. `FileResponse` would hold a descriptor for each concurrent request."""
    return Response(path.read_bytes(), media_type=mimetypes.guess_type(path)[0])


class BufferedStaticFiles(StaticFiles):
    def file_response(self, full_path: str | os.PathLike[str], *_: Any, **__: Any) -> Response:
        return create_file_response(Path(full_path))


def create_app_with_page(page_name: str) -> FastAPI:
    """Return an app that serves `page_name` at `/`. FastAPI's docs pages are disabled: they load external scripts."""
    app = FastAPI(title="empathflow", docs_url=None, redoc_url=None)
    register_error_handlers(app)
    add_openapi_error_responses(app)
    app.mount("/static", BufferedStaticFiles(directory=STATIC_DIRECTORY))
    app.get("/", include_in_schema=False)(lambda: create_file_response(STATIC_DIRECTORY / page_name))
    return app


@dataclass(frozen=True)
class Listener:
    server_socket: socket.socket
    api_key: str | None

    def serve(self, app: ASGIApp) -> None:
        """Serve `app` until a signal arrives and the in-flight requests have completed."""
        config = uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            ws="none",
            loop="asyncio",
            http=LimitedProtocol,
            backlog=ACCEPT_BATCH_SIZE,
            log_level="error",  # uvicorn logs a warning for every malformed request
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        host, port, *_ = self.server_socket.getsockname()
        url_host = f"[{host}]" if ":" in host else host
        with suppress(KeyboardInterrupt):
            print(f"Address: http://{url_host}:{port}", flush=True)
            LimitedServer(config).run([self.server_socket])


@contextmanager
def open_listener(host: str, port: int) -> Iterator[Listener]:
    api_key = os.environ.get(API_KEY_VARIABLE) or None
    if api_key and not re.fullmatch(r"[!-~]{16,}", api_key):
        raise EmpathflowError(
            f"{API_KEY_VARIABLE} must be at least 16 ASCII characters without spaces. "
            "Generate a key with `openssl rand -hex 16`."
        )
    if not api_key and not is_loopback(host):
        raise EmpathflowError(
            f"--host={host!r} is not a loopback address. Set {API_KEY_VARIABLE} to a secret of at least 16 characters."
        )
    try:
        server_socket = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise EmpathflowError(f"Cannot listen on {host}:{port}: {reason}. Use another --port or --host.") from error
    with server_socket:
        # Accepted connections inherit TCP_NODELAY. Without it, a response body is sent 40 ms after its headers.
        server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield Listener(server_socket, api_key)
