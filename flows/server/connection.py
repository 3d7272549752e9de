"""Discovery and startup of the Prefect server for a flow. Importing this module does not import Prefect.

Every client process of a workspace's server holds a shared lock on `CLIENTS_LOCK`. The server waits for an exclusive
lock on that file, so it stops when its last client exits, even if that client was killed.
"""

import logging
import os
import secrets
import shlex
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import quote, unquote

from empathflow.data_contracts.errors import EmpathflowError, RedactedError
from empathflow.flows.server.client import check_external_server, configure_prefect_client
from empathflow.pipeline.sources.download.cache import get_cache_directory
from empathflow.pipeline.storage.filesystem import write_file_atomically
from empathflow.pipeline.storage.locks import acquire_file_lock, is_locked

log = logging.getLogger(__name__)

HOST = "127.0.0.1"
CLIENTS_LOCK = "users.lock"
RUNNING_LOCK = "running.lock"
START_LOCK = "start.lock"
PORT_FILE = "port"
LOG_FILE = "server.log"
PASSWORD_FILE = "password"
INSTANCE_FILE = "instance"
"""Contains `TOKEN@HOSTNAME` of the latest server, which sends that value in each response's `INSTANCE_HEADER`."""
INSTANCE_HEADER = "X-Empathflow-Instance"
CREDENTIAL_VARIABLES = ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING", "PREFECT_API_KEY")
DEFAULT_PORT = 4200
STARTUP_TIMEOUT_SECONDS = 180
EXIT_DELAY_SECONDS = 2
SERVER_SCRIPT = (
    "from empathflow import startup; startup.configure_garbage_collector(); "
    "from empathflow.flows.server.process import main; main()"
)
NO_TELEMETRY_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}


@dataclass(frozen=True)
class PrefectServer:
    api_url: str
    auth_string: str | None = None  # None for an external server, set by PREFECT_API_URL


@contextmanager
def connect_to_prefect_server(workspace: Path, port: int | None = None) -> Iterator[PrefectServer]:
    """Yield the server at `PREFECT_API_URL`, or else the workspace's server, which is started if necessary."""
    with ExitStack() as stack:
        if url := os.environ.get("PREFECT_API_URL"):
            server = PrefectServer(url)
            credentials = {name: os.environ[name] for name in CREDENTIAL_VARIABLES if name in os.environ}
            # Passed as settings, as Prefect may have been imported before the variables were set.
            stack.enter_context(configure_prefect_client(NO_TELEMETRY_ENVIRONMENT, credentials))
            check_external_server(url)
        else:
            prefect_directory = workspace / "prefect"
            port, auth_string = stack.enter_context(_acquire_workspace_server(prefect_directory, port))
            server = PrefectServer(f"http://{HOST}:{port}/api", auth_string)
            # Prefect is imported while the server starts.
            environment = {**NO_TELEMETRY_ENVIRONMENT, "PREFECT_HOME": str(prefect_directory)}
            settings = {"PREFECT_API_URL": server.api_url, "PREFECT_API_AUTH_STRING": auth_string}
            stack.enter_context(configure_prefect_client(environment, settings))
            _wait_until_healthy(port, prefect_directory)
        try:
            yield server
        except RedactedError as error:
            raise error.original from error.original.__cause__


def load_or_create_secret(path: Path) -> str:
    """Return the random hexadecimal secret in `path`. If the file is missing, create it with mode 0600."""
    if not path.exists():
        with write_file_atomically(path) as temporary_path:
            temporary_path.touch(mode=0o600)
            temporary_path.write_text(secrets.token_hex(16))
    if not (secret := path.read_text().strip()):
        raise EmpathflowError(f"{path} is empty. Delete it to generate a new secret.")
    return secret


@contextmanager
def _acquire_workspace_server(prefect_directory: Path, requested_port: int | None) -> Iterator[tuple[int, str]]:
    """Start the workspace's server unless it is running, and yield its port and auth string under the client lock."""
    prefect_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    prefect_directory.chmod(0o700)  # a copy of the workspace may have lost the mode
    process = None
    try:
        with acquire_file_lock(prefect_directory / CLIENTS_LOCK, shared=True):
            with acquire_file_lock(prefect_directory / START_LOCK):
                auth_string = f"empathflow:{load_or_create_secret(prefect_directory / PASSWORD_FILE)}"
                if not is_locked(prefect_directory / RUNNING_LOCK):
                    process = _start_server_process(prefect_directory, auth_string, requested_port)
                port = int((prefect_directory / PORT_FILE).read_text())
            if requested_port and requested_port != port:
                # On another host, omitting --port cannot help, so this raises a more specific error first.
                _wait_until_healthy(port, prefect_directory)
                raise EmpathflowError(
                    f"The workspace's server is already running on port {port}. Omit --port to use it, "
                    "or wait for the command that started it to exit."
                )
            yield port, auth_string
    finally:
        if process and not _has_clients(prefect_directory) and not isinstance(sys.exception(), KeyboardInterrupt):
            with suppress(subprocess.TimeoutExpired):  # a new client may have just connected
                process.wait(timeout=15)
        if process and process.poll() is None:
            threading.Thread(target=process.wait, daemon=True).start()


def _has_clients(prefect_directory: Path) -> bool:
    """Return whether any client holds the shared lock. A stopping server's exclusive lock does not count."""
    try:
        with acquire_file_lock(prefect_directory / CLIENTS_LOCK, wait=False):
            return False
    except BlockingIOError:
        return not is_locked(prefect_directory / CLIENTS_LOCK)


def _create_listening_socket(port: int | None) -> socket.socket:
    """Return a socket on `port`. For None, prefer `DEFAULT_PORT`, so that the UI's URL can be bookmarked."""
    try:
        return socket.create_server((HOST, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _create_listening_socket(0)
        raise EmpathflowError(
            f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). Choose another with --port."
        ) from error


def _start_server_process(prefect_directory: Path, auth_string: str, port: int | None) -> subprocess.Popen[bytes]:
    """Return a new server process. It inherits its socket and lock, so no other process can take them meanwhile."""
    log_path = prefect_directory / LOG_FILE
    with suppress(FileNotFoundError):  # keep the log that explains why the previous server exited
        if log_path.stat().st_size:
            log_path.replace(f"{log_path}.1")
    with (
        _create_listening_socket(port) as listener,
        acquire_file_lock(prefect_directory / RUNNING_LOCK) as lock_descriptor,
        log_path.open("wb") as log_file,
    ):
        log.info("Starting the workspace's Prefect server")
        port = listener.getsockname()[1]
        (prefect_directory / PORT_FILE).write_text(str(port))
        (prefect_directory / INSTANCE_FILE).write_text(f"{secrets.token_hex(8)}@{quote(socket.gethostname())}")
        environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")},
            **NO_TELEMETRY_ENVIRONMENT,
            "no_proxy": "*",
            "EMPATHFLOW_CACHE": str(get_cache_directory().absolute()),
            "PREFECT_HOME": str(prefect_directory),
            "PREFECT_SERVER_API_AUTH_STRING": auth_string,
            "PREFECT_SERVER_CSRF_PROTECTION_ENABLED": "true",
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://{HOST}:{port}",
            "PREFECT_SERVER_UI_API_URL": "/api",  # so that it works through a tunnel too
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(prefect_directory / "ui"),
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
            "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
        }
        return subprocess.Popen(
            [sys.executable, "-P", "-c", SERVER_SCRIPT, str(listener.fileno())],
            cwd=prefect_directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            pass_fds=(listener.fileno(), lock_descriptor),
            start_new_session=True,  # it must survive Ctrl-C to record the flow run's final state
        )


def _wait_until_healthy(port: int, prefect_directory: Path) -> None:
    """Return once the workspace's server responds on `port`. Send no password: another program may own the port.

    The connection waits in the socket's backlog until the server is ready, and fails if the server exits.
    """
    log_path = prefect_directory / LOG_FILE
    instance_path = prefect_directory / INSTANCE_FILE
    instance_id = instance_path.read_text() if instance_path.exists() else ""
    try:
        with closing(HTTPConnection(HOST, port, timeout=STARTUP_TIMEOUT_SECONDS)) as connection:
            connection.request("GET", "/api/health")
            if connection.getresponse().getheader(INSTANCE_HEADER, "") == instance_id:
                return
        cause = "another server uses that port"
    except TimeoutError as error:
        raise EmpathflowError(
            f"The Prefect server did not respond within {STARTUP_TIMEOUT_SECONDS} s; see {log_path}."
        ) from error
    except (OSError, HTTPException) as error:
        cause = str(error)
    if not _is_still_running(prefect_directory):
        raise EmpathflowError(
            f"The Prefect server did not start ({cause}); see {log_path}.\n"
            f"If that reports a damaged database, delete {prefect_directory} while no command uses the workspace. "
            "This loses only the history of flow runs."
        )
    hostname = unquote(instance_id.partition("@")[2]) or "HOST"
    raise EmpathflowError(
        f"The workspace's Prefect server is running on {hostname}, and this host or container cannot reach it at "
        f"{HOST}:{port} ({cause}).\n"
        "Run the command there, or in that network namespace, or wait until the server stops. "
        "Or use it through a tunnel from a free local port:\n"
        f"  ssh -fN -L LOCAL_PORT:{HOST}:{port} {hostname}\n"
        f"  export PREFECT_API_URL=http://{HOST}:LOCAL_PORT/api\n"
        f'  export PREFECT_API_AUTH_STRING="empathflow:$(cat {shlex.quote(str(prefect_directory / PASSWORD_FILE))})"'
    )


def _is_still_running(prefect_directory: Path) -> bool:
    """Return whether a server holds its lock after a delay, as an exiting server closes its socket first."""
    time.sleep(EXIT_DELAY_SECONDS)
    return is_locked(prefect_directory / RUNNING_LOCK)
