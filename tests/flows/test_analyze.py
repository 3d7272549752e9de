"""One run of the `analyze` command, on the sample with markup in its emotion labels."""

import json
import re
import shutil

import pytest
from typer.testing import CliRunner

from empathflow import EmpathflowError, Workspace
from empathflow.cli import app
from empathflow.flows.jobs.analysis import create_analysis_job
from empathflow.model.runs.record import RunRecord
from empathflow.pipeline.report.charts import CHARTS
from empathflow.pipeline.storage.config_file import load_config
from tests.support.builds import build_tables, copy_sample
from tests.support.commands import run_cli, write_config

MARKUP = "[red]<b>"


@pytest.fixture(scope="module")
def analysis(tmp_path_factory, ui):
    directory = tmp_path_factory.mktemp("analyze")
    sources = copy_sample(directory / "sample")
    for file in sources["dialogues"].iterdir():
        file.write_text(re.sub(r"(?m)^([^,]*,\d+,)", rf"\1{MARKUP}", file.read_text()))
    write_config(directory, sources)
    build_tables(directory, **sources)
    (edos := directory / "edos.csv").write_text(f"Dialog,Agreed emotion\nMy dog died,{MARKUP}sad\nWhy ?,Neutral\n")
    return Workspace(directory), sources, run_cli("analyze", "-w", directory, "--edos", edos, env=ui.env).stdout


@pytest.fixture
def workspace_copy(analysis, tmp_path):
    return shutil.copytree(analysis[0].path, tmp_path / "copy")


def test_analyze_trains_a_labeler_prints_metrics_and_saves_edos(analysis):
    workspace, _, stdout = analysis
    assert [(run["run"], run["status"]) for run in workspace.runs()] == [("cnn", "finished")]
    rate = workspace.query("select rate from mirroring where scope = 'all'").item()
    expected_phrases = (
        "shuffled_share",
        f"{rate:.1%} of 324 replies",
        "model-labelled by cnn",
        "of 1 film lines",
        "report.html",
    )
    assert [phrase for phrase in expected_phrases if phrase not in " ".join(stdout.split())] == []
    assert load_config(workspace.path).analysis.edos == "./edos.csv"


def test_analyze_creates_chart_and_findings_artifacts(analysis, ui):
    artifacts = ui.get_artifacts(ui.list_flow_runs("analyze", "COMPLETED")[-1]["id"])
    findings = {row["topic"]: row["finding"] for row in artifacts.pop("findings")}
    assert "model-labelled" in findings["Mirroring"]
    assert MARKUP in findings["Overlap by emotion"]
    assert len(artifacts) == len(CHARTS)
    assert all(image.startswith("data:image/png;base64,") for image in artifacts.values())
    assert ui.get_deployment("analyze")["parameter_openapi_schema"]["properties"].keys() == {"labeller", "force"}


def test_analysis_job_reuses_the_labeler_until_the_dialogues_change(analysis, workspace_copy):
    def find_labeler_directory():
        return create_analysis_job(workspace_copy, None, None, force=False).labeler_directory

    sources = analysis[1]
    assert find_labeler_directory() == workspace_copy / "runs" / "cnn"
    build_tables(workspace_copy, {"knowledge.per_word": 1}, **sources)
    assert find_labeler_directory() == workspace_copy / "runs" / "cnn"
    build_tables(workspace_copy)
    assert find_labeler_directory() is None
    assert (
        create_analysis_job(workspace_copy, "cnn", None, force=False).labeler_directory
        == workspace_copy / "runs" / "cnn"
    )


def test_dv_erg_trains_with_the_labeler_and_replies_in_each_requested_emotion(workspace_copy, ui):
    stderr = run_cli("train", "-w", workspace_copy, "--model", "dv-erg", "--max-steps", 8, env=ui.env).stderr
    workspace = Workspace(workspace_copy)
    sad = f"{MARKUP}sad"
    assert re.search(r"\d+ of 260 training pairs are dropped.*Stage 4 of 4", stderr, re.DOTALL)
    assert workspace.query("select distinct response_origin from pairs").item() == "model-labelled by cnn"
    assert f'"{sad}": ' in (workspace_copy / "emotion_mapping.txt").read_text()
    other_emotion = next(emotion for emotion in workspace.run("dv-erg").expressible_emotions if emotion != sad)
    (input_path := workspace_copy / "requests.jsonl").write_text(
        f'{{"history": "Hi", "emotion": "{sad}"}}\n{{"history": "Hi"}}'
    )
    command = ["reply", "-w", str(workspace_copy), "dv-erg", "--input", str(input_path), "--emotion", other_emotion]
    replies = map(json.loads, CliRunner().invoke(app, command).stdout.splitlines())
    assert [reply["expressed_emotion"] for reply in replies] == [sad, other_emotion]


def test_analyze_rejects_invalid_arguments_early(workspace_copy):
    with pytest.raises(EmpathflowError, match=r"nowhere\.csv does not exist"):
        Workspace(workspace_copy).analyze(edos="nowhere.csv")
    record = RunRecord.read(workspace_copy / "runs" / "cnn")
    record.progress.stopped_by = None
    record.write(workspace_copy / "runs" / "cnn")
    with pytest.raises(EmpathflowError, match="has not finished"):
        Workspace(workspace_copy).analyze(labeller="cnn")
