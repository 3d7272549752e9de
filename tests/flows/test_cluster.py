import json
import subprocess
import sys

import pytest

from empathflow.pipeline.storage.versions import open_current_snapshot
from tests.support.builds import SAMPLE_SOURCES, build_tables
from tests.support.commands import format_source_options, run_cli, wait_until

# Each shard creates a marker file. The worker that removes `kill-request` kills_worker itself during that shard.
PRELOAD = """
import os, pathlib, signal, uuid
from empathflow.pipeline.graphs import context_graphs

def build_context_graphs(*args, original=context_graphs.build_context_graphs, **kwargs):
    pathlib.Path(f"shard-{os.getpid()}-{uuid.uuid4()}").touch()
    try:
        os.unlink("kill-request")
    except FileNotFoundError:
        return original(*args, **kwargs)
    os.kill(os.getpid(), signal.SIGKILL)

def dask_setup(worker):
    context_graphs.build_context_graphs = build_context_graphs
"""


@pytest.fixture
def cluster(tmp_path):
    (directory := tmp_path / "cluster").mkdir()
    (directory / "preload.py").write_text(PRELOAD)
    shared_options = (
        "--scheduler-file",
        "scheduler.json",
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    )

    def start_dask(*arguments):
        return subprocess.Popen([sys.executable, "-m", "dask", *arguments, *shared_options], cwd=directory)

    scheduler = start_dask("scheduler", "--port", "0")
    workers = [start_dask("worker", "--no-nanny", "--nthreads", "1", "--preload", "preload.py") for _ in range(2)]
    try:
        wait_until(lambda: (file := directory / "scheduler.json").exists() and file.read_text().endswith("}"))
        yield json.loads((directory / "scheduler.json").read_text())["address"], directory, workers
    finally:
        for process in (scheduler, *workers):
            process.kill()
            process.wait()


@pytest.fixture
def dialogues(tmp_path):
    """A corpus that is large enough for several shards."""
    (directory := tmp_path / "dialogues").mkdir()
    for file in SAMPLE_SOURCES["dialogues"].iterdir():
        header, *rows = file.read_text().splitlines()
        (directory / file.name).write_text(
            "\n".join([header, *(f"{copy}-{row}" for copy in range(150) for row in rows)])
        )
    return directory


def get_digests(version):
    return {name: record["digest"] for name, record in version.tables.items()}


@pytest.mark.parametrize("kills_worker", [False, pytest.param(True, marks=pytest.mark.long)])
def test_cluster_build_equals_a_local_build_even_if_a_worker_is_killed(tmp_path, ui, cluster, dialogues, kills_worker):
    address, directory, workers = cluster
    dialogues = dialogues if kills_worker else SAMPLE_SOURCES["dialogues"]
    expected = get_digests(build_tables(tmp_path / "local", dialogues=dialogues))
    workspace = tmp_path / "workspace"
    arguments = ("build", "-w", workspace, "--force", "--set", f"cluster.address={address}")

    run_cli(*arguments, *format_source_options(dialogues=dialogues), env=ui.env)
    assert get_digests(open_current_snapshot(workspace)) == expected
    if not kills_worker:
        assert list(directory.glob("shard-*"))
        return
    assert {int(marker.name.split("-")[1]) for marker in directory.glob("shard-*")} == {
        worker.pid for worker in workers
    }

    (directory / "kill-request").touch()
    run_cli(*arguments, env=ui.env)
    assert sorted(str(worker.poll()) for worker in workers) == ["-9", "None"]
    assert (open_current_snapshot(workspace).number, get_digests(open_current_snapshot(workspace))) == (2, expected)

    (directory / "kill-request").touch()
    assert "has no workers" in run_cli(*arguments, "--set", "cluster.wait_seconds=2", env=ui.env, fails=True).stderr
    assert open_current_snapshot(workspace).number == 2


def test_build_reports_an_unreachable_scheduler(tmp_path, ui, closed_port):
    settings = ("--set", f"cluster.address=tcp://127.0.0.1:{closed_port}", "--set", "cluster.wait_seconds=1")
    assert (
        "No Dask scheduler answers"
        in run_cli("build", "-w", tmp_path, *format_source_options(), *settings, env=ui.env, fails=True).stderr
    )
