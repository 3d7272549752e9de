"""No text of a source file may reach Prefect's database."""

import re
import subprocess
import sys

import pytest

from tests.support.builds import copy_sample
from tests.support.commands import format_source_options, run_cli, start_ui, write_config

MARKER = "zq7marker"


def read_database(ui):
    """Return the bytes of the database and its WAL. The WAL is read first, as a checkpoint moves pages out of it."""
    return b"".join((ui.workspace / "prefect" / name).read_bytes() for name in ("prefect.db-wal", "prefect.db"))


def assert_marker_not_stored(ui, run):
    database = read_database(ui)
    assert run["name"].encode() in database
    assert database.count(MARKER.encode()) == 0


@pytest.fixture
def sources(tmp_path):
    return copy_sample(tmp_path / "sources")


def test_build_error_quotes_the_first_line_only_in_the_terminal(tmp_path, ui, sources):
    sources["vad"].write_text(f"{MARKER} is a private line\nand this is another\n")
    assert MARKER in run_cli("build", "-w", tmp_path, *format_source_options(**sources), env=ui.env, fails=True).stderr
    run = ui.list_flow_runs("build", "FAILED")[-1]
    assert_marker_not_stored(ui, run)
    assert f"{sources['vad']} does not look like the NRC VAD lexicon" in run["state"]["message"]
    assert "The full message is in the output of" in run["state"]["message"]


def test_build_keeps_headers_and_rejected_lines_out_of_logs_and_artifacts(tmp_path, ui, sources):
    sources["dialogues"] = tmp_path / "chats.csv"
    rows = (f"{index // 2},{'ab'[index % 2]},I saw dog number {index},x\n" for index in range(80))
    sources["dialogues"].write_text(f"dialogue_id,speaker,text,{MARKER}_header\n{''.join(rows)}")
    with sources["vad"].open("a") as lexicon:
        lexicon.write(f"{MARKER}_reject\thigh\t0.5\t0.5\n")
    write_config(tmp_path, sources, '[checks.rejects]\nlevel = "warning"\nthreshold = 0\n')
    (tmp_path / "checks").mkdir()
    (tmp_path / "checks" / "raw_lines.sql").write_text("select raw as content from rejects")
    stderr = run_cli("build", "-w", tmp_path, env=ui.env, fails=True).stderr
    assert f"{MARKER}_header" in stderr
    assert f"{MARKER}_reject" in stderr
    run = ui.list_flow_runs("build", "FAILED")[-1]
    assert_marker_not_stored(ui, run)
    assert "raw_lines" in {row["check"] for row in ui.get_artifacts(run["id"])["checks"]}
    assert "Made utterances, as it was never built: 80 rows" in ui.get_logs(run["id"])


def test_ui_stores_ordinary_errors_and_logs_unredacted(tmp_path, ui, sources):
    write_config(tmp_path, sources)
    run_cli("build", "-w", tmp_path, env=ui.env)
    run_cli("build", "-w", tmp_path, "--set", "samples.max_history_tokens=50", env=ui.env)
    logs = ui.get_logs(ui.list_flow_runs("build", "COMPLETED")[-1]["id"])
    assert "Made graphs, as samples" in logs
    assert "[...]" not in logs
    with start_ui(tmp_path, "--only", "evaluate", "--only", "sweep", "--label", "unredacted", server=ui):
        run_ids = [
            ui.submit_flow_run("evaluate", "unredacted"),
            ui.submit_flow_run("sweep", "unredacted", setting="knowledge.per_wrd"),
        ]
        evaluate_message, sweep_message = (ui.wait_for_terminal_state(run_id)["message"] for run_id in run_ids)
    assert evaluate_message.endswith("EmpathflowError: No run has finished yet. Train one first.")
    assert sweep_message.endswith("Unknown setting 'knowledge.per_wrd'. Did you mean 'knowledge.per_word'?")


def test_unmasked_workspace_stores_no_dialogue_text_or_examples(tmp_path, ui, sources):
    sources["dialogues"] = tmp_path / "chats.csv"
    rows = [f"{MARKER}{index // 2},{'ab'[index % 2]},{MARKER} saw dog {index}\n" for index in range(200)]
    sources["dialogues"].write_text(f"dialogue_id,speaker,text\n{''.join(rows)}")
    write_config(tmp_path, sources, "[corpus]\nmask = false\n")
    run_cli("build", "-w", tmp_path, env=ui.env)
    run_cli("train", "-w", tmp_path, "--set", "train.model=transformer", "--max-steps", 1, env=ui.env)
    artifacts = ui.get_artifacts(ui.list_flow_runs("train", "COMPLETED")[-1]["id"])
    assert ("metrics" in artifacts, "sample-replies" in artifacts) == (True, False)

    sources["dialogues"].write_text(f"dialogue_id,speaker,text\n{''.join(rows[:150])}")
    assert MARKER in run_cli("build", "-w", tmp_path, env=ui.env, fails=True).stderr
    run = ui.list_flow_runs("build", "FAILED")[-1]
    assert "drift: 0.25, which violates the threshold 0.1" in run["state"]["message"]
    (drift,) = (row for row in ui.get_artifacts(run["id"])["checks"] if row["check"] == "drift")
    assert (drift["figure"], drift["threshold"]) == ("0.25", "0.1")
    assert_marker_not_stored(ui, run)


FAILING_BUILD_SCRIPT = """
import sys
import empathflow
from empathflow.pipeline.build.executor import Build

Build._build_table = lambda *_: int(open(sys.argv[2]).read())
try:
    empathflow.Workspace(sys.argv[1]).build()
except ValueError as error:
    print(error)
"""


def test_unexpected_exception_reaches_only_the_python_caller(tmp_path, ui, sources, monkeypatch):
    write_config(tmp_path, sources)
    (tmp_path / "line.txt").write_text(MARKER)
    for name, value in ui.env.items():
        monkeypatch.setenv(name, value)
    output = subprocess.check_output(
        [sys.executable, "-c", FAILING_BUILD_SCRIPT, tmp_path, tmp_path / "line.txt"], text=True
    )
    assert output == f"invalid literal for int() with base 10: '{MARKER}'\n"
    run = ui.list_flow_runs("build", "FAILED")[-1]
    assert_marker_not_stored(ui, run)
    assert re.search(r"Table \w+: ValueError", run["state"]["message"])
