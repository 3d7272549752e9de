"""The connection limits that `serve` and `rate serve` share, on a loopback server with lowered limits."""

import json
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import httpx
import pytest

DESCRIPTOR_LIMIT = 128
SERVER_SCRIPT = f"""
import asyncio, resource, sys
from empathflow.web import connections, middleware, server

resource.setrlimit(resource.RLIMIT_NOFILE, ({DESCRIPTOR_LIMIT}, {DESCRIPTOR_LIMIT}))
middleware.BODY_TIMEOUT_SECONDS = float(sys.argv[1])
connections.CLIENT_TIMEOUT_SECONDS = 2 * float(sys.argv[1])
app = server.create_app_with_page("chat.html")
started = asyncio.Event()
released = asyncio.Event()

@app.get("/blocked")
async def wait_for_release():
    started.set()
    return await released.wait()

@app.get("/started")
async def wait_for_start():
    return await started.wait()

@app.get("/release")
async def release_request():
    released.set()

@app.get("/large")
async def get_large_response():
    return "x" * 2**24

with server.open_listener("127.0.0.1", 0) as listener:
    listener.serve(middleware.SecurityMiddleware(app, None))
"""
HEADERS = b"GET / HTTP/1.1\r\nHost: localhost\r\n"
STALLED_REQUESTS = {
    "idle": b"",
    "headers": HEADERS,
    "body": HEADERS + b"Content-Length: 10\r\n\r\n{",
    "second_headers": HEADERS + b"\r\n" + HEADERS,
    "rejected_body": HEADERS + b"Content-Length: 9999999\r\n\r\n{",
}


@contextmanager
def run_server(tmp_path, timeout_seconds):
    """Yield a function that opens a connection and sends bytes, and an HTTP client. The log must stay empty."""
    command = [sys.executable, "-c", SERVER_SCRIPT, str(timeout_seconds)]
    with ExitStack() as stack:
        log_file = stack.enter_context((tmp_path / "log").open("w"))
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log_file, text=True))
        stack.callback(process.send_signal, signal.SIGTERM)
        url = process.stdout.readline().split()[1]
        client = stack.enter_context(httpx.Client(base_url=url, timeout=20, trust_env=False))

        def open_connection(data):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", client.base_url.port), 20))
            connection.sendall(data)
            return connection

        yield open_connection, client
    assert (tmp_path / "log").read_text()[:2000] == ""


def read_until_closed(connection):
    received = bytearray()
    with suppress(ConnectionResetError):
        while data := connection.recv(2**20):
            received += data
    return bytes(received)


def open_blocked_request(open_connection, client):
    connection = open_connection(b"GET /blocked HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
    assert client.get("/started").json() is True
    return connection


def test_server_evicts_stalled_connections_beyond_the_descriptor_limit(tmp_path):
    with run_server(tmp_path, timeout_seconds=3600) as (open_connection, client):
        blocked = open_blocked_request(open_connection, client)
        for data in [*STALLED_REQUESTS.values(), b"not HTTP\r\n\r\n"]:
            for _ in range(DESCRIPTOR_LIMIT + 6):
                open_connection(data)
            assert client.get("/", headers={"Connection": "close"}).status_code == 200
        client.get("/release")
        assert read_until_closed(blocked).endswith(b"true")


def test_server_times_out_stalled_clients_but_not_slow_routes(tmp_path):
    with run_server(tmp_path, timeout_seconds=1) as (open_connection, client):
        blocked = open_blocked_request(open_connection, client)
        unread = open_connection(b"GET /large HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert unread.recv(12) == b"HTTP/1.1 200"
        connections = {name: open_connection(data) for name, data in STALLED_REQUESTS.items()}
        responses = {name: read_until_closed(connection) for name, connection in connections.items()}
        assert {name: response[9:12] for name, response in responses.items()} == {
            "idle": b"",
            "headers": b"",
            "body": b"408",
            "second_headers": b"200",
            "rejected_body": b"413",
        }
        assert json.loads(responses["body"].partition(b"\r\n\r\n")[2])["error"]["code"] == "request_timeout"
        read_until_closed(open_connection(b""))  # one more timeout, which expires after that of `unread`
        assert len(read_until_closed(unread)) < 2**24
        client.get("/release")
        assert read_until_closed(blocked).endswith(b"true")


def test_server_aborts_unbounded_headers(tmp_path):
    with run_server(tmp_path, timeout_seconds=3600) as (open_connection, client):
        assert client.get("/", headers={"Cookie": "x" * 60_000}).status_code == 200
        with pytest.raises(ConnectionError):
            open_connection(HEADERS + b"Cookie: " + b"x" * 2**25)
