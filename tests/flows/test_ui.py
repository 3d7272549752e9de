import re
import stat
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from playwright.sync_api import expect

from empathflow import Workspace
from empathflow.model.runs.record import RunRecord
from empathflow.pipeline.storage.locks import acquire_file_lock
from tests.support.browser import launch_chromium
from tests.support.builds import SAMPLE_SOURCES
from tests.support.commands import run_cli, wait_until, write_config

EPOCHS_LABEL = re.compile("^Epochs")


@pytest.fixture(scope="module")
def built_ui(ui):
    """Return `ui` after configuring and building its initially empty workspace while it is being served."""
    assert "has no tables yet" in ui.wait_for_terminal_state(ui.submit_flow_run("check"))["message"]
    write_config(ui.workspace, SAMPLE_SOURCES)
    wait_until(lambda: "network.width = 16" in ui.get_deployment("train")["description"])
    assert ui.wait_for_terminal_state(ui.submit_flow_run("build", knowledge={"per_word": 4}))["type"] == "COMPLETED"
    assert Workspace(ui.workspace).query("select max(rank) from concepts").item() == 4
    return ui


@pytest.fixture
def page(built_ui):
    external_urls = []

    def block_external_request(route):
        if route.request.url.startswith(built_ui.address):
            route.continue_()
        else:
            external_urls.append(route.request.url)
            route.abort()

    with launch_chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        page.route("**/*", block_external_request)
        yield page
    assert external_urls == []


def log_in(page, built_ui):
    page.goto(built_ui.address)
    page.locator("input").fill(built_ui.auth_string)
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="Deployments")).to_be_visible()


def submit_form(page):
    """Submit the open form and return the ID of its flow run."""
    page.get_by_role("button", name="Submit").click()
    page.get_by_text("View run").click()
    page.wait_for_url("**/runs/flow-run/**")
    return page.url.split("?")[0].rpartition("/")[2]


def test_train_form_starts_a_run_and_shows_its_metrics(built_ui, page):
    log_in(page, built_ui)
    page.goto(f"{built_ui.address}/deployments/deployment/{built_ui.get_deployment('train')['id']}/run")
    expect(page.get_by_text("Passes over the training split")).to_be_visible()
    expect(page.get_by_role("spinbutton", name=EPOCHS_LABEL)).to_have_value("")
    page.get_by_role("textbox", name="name (Optional)").fill("from-the-form")
    page.get_by_role("spinbutton", name=EPOCHS_LABEL).fill("3")
    run = submit_form(page)
    assert built_ui.wait_for_terminal_state(run)["type"] == "COMPLETED"

    record = RunRecord.read(built_ui.workspace / "runs" / "from-the-form")
    assert (record.progress.step, record.settings.network.width) == (15, 16)
    page.reload()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("Scores on the validation split").click()
    expect(page.get_by_role("cell", name=f"{record.progress.best_validation['perplexity']:.2f}").first).to_be_visible()
    artifacts = built_ui.get_artifacts(run)
    assert artifacts["progress"] == 100
    assert artifacts["loss-curves"].startswith("data:image/png;base64,")
    assert len(artifacts["sample-replies"]) == 8
    assert "validation accuracy" in built_ui.get_logs(run)


def test_build_form_copy_applies_a_value_that_equals_the_default(built_ui, page):
    write_config(built_ui.workspace, SAMPLE_SOURCES, "[knowledge]\nper_word = 5\n")
    wait_until(lambda: "knowledge.per_word = 5" in built_ui.get_deployment("build")["description"])
    first_run = built_ui.submit_flow_run("build", knowledge={"per_word": 2})
    assert built_ui.wait_for_terminal_state(first_run)["type"] == "COMPLETED"
    log_in(page, built_ui)
    page.goto(f"{built_ui.address}/runs/flow-run/{first_run}")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_text("Copy to new run").click()
    per_word = page.get_by_role("spinbutton", name=re.compile("^Per Word"))
    expect(per_word).to_have_value("2")
    per_word.fill("5")
    assert built_ui.wait_for_terminal_state(submit_form(page))["type"] == "COMPLETED"
    assert Workspace(built_ui.workspace).query("select max(rank) from concepts").item() == 5


def test_train_deployment_applies_a_parameter_that_equals_the_global_default(built_ui):
    parameters = {"model": "s2sa", "batch_size": 64, "max_steps": 1}
    run = built_ui.submit_flow_run("train", name="explicit", train=parameters)
    assert built_ui.wait_for_terminal_state(run)["type"] == "COMPLETED"
    settings = RunRecord.read(built_ui.workspace / "runs" / "explicit").settings
    assert (settings.train.batch_size, settings.train.optimiser, settings.network.width) == (64, "adamw", 16)


@pytest.mark.long
def test_train_deployment_resumes_a_cancelled_run_that_can_be_evaluated(built_ui):
    run = built_ui.submit_flow_run("train", name="long", train={"max_steps": 100_000, "precision": "float32"})
    wait_until(lambda: built_ui.get_artifacts(run).get("progress"))
    built_ui.call_api("POST", f"/flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})
    assert built_ui.wait_for_terminal_state(run)["type"] == "CANCELLED"
    (summary,) = wait_until(
        lambda: [row for row in Workspace(built_ui.workspace).runs() if row["status"] == "interrupted"]
    )
    assert summary["steps"] >= 10

    resumed = built_ui.submit_flow_run("train", name="long", resume=True, train={"max_steps": summary["steps"] + 1})
    assert built_ui.wait_for_terminal_state(resumed)["type"] == "COMPLETED"
    record = RunRecord.read(built_ui.workspace / "runs" / "long")
    assert (record.progress.step, record.settings.train.epochs) == (summary["steps"] + 1, 2)

    evaluation = built_ui.submit_flow_run("evaluate", run="long", split="valid")
    assert built_ui.wait_for_terminal_state(evaluation)["type"] == "COMPLETED"
    (row,) = built_ui.get_artifacts(evaluation)["evaluation"]
    assert (row["run"], row["perplexity"].split()[0]) == (
        "long",
        f"{record.progress.best_validation['perplexity']:.2f}",
    )


@pytest.mark.long
def test_build_deployment_with_an_empty_form_keeps_a_later_config_change(built_ui):
    config_path = built_ui.workspace / "empathflow.toml"
    with acquire_file_lock(built_ui.workspace / "prefect" / "build@.lock"):  # simulates an active run
        run = built_ui.submit_flow_run("build")
        config_path.write_text(re.sub(r"per_word = \d", "per_word = 3", config_path.read_text()))
    assert built_ui.wait_for_terminal_state(run)["type"] == "COMPLETED"
    assert "per_word = 3" in config_path.read_text()
    assert Workspace(built_ui.workspace).query("select max(rank) from concepts").item() == 3


def test_server_accepts_concurrent_flow_run_requests(ui):
    path = f"/deployments/{ui.get_deployment('check')['id']}/create_flow_run"
    run = {"state": {"type": "SCHEDULED", "state_details": {"scheduled_time": "2200-01-01T00:00:00Z"}}}
    with ThreadPoolExecutor(12) as executor:
        run_ids = list(executor.map(lambda _: ui.call_api("POST", path, run)["id"], range(24)))
    scheduled = ui.list_flow_runs("check", "SCHEDULED")  # other tests leave some on this server
    assert {flow_run["id"] for flow_run in scheduled if flow_run["expected_start_time"].startswith("2200")} == set(
        run_ids
    )
    for run_id in run_ids:
        ui.call_api("DELETE", f"/flow_runs/{run_id}")


def test_train_form_rejects_an_out_of_range_value(ui):
    with pytest.raises(httpx.HTTPStatusError) as raised:
        ui.submit_flow_run("train", train={"epochs": 0})
    assert "train.epochs" in raised.value.response.text


def test_server_requires_the_password_a_csrf_token_and_the_same_origin(ui):
    auth = tuple(ui.auth_string.split(":"))
    url = f"{ui.address}/api"
    token = httpx.get(f"{url}/csrf-token?client=guard", auth=auth).json()["token"]
    csrf = {"Prefect-Csrf-Token": token, "Prefect-Csrf-Client": "guard"}

    def get_status_code(auth, headers):
        return httpx.post(f"{url}/deployments/filter", auth=auth, headers=headers).status_code

    assert get_status_code(auth, csrf | {"Origin": ui.address}) == 200
    assert get_status_code(None, csrf) == 401
    assert get_status_code(("empathflow", "wrong"), csrf) == 401
    assert get_status_code(auth, {}) == 403
    assert get_status_code(auth, csrf | {"Origin": "http://other.example"}) == 403
    assert get_status_code(auth, csrf | {"Origin": "null"}) == 403


def test_server_listens_on_loopback_disables_analytics_and_restricts_its_password_file(ui):
    parent = psutil.Process(ui.process.pid)
    processes = [parent, *parent.children(recursive=True)]
    listening_addresses = {
        connection.laddr.ip
        for process in processes
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    }
    assert listening_addresses == {"127.0.0.1"}
    assert ui.call_api("GET", "/admin/settings")["server"]["analytics_enabled"] is False
    password = ui.workspace / "prefect" / "password"
    assert ui.auth_string == f"empathflow:{password.read_text()}"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (password, password.parent)] == [0o600, 0o700]


def test_ui_reports_why_a_second_instance_cannot_start(ui, tmp_path):
    assert "already serves" in run_cli("ui", "-w", ui.workspace, fails=True).stderr
    assert "not this workspace's" in run_cli("ui", "-w", tmp_path, env=ui.env, fails=True).stderr
    assert "cannot be used" in run_cli("ui", "-w", tmp_path, "--port", ui.address.rpartition(":")[2], fails=True).stderr
