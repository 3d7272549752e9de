import json
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from empathflow import Workspace
from empathflow.pipeline.build.registry import BUILD_TABLES
from empathflow.pipeline.storage.config_file import load_config
from empathflow.pipeline.storage.versions import open_current_snapshot
from tests.support.builds import SAMPLE_SOURCES, copy_sample
from tests.support.commands import CliProcess, format_source_options, run_cli, wait_until


def test_build_flow_reports_rebuilds_and_fails_end_to_end(tmp_path, ui):
    sources = copy_sample(tmp_path / "sources")
    workspace_options = ("-w", tmp_path)
    with sources["vad"].open("a") as lexicon:
        lexicon.write("<b>odd</b>\thigh\t0.5\t0.5\n")
    result = run_cli("build", *workspace_options, *format_source_options(**sources), env=ui.env)
    assert "1 input rows were rejected" in result.stderr
    assert Workspace(tmp_path).query("select source, line from rejects").rows() == [("vad", 287)]

    run = ui.list_flow_runs("build", "COMPLETED")[-1]["id"]

    def list_completed_tasks():
        task_runs = ui.call_api("POST", "/task_runs/filter", {"flow_runs": {"id": {"any_": [run]}}})
        return {task["name"] for task in task_runs if task["state_type"] == "COMPLETED"}

    wait_until(lambda: list_completed_tasks() >= set(BUILD_TABLES))
    artifacts = ui.get_artifacts(run)
    assert "samples --> graphs" in artifacts["tables"]
    assert "| lexicon | 285 | 1 | it was never built |" in artifacts["tables"]
    assert "| concepts | 22 | edges of low confidence |" in artifacts["tables"]
    assert {"check": "rejects", "status": "pass"}.items() <= next(
        row for row in artifacts["checks"] if row["check"] == "rejects"
    ).items()

    rebuilt = run_cli("build", *workspace_options, "--set", "knowledge.per_word=2", env=ui.env).stderr
    assert "Made concepts, as knowledge.per_word changed" in rebuilt
    assert "Made edges" not in rebuilt
    assert load_config(tmp_path).knowledge.per_word == 2

    script = "import sys, empathflow; empathflow.Workspace(sys.argv[1]).build(); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert not {"prefect", "polars", "torch"} & set(imported.stdout.split())

    settings = (tmp_path / "empathflow.toml").read_text()
    failed = run_cli(
        "build",
        *workspace_options,
        "--vad",
        sources["vectors"],
        "--set",
        "knowledge.per_word=3",
        env=ui.env,
        fails=True,
    )
    assert f"{sources['vectors']} does not look like the NRC VAD lexicon" in failed.stderr
    assert "does not look like" in ui.list_flow_runs("build", "FAILED")[-1]["state"]["message"]

    sources["vad"].write_text("".join(sources["vad"].read_text().splitlines(keepends=True)[:100]))
    assert "drift" in run_cli("build", *workspace_options, env=ui.env, fails=True).stderr
    assert (open_current_snapshot(tmp_path).number, (tmp_path / "empathflow.toml").read_text()) == (2, settings)
    run_cli("build", *workspace_options, "--accept-drift", env=ui.env)
    history = "select version, status from check_results where name = 'drift' or version = 3 order by checked_at"
    rows = json.loads(run_cli("query", *workspace_options, history, "--format", "json").stdout)
    assert rows[:2] == [{"version": None, "status": "error"}, {"version": 3, "status": "pass"}]


def test_concurrent_builds_publish_sequentially(tmp_path, ui):
    overrides = ("knowledge.per_word=2", "knowledge.per_dialogue=3")
    first, second = (
        CliProcess("build", "-w", tmp_path, *format_source_options(), "--set", override, env=ui.env)
        for override in overrides
    )
    with first, second:
        assert (first.wait(), second.wait()) == (0, 0)
    version = open_current_snapshot(tmp_path)
    assert (version.number, version.settings.knowledge.per_word, version.settings.knowledge.per_dialogue) == (2, 2, 3)
    assert load_config(tmp_path).knowledge == version.settings.knowledge
    assert all(result.status == "pass" for result in Workspace(tmp_path).check())


def test_url_credentials_are_used_but_stored_only_in_the_settings(tmp_path, ui):
    requests = []

    class RecordingHandler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append((self.path, self.headers["Authorization"]))

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(RecordingHandler, directory=SAMPLE_SOURCES["vad"].parent)
    ) as server:
        Thread(target=server.serve_forever).start()
        url = f"http://me:s3cret@127.0.0.1:{server.server_port}/vad.txt?token=s3cret"
        try:
            result = run_cli("build", "-w", tmp_path, *format_source_options(vad=url), env=ui.env)
        finally:
            server.shutdown()
    assert requests[0] == ("/vad.txt?token=s3cret", "Basic bWU6czNjcmV0")
    assert load_config(tmp_path).sources.vad == url
    run = ui.list_flow_runs("build", "COMPLETED")[-1]
    assert "s3cret" not in f"{result.stderr} {open_current_snapshot(tmp_path).manifest} {run} {ui.get_logs(run['id'])}"


def test_build_reports_an_unreachable_server(tmp_path, closed_port):
    env = {"PREFECT_API_URL": f"http://127.0.0.1:{closed_port}/api", "PREFECT_CLIENT_MAX_RETRIES": "0"}
    assert (
        "does not answer"
        in run_cli("build", "-w", tmp_path, *format_source_options(), env=env, fails=True, fresh=True).stderr
    )
