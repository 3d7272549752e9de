import signal
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from empathflow.pipeline.storage.locks import acquire_file_lock
from empathflow.pipeline.storage.versions import open_current_snapshot
from tests.flows.test_source_text import read_database
from tests.support.builds import SAMPLE_SOURCES
from tests.support.commands import format_source_options, run_cli, start_ui, write_config


@contextmanager
def run_http_server(body=b""):
    """Yield the port and the requests of a server that responds to each GET with `body`, also as a proxy."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_request(self, *_):
            requests.append((self.path, self.headers["Authorization"]))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever).start()
        try:
            yield server.server_port, requests
        finally:
            server.shutdown()


def assert_second_host_build_fails(workspace, port):
    """Simulate a second host: the running server's lock is held, but that server is not reachable on `port`."""
    (prefect_directory := workspace / "prefect").mkdir()
    files = {"port": str(port), "instance": "0123@first-host", "server.log": "live", "prefect.db": "live"}
    for name, text in files.items():
        (prefect_directory / name).write_text(text)
    with acquire_file_lock(prefect_directory / "running.lock"):
        stderr = run_cli("build", "-w", workspace, *format_source_options(), fails=True).stderr
    assert "delet" not in stderr.lower()
    assert "is running on first-host" in stderr
    assert f"ssh -fN -L LOCAL_PORT:127.0.0.1:{port} first-host" in stderr
    assert {name: (prefect_directory / name).read_text() for name in files} == files


def test_second_host_error_names_the_server_host(tmp_path, closed_port):
    assert_second_host_build_fails(tmp_path, closed_port)


def test_second_host_sends_no_password_to_another_server_on_that_port(tmp_path):
    with run_http_server() as (port, requests):
        assert_second_host_build_fails(tmp_path, port)
    assert requests == [("/api/health", None)]


@pytest.mark.parametrize(("auth_string", "api_key"), [("empathflow:wrong", ""), ("", "wrong")])
def test_build_reports_invalid_credentials_without_printing_them(tmp_path, ui, auth_string, api_key):
    env = {"PREFECT_API_URL": ui.env["PREFECT_API_URL"]}
    env |= {"PREFECT_API_AUTH_STRING": auth_string} if auth_string else {"PREFECT_API_KEY": api_key}
    stderr = run_cli("build", "-w", tmp_path, *format_source_options(), env=env, fails=True).stderr
    assert "refused the credentials (HTTP 401)" in stderr
    assert "wrong" not in stderr


def test_local_build_ignores_proxy_variables(tmp_path, closed_port):
    env = {"all_proxy": f"socks5://127.0.0.1:{closed_port}", "no_proxy": "::1/128"}
    env["HTTPS_PROXY"] = f"unsupported://127.0.0.1:{closed_port}"
    run_cli("build", "-w", tmp_path, *format_source_options(), env=env)
    assert open_current_snapshot(tmp_path).number == 1


def test_ui_child_process_ignores_proxy_variables(tmp_path, ui, closed_port):
    write_config(tmp_path, SAMPLE_SOURCES)
    env = {"all_proxy": f"socks5://127.0.0.1:{closed_port}", "no_proxy": "::1/128"}
    with start_ui(tmp_path, "--only", "build", "--label", "socks", server=ui, env=env):
        assert ui.wait_for_terminal_state(ui.submit_flow_run("build", "socks"))["type"] == "COMPLETED"
    assert open_current_snapshot(tmp_path).number == 1


def test_ui_child_process_downloads_through_the_proxy_and_prints_the_full_error(tmp_path, ui, closed_port):
    url = f"http://127.0.0.1:{closed_port}/vad.txt"
    write_config(tmp_path, SAMPLE_SOURCES | {"vad": url})
    with run_http_server(b"zq8marker is a private line\nand this is another\n") as (port, requests):
        env = {"http_proxy": f"http://127.0.0.1:{port}", "no_proxy": ""}
        with start_ui(tmp_path, "--only", "build", "--label", "proxy", server=ui, env=env, errors=True) as client:
            state = ui.wait_for_terminal_state(ui.submit_flow_run("build", "proxy"))
            assert {path for path, _ in requests} == {url}
            assert "does not look like the NRC VAD lexicon" in state["message"]
            assert "zq8marker" not in state["message"]
            client.process.kill(signal.SIGINT)
            assert "zq8marker" in client.process.stdout.read()
    assert b"zq8marker" not in read_database(ui)
