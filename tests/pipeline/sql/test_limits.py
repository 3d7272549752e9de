"""Queries that are too large to finish: streaming, the memory and spill limits, and SIGINT."""

import os
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from empathflow import EmpathflowError, Workspace
from tests.support.commands import wait_until

ENDLESS_ROWS = "select a.range as a, b.range as b from range(1000000000000) a, range(1) b"
ENDLESS_SUM = "select sum(hash(range)) from range(1000000000000)"
LARGE_AGGREGATION = "select count(distinct hash(range)) from range(5000000)"
UNINTERRUPTIBLE = "select levenshtein(repeat('a', 1000000), repeat('b', 1000000))"
TIMEOUT_SECONDS = 30


@pytest.fixture
def workspace(sample_snapshot, tmp_path):
    return Workspace(shutil.copytree(sample_snapshot.directory.parents[1], tmp_path / "workspace"))


@contextmanager
def run_python(workspace, *arguments):
    """Yield a process whose temporary files go to the workspace's `tmp` directory, and kill it on exit."""
    (temporary_directory := workspace.path / "tmp").mkdir(exist_ok=True)
    with subprocess.Popen(
        [sys.executable, *arguments],
        env=os.environ | {"EMPATHFLOW_WORKSPACE": str(workspace.path), "TMPDIR": str(temporary_directory)},
        cwd=workspace.path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_execution(workspace, process):
    """Wait until the process has a DuckDB connection, and has then used CPU time in it."""
    wait_until(lambda: any((workspace.path / "tmp").iterdir()))
    start_seconds = psutil.Process(process.pid).cpu_times().user
    wait_until(lambda: psutil.Process(process.pid).cpu_times().user > start_seconds + 0.3)


def interrupt_process(process):
    process.send_signal(signal.SIGINT)
    process.wait(TIMEOUT_SECONDS)
    return process.returncode, process.stderr.read()


def test_query_table_format_stops_after_the_rows_shown(workspace):
    with run_python(workspace, "-m", "empathflow", "query", ENDLESS_ROWS) as process:
        output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
    assert [line.split() for line in output.splitlines()[2:]] == [[str(index), "0"] for index in range(1000)]
    assert (process.returncode, errors.startswith("Only the first 1,000 rows")) == (0, True)


@pytest.mark.parametrize(("output_format", "first_row"), [("csv", "0,0\n"), ("json", '{"a":0,"b":0},\n')])
def test_query_streams_and_exits_on_interrupt_with_stdout_blocked(workspace, output_format, first_row):
    with run_python(workspace, "-m", "empathflow", "query", ENDLESS_ROWS, "--format", output_format) as process:
        assert select.select([process.stdout], [], [], TIMEOUT_SECONDS)[0]
        assert [process.stdout.readline() for _ in range(2)][1] == first_row
        assert interrupt_process(process) == (130, "")


@pytest.mark.parametrize(
    "arguments",
    [("query", ENDLESS_SUM), ("export", "rows.csv", "--query", ENDLESS_SUM), ("check",)],
    ids=lambda arguments: arguments[0],
)
def test_command_exits_and_cleans_up_on_interrupt(workspace, arguments):
    (workspace.path / "checks").mkdir(exist_ok=True)
    (workspace.path / "checks" / "endless.sql").write_text(ENDLESS_SUM)
    with run_python(workspace, "-m", "empathflow", *arguments) as process:
        wait_for_execution(workspace, process)
        assert interrupt_process(process) == (130, "")
    assert [*workspace.path.glob("tmp/*"), *workspace.path.glob("*rows.csv*")] == []


def test_query_exits_on_interrupt_inside_an_uninterruptible_function(workspace):
    with run_python(workspace, "-m", "empathflow", "query", UNINTERRUPTIBLE) as process:
        wait_for_execution(workspace, process)
        assert interrupt_process(process) == (130, "")


def test_query_exits_on_interrupt_during_startup(workspace):
    code = "from empathflow.__main__ import main; print(flush=True); main()"
    for attempt in range(15):
        with run_python(workspace, "-c", code, "query", ENDLESS_SUM) as process:
            process.stdout.readline()
            time.sleep(0.02 + attempt * 0.03)
            assert interrupt_process(process) == (130, "")


def test_workspace_query_raises_keyboard_interrupt_and_stays_usable(workspace):
    code = f"""
import empathflow, polars, pyarrow
try:
    empathflow.Workspace().query({ENDLESS_SUM!r})
except KeyboardInterrupt:
    print(empathflow.Workspace().query("select count(*) from edges").rows())
"""
    with run_python(workspace, "-c", code) as process:
        wait_for_execution(workspace, process)
        assert interrupt_process(process) == (0, "")
        assert process.stdout.read() == "[(343,)]\n"


def test_connection_has_default_limits(workspace):
    sql = "select parse_formatted_bytes(current_setting('{}'))"
    assert 0 < workspace.query(sql.format("memory_limit")).item() <= max(4 << 30, os.cpu_count() << 28)
    assert 0 < workspace.query(sql.format("max_temp_directory_size")).item() <= 16 << 30


def test_limits_apply_to_queries_exports_and_checks_and_can_be_raised(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("EMPATHFLOW_SQL_MEMORY", "50MB")
    monkeypatch.setenv("EMPATHFLOW_SQL_SPILL", "1MB")
    sql = f"from ({LARGE_AGGREGATION}) result(row_count) where row_count > 0"
    expected_hint = "raise EMPATHFLOW_SQL_MEMORY or EMPATHFLOW_SQL_SPILL"
    with pytest.raises(EmpathflowError, match=expected_hint):
        workspace.query(sql)
    with pytest.raises(EmpathflowError, match=expected_hint):
        workspace.export(tmp_path / "rows.csv", query=sql)
    (workspace.path / "checks").mkdir(exist_ok=True)
    (workspace.path / "checks" / "large.sql").write_text(sql)
    assert expected_hint in next(result for result in workspace.check() if result.name == "large").examples[0]
    monkeypatch.setenv("EMPATHFLOW_SQL_MEMORY", "2GB")
    assert workspace.query(sql).item() == 5_000_000


def test_workspace_query_rejects_a_result_over_the_memory_limit(workspace, monkeypatch):
    monkeypatch.setenv("EMPATHFLOW_SQL_MEMORY", "100MB")
    with pytest.raises(EmpathflowError, match="result exceeds the memory limit of 95 MiB"):
        workspace.query("from range(20000000)")


@pytest.mark.parametrize("size", ["plenty", "8", "-1GB", "1'GB"])
def test_invalid_limit_names_its_variable(workspace, monkeypatch, size):
    monkeypatch.setenv("EMPATHFLOW_SQL_SPILL", size)
    with pytest.raises(EmpathflowError, match=f"EMPATHFLOW_SQL_SPILL={size} is not"):
        workspace.query("select 1")
