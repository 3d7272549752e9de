"""The workspace's Prefect server process. `connection` starts it in PREFECT_HOME, with an inherited socket."""

import asyncio
import os
import shutil
import socket
import sqlite3
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import prefect
import uvicorn
from prefect.server.api.server import create_app
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import provide_database_interface, set_database_config
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from empathflow.flows.server.connection import CLIENTS_LOCK, INSTANCE_FILE, INSTANCE_HEADER
from empathflow.pipeline.sources.download.cache import get_cache_directory
from empathflow.pipeline.storage.filesystem import write_file_atomically
from empathflow.pipeline.storage.locks import acquire_file_lock

MIGRATION_MARKER_FILE = "migrated"
"""Contains the Prefect version that the database was migrated to."""


def require_same_origin(app: ASGIApp) -> ASGIApp:
    """Return `app` wrapped to reject cross-origin requests and WebSockets. CORS alone only hides the response."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=scope.get("headers", []))
        if "origin" not in headers or headers["origin"].partition("://")[2] == headers.get("host"):
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)
        else:
            await PlainTextResponse("Requests from other origins are refused.", 403)(scope, receive, send)

    return handle_request


class WriteLockSqliteConfiguration(AioSqliteConfiguration):
    """Begins every transaction with SQLite's write lock, so that concurrent transactions wait.

    Most of Prefect's transactions read before they write. Without the lock, they fail immediately if another one
    commits in between, and the server responds with HTTP 503.
    """

    def begin_transaction(self, session: Any, with_for_update: bool = False) -> Any:
        return super().begin_transaction(session, with_for_update=True)


def prepare_database() -> None:
    """Create or migrate the database in the working directory.

    Creating a database takes longer than the rest of startup, so an empty template is kept in the user's cache.
    """
    marker_path = Path(MIGRATION_MARKER_FILE)
    database_path = Path("prefect.db")
    template_path = get_cache_directory() / f"prefect-{prefect.__version__}.db"
    if marker_path.exists():
        if marker_path.read_text() != prefect.__version__:
            _migrate_database()
    else:
        for path in Path().glob("prefect.db*"):  # a database whose creation was interrupted cannot be connection
            path.unlink()
        if _is_valid_database(template_path):
            shutil.copyfile(template_path, database_path)
        else:
            _migrate_database()
            _save_database_template(database_path, template_path)
    marker_path.write_text(prefect.__version__)


def _save_database_template(database_path: Path, template_path: Path) -> None:
    with suppress(OSError, sqlite3.Error), closing(sqlite3.connect(database_path)) as connection:
        template_path.parent.mkdir(parents=True, exist_ok=True)
        with (
            acquire_file_lock(template_path.with_suffix(".lock")),
            write_file_atomically(template_path) as temporary_path,
        ):
            connection.execute("vacuum into ?", [str(temporary_path)])


def _is_valid_database(path: Path) -> bool:
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        return bool(connection.execute("select * from alembic_version, pragma_quick_check").fetchone()[1] == "ok")
    return False


def _migrate_database() -> None:
    asyncio.run(provide_database_interface().create_db())


def main() -> None:
    set_database_config(WriteLockSqliteConfiguration(provide_database_interface().database_config.connection_url))
    prepare_database()
    app = require_same_origin(create_app(final=True))
    headers = [(INSTANCE_HEADER, Path(INSTANCE_FILE).read_text())]
    server = uvicorn.Server(uvicorn.Config(app, headers=headers, log_level="warning", timeout_graceful_shutdown=5))

    def stop_when_unused() -> None:
        with acquire_file_lock(Path(CLIENTS_LOCK)):  # held until exit, so a new client waits and starts a new server
            server.should_exit = True
            threading.Event().wait()

    threading.Thread(target=stop_when_unused, daemon=True).start()
    server.run([socket.socket(fileno=int(sys.argv[1]))])
    os._exit(0)  # the last client is waiting, and interpreter shutdown takes a second
