from datetime import UTC, datetime, timedelta

import pytest

from empathflow import Workspace
from empathflow.pipeline.storage.locks import acquire_file_lock
from empathflow.pipeline.storage.versions import open_current_snapshot
from tests.support.builds import SAMPLE_SOURCES, build_tables, copy_sample
from tests.support.commands import (
    TERMINAL_STATES,
    find_workspace_processes,
    run_cli,
    start_ui,
    wait_until,
    write_config,
)

FREQUENT_SCHEDULE_TOML = (
    '[schedules.refresh]\ncron = "* * * * * */12"\ntimezone = "Asia/Tokyo"\n'  # the sixth field is seconds
)


@pytest.mark.long
def test_refresh_schedule_retrains_on_a_changed_source_and_fails_on_a_truncated_one(tmp_path):
    sources = copy_sample(tmp_path / "sources")
    workspace = Workspace(tmp_path / "workspace")
    write_config(workspace.path, sources, FREQUENT_SCHEDULE_TOML)

    def list_finished_run_names():
        return [run["run"] for run in workspace.runs() if run["status"] == "finished"]

    def replace_text(path, text):
        path.with_name(".new").write_text(text)
        path.with_name(".new").replace(path)

    with start_ui(workspace.path) as ui:
        assert ui.get_deployment("refresh")["schedules"][0]["schedule"]["timezone"] == "Asia/Tokyo"
        wait_until(list_finished_run_names)

        replace_text(sources["vad"], sources["vad"].read_text() + "\n")
        wait_until(
            lambda: any(
                "graphs have not changed" in ui.get_logs(run["id"]) for run in ui.list_flow_runs("refresh", "COMPLETED")
            )
        )
        wait_until(lambda: open_current_snapshot(workspace.path).number == 2)

        train_path = sources["dialogues"] / "train.csv"
        replace_text(train_path, train_path.read_text() + "new,1,sad,x,1,I lost my keys.,,\nnew,2,sad,x,2,Oh no.,,\n")
        wait_until(lambda: len(list_finished_run_names()) == 2)
        assert workspace.query("select count(*) from samples").item() == 325

        replace_text(sources["conceptnet"], sources["conceptnet"].read_text()[:20_000])
        (failed_run, *_) = wait_until(lambda: ui.list_flow_runs("refresh", "FAILED"))
        assert "conceptnet.csv looks truncated" in failed_run["state"]["message"]
        assert (open_current_snapshot(workspace.path).number, len(list_finished_run_names())) == (3, 2)

        write_config(workspace.path, sources)
        wait_until(lambda: not ui.get_deployment("refresh")["schedules"])
    assert ui.process.wait() == 0
    wait_until(lambda: not find_workspace_processes(workspace.path), timeout_seconds=5)


@pytest.mark.long
def test_runner_keeps_one_late_run_after_downtime_and_prevents_overlap(tmp_path, ui):
    """Simulate a second machine, which serves a labelled deployment to an external server."""
    write_config(tmp_path, SAMPLE_SOURCES)
    build_tables(tmp_path)
    options = ("--only", "check", "--label", "second")
    with start_ui(tmp_path, *options, server=ui) as killed_ui:
        deployment_id = ui.get_deployment("check", "second")["id"]
        killed_ui.process.kill()

    def create_scheduled_run(state, minutes_late=0):
        scheduled_time = (datetime.now(UTC) - timedelta(minutes=minutes_late)).isoformat()
        run = {
            "state": {"type": state, "state_details": {"scheduled_time": scheduled_time}},
            "tags": ["auto-scheduled"],
        }
        return ui.call_api("POST", f"/deployments/{deployment_id}/create_flow_run", run)["id"]

    late_run_ids = [create_scheduled_run("SCHEDULED", minutes) for minutes in range(1, 6)]
    orphaned_run_id = create_scheduled_run("PENDING")
    write_config(tmp_path, SAMPLE_SOURCES, '[schedules."check@second"]\ncron = "* * * * * */10"\n')
    with start_ui(tmp_path, *options, server=ui):
        assert {
            run["id"] for run in ui.list_flow_runs("check", "SCHEDULED", "PENDING", "RUNNING", *TERMINAL_STATES)
        } & set(late_run_ids) == {late_run_ids[0]}
        assert ui.get_state(orphaned_run_id)["type"] == "CRASHED"
        with acquire_file_lock(tmp_path / "prefect" / "check@second.lock"):  # simulates an active run
            manual_run_id = ui.submit_flow_run("check", "second")
            wait_until(lambda: "Waiting for the previous check" in ui.get_logs(manual_run_id))
            wait_until(
                lambda: [run for run in ui.list_flow_runs("check", "CANCELLED") if run["state_name"] == "Skipped"]
            )
            assert ui.get_state(manual_run_id)["type"] == "RUNNING"
        assert ui.wait_for_terminal_state(manual_run_id)["type"] == "COMPLETED"
    assert ui.get_deployment("check", "second")["paused"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[schedules.build]\ncron = "at night"', "[schedules.build]: "),
        ('[schedules.build]\ncron = "0 3 * * *"\ntimezone = "Paris"', "Paris"),
        ('[schedules.rebuild]\ncron = "0 3 * * *"', "Did you mean 'build'"),
    ],
)
def test_ui_rejects_an_invalid_schedule(tmp_path, ui, text, message):
    (tmp_path / "empathflow.toml").write_text(text)
    assert message in run_cli("ui", "-w", tmp_path, "--label", "third", env=ui.env, fails=True).stderr
