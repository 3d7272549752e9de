"""End-to-end test drivers: CLI commands in subprocesses, and a client of the API of `empathflow ui`."""

import json
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil

from tests.support.builds import SAMPLE_SOURCES

TINY_CONFIG_TOML = "[network]\nwidth = 16\nhead_width = 4\nfeed_forward = 16\ndecoder_layers = 1\n[train]\nepochs = 2\n"
TERMINAL_STATES = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
FORKSERVER_CONTEXT = multiprocessing.get_context("forkserver")
FORKSERVER_CONTEXT.set_forkserver_preload(["tests.support.fork_server", __name__])


class CliProcess:
    """A CLI command in a subprocess: a new interpreter if `fresh`, or else a fork with the libraries preloaded.

    `stdout` reads the command's stdout, and also its stderr if `errors`. `files` are paths that replace stdin, stdout
    and stderr, in that order.
    """

    def __init__(self, *arguments, env=None, fresh=False, cwd=None, errors=False, files=()):
        environment = {**os.environ, **(env or {})}
        argv = [str(argument) for argument in arguments]
        reader, writer = FORKSERVER_CONTEXT.Pipe(duplex=False)
        child_arguments = (argv, environment, cwd or Path.cwd(), fresh, writer, errors, files)
        with reader, writer:
            self._process = FORKSERVER_CONTEXT.Process(target=run_child_process, args=child_arguments)
            self._process.start()
            self.pid = self._process.pid
            self.stdout = os.fdopen(os.dup(reader.fileno()))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.stdout:
            has_exited = self.wait() is not None
        self.kill()
        assert has_exited

    def wait(self, timeout_seconds=240):
        """Return the exit code, or None if the process is still running after `timeout_seconds`."""
        self._process.join(timeout_seconds)
        return self._process.exitcode

    def kill(self, signal_number=signal.SIGKILL):
        if self.wait(0) is None:
            os.kill(self.pid, signal_number)


def run_child_process(arguments, environment, cwd, fresh, output, errors, files):
    for descriptor in (1, 2) if errors else (1,):
        os.dup2(output.fileno(), descriptor)
    output.close()
    for descriptor, path in enumerate(files):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
    os.chdir(cwd)
    if fresh:
        os.execve(sys.executable, [sys.executable, "-m", "empathflow", *arguments], environment)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    sys.stdin = os.fdopen(0)
    runpy.run_module("empathflow", run_name="__main__")


def run_cli(*arguments, fails=False, stdin="", **options):
    """Run a command and return its `CompletedProcess`. Assert that it fails only if `fails`, with no traceback."""
    with tempfile.TemporaryDirectory() as directory:
        files = [Path(directory, name) for name in ("stdin", "stdout", "stderr")]
        files[0].write_text(stdin)
        with CliProcess(*arguments, files=files, **options) as command:
            pass
        result = subprocess.CompletedProcess(arguments, command.wait(), *(path.read_text() for path in files[1:]))
    assert bool(result.returncode) == fails, result.stderr
    assert "Traceback" not in result.stderr
    return result


def format_source_options(**sources):
    return [f"--{name}={path}" for name, path in (SAMPLE_SOURCES | sources).items()]


def write_config(workspace, sources, extra_toml=""):
    workspace.mkdir(exist_ok=True)
    lines = "".join(f"{name} = {json.dumps(str(path))}\n" for name, path in sources.items())
    (workspace / "empathflow.toml").write_text(f"[sources]\n{lines}{TINY_CONFIG_TOML}{extra_toml}")


def wait_until(condition, timeout_seconds=180):
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition is still false after {timeout_seconds} s"
        time.sleep(0.2)
    return value


def find_workspace_processes(workspace):
    """Return the processes whose working directory or an environment variable is a path within `workspace`."""

    def uses_workspace(process):
        paths = [process.info["cwd"] or "", *(process.info["environ"] or {}).values()]
        return any(path.startswith(str(workspace)) for path in paths)

    return [process for process in psutil.process_iter(["cwd", "environ"]) if uses_workspace(process)]


class UiClient:
    """A client of the Prefect API of a running `empathflow ui`."""

    def __init__(self, workspace, process, address, auth_string):
        self.workspace = workspace
        self.process = process
        self.address = address
        self.auth_string = auth_string
        self.csrf_headers = None
        self.env = {"PREFECT_API_URL": f"{address}/api", "PREFECT_API_AUTH_STRING": auth_string}

    def call_api(self, method, path, body=None):
        with httpx.Client(
            base_url=f"{self.address}/api", auth=tuple(self.auth_string.split(":")), timeout=60
        ) as client:
            if not self.csrf_headers:
                token = client.get("/csrf-token", params={"client": str(id(self))}).json()["token"]
                self.csrf_headers = {"Prefect-Csrf-Token": token, "Prefect-Csrf-Client": str(id(self))}
            response = client.request(method, path, json=body, headers=self.csrf_headers).raise_for_status()
        return response.json() if response.content else None

    def get_deployment(self, flow, label=None):
        return self.call_api("GET", f"/deployments/name/{flow}/{label or flow}")

    def submit_flow_run(self, flow, label=None, **parameters):
        path = f"/deployments/{self.get_deployment(flow, label)['id']}/create_flow_run"
        return self.call_api("POST", path, {"parameters": parameters})["id"]

    def get_state(self, run_id):
        return self.call_api("GET", f"/flow_runs/{run_id}")["state"]

    def wait_for_terminal_state(self, run_id):
        return wait_until(lambda: (state := self.get_state(run_id))["type"] in TERMINAL_STATES and state)

    def list_flow_runs(self, flow, *states):
        filters = {"flow_runs": {"state": {"type": {"any_": states}}}, "flows": {"name": {"any_": [flow]}}}
        return self.call_api("POST", "/flow_runs/filter", filters | {"sort": "EXPECTED_START_TIME_ASC"})

    def get_artifacts(self, run_id):
        artifacts = self.call_api("POST", "/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [run_id]}}})
        return {
            artifact["key"]: json.loads(artifact["data"]) if artifact["type"] == "table" else artifact["data"]
            for artifact in artifacts
        }

    def get_logs(self, run_id):
        entries = self.call_api("POST", "/logs/filter", {"logs": {"flow_run_id": {"any_": [run_id]}}})
        return "\n".join(entry["message"] for entry in entries)


@contextmanager
def start_ui(workspace, *options, server=None, env=None, errors=False):
    """Run `empathflow ui` and yield its client. It uses the server of the client `server`, or else a free port."""
    env = (server.env if server else {}) | (env or {})
    with CliProcess("ui", "-w", workspace, "--port", 0, *options, env=env, fresh=True, errors=errors) as process:
        try:
            address = next((line.split()[1] for line in process.stdout if line.startswith("Address: ")), "")
            auth_string = server.auth_string if server else process.stdout.readline().removeprefix("Login: ").strip()
            assert address.startswith("http://127.0.0.1:")
            yield UiClient(workspace, process, address, auth_string)
        finally:
            process.kill(signal.SIGINT)
