"""The commands, run on the workspace that `demo` creates."""

import csv
import io
import json
import shutil
from types import SimpleNamespace

import polars as pl
import pytest

import empathflow
from tests.support.commands import run_cli


@pytest.fixture(scope="module")
def demo_result(tmp_path_factory, ui):
    """Run `demo` and move its workspace, so that every test also checks that a workspace is relocatable."""
    directory = tmp_path_factory.mktemp("demo")
    stdout = run_cli("demo", "-w", directory / "first", env=ui.env).stdout
    return SimpleNamespace(directory=shutil.move(directory / "first", directory / "moved here"), stdout=stdout)


@pytest.fixture
def run_command(demo_result):
    return lambda command, *arguments, **options: run_cli(command, "-w", demo_result.directory, *arguments, **options)


def test_demo_prints_tables_concepts_reply_and_next_steps(demo_result):
    assert all(part in demo_result.stdout for part in ("utterances", "thunder", "sorry", "empathflow chat mk-edg"))


def test_build_finds_moved_workspace_up_to_date(run_command):
    assert "up to date" in run_command("build").stderr


def test_tables_runs_and_check_print_json(run_command):
    tables, runs, checks = (
        json.loads(run_command(name, "--format", "json").stdout) for name in ("tables", "runs", "check")
    )
    assert {table["table"]: table["rows"] for table in tables}["samples"] == 324
    assert [(entry["run"], entry["status"]) for entry in runs] == [("mk-edg", "finished")]
    assert {check["status"] for check in checks} == {"pass"}


def test_check_exits_non_zero_on_error_and_still_prints_json(demo_result, tmp_path):
    shutil.copytree(demo_result.directory / "tables", tmp_path / "tables")
    (tmp_path / "checks").mkdir()
    (tmp_path / "checks" / "mine.sql").write_text("select word from lexicon where word = 'storm'")
    checks = json.loads(run_cli("check", "-w", tmp_path, "--format", "json", fails=True).stdout)
    assert checks[-1] == {"name": "mine", "status": "error", "figure": 1, "threshold": 0, "examples": ["word='storm'"]}


def test_query_escapes_formulas_and_control_characters(run_command):
    sql = "select '=1+1' as formula, -2 as number, chr(27) || '[31m[bold]' as escape, 'nan'::double as nan"
    assert list(csv.reader(io.StringIO(run_command("query", sql, "--format", "csv").stdout)))[1][:2] == ["'=1+1", "-2"]
    assert "\\x1b[31m[bold]" in run_command("query", sql).stdout
    assert json.loads(run_command("query", sql, "--format", "json").stdout) == [
        {"formula": "=1+1", "number": -2, "escape": "\x1b[31m[bold]", "nan": None}
    ]


def test_query_prints_any_type_in_every_format(run_command):
    sql = (
        "select date 'infinity' as day, 1.50 as decimal, interval 1 month as span, now() as time, [1]::int[1] as array"
    )
    (row,) = json.loads(run_command("query", sql, "--format", "json").stdout)
    assert [row[name] for name in ("day", "decimal", "span", "array")] == ["infinity", 1.5, "1 month", [1]]
    assert all("1 month" in run_command("query", sql, "--format", name).stdout for name in ("table", "csv"))


def test_evaluate_scores_the_test_split(run_command):
    (scores,) = json.loads(run_command("evaluate", "mk-edg", "--format", "json").stdout)
    assert (scores["run"], scores["split"], scores["samples"]) == ("mk-edg", "test", 32)
    assert scores["accuracy"] > 0.5
    assert 1 < scores["perplexity"] < 20


def test_evaluate_compares_runs_and_writes_details(run_command, demo_result, tmp_path):
    run_copy = shutil.copytree(demo_result.directory / "runs" / "mk-edg", tmp_path / "mk-edg")
    stdout = run_command(
        "evaluate", "mk-edg", run_copy, run_copy, "--decoding", "beam", "--details", tmp_path, "--format", "csv"
    ).stdout
    assert [(row["decoding"], row["accuracy_p"]) for row in csv.DictReader(io.StringIO(stdout))] == [
        ("beam", ""),
        ("beam", "1.0"),
    ]
    replies, emotions, confusion = (
        pl.read_csv(tmp_path / f"{name}.csv") for name in ("replies", "emotions", "confusion")
    )
    assert replies["reply of mk-edg"].to_list() == replies[f"reply of {run_copy}"].to_list()
    assert replies.height == emotions["samples"].sum() / 2 == confusion.select("^as .*$").to_numpy().sum() / 2 == 32


def test_reply_attention_and_explain_list_the_same_concepts(run_command):
    text = "I am scared of the storm tonight."
    reply = json.loads(run_command("reply", "mk-edg", text, "--attention", "--format", "json").stdout)
    assert [node["node"] for node in reply["attention"] if node["kind"] == "concept"] == reply["concepts"]
    assert "thunder" in reply["concepts"]
    assert "thunder" in run_command("reply", "mk-edg", text, "--attention").stdout
    explanation = run_command("explain", text).stdout
    assert [concept for concept in reply["concepts"] if concept not in explanation] == []


def test_reply_chat_and_python_api_give_the_same_replies(run_command, demo_result, tmp_path):
    run = empathflow.load_run(demo_result.directory / "runs" / "mk-edg")
    first = run.reply(["I lost my dog today."])
    history = ["I lost my dog today.", first.reply, "I miss him."]
    assert (first.emotion, "pet" in first.concepts) == ("sad", True)

    reply = json.loads(run_command("reply", "mk-edg", history[0], "--format", "json").stdout)
    assert (reply["reply"], reply["emotion"], reply["concepts"]) == (
        first.reply,
        first.emotion,
        first.concepts,
    )
    expected = [first.reply, run.reply(history).reply]
    (input_path := tmp_path / "in.jsonl").write_text(
        "".join(json.dumps({"history": turns}) + "\n" for turns in (history[:1], history))
    )
    assert [
        json.loads(line)["reply"] for line in run_command("reply", "mk-edg", "--input", input_path).stdout.splitlines()
    ] == expected
    stdin = f"{history[0]}\n\n{history[2]}\n/new\n{history[0]}\n"
    assert run_command("chat", "mk-edg", stdin=stdin).stdout.splitlines() == [*expected, first.reply]


def test_dataloader_yields_every_sample_once(demo_result):
    batches = list(empathflow.Workspace(demo_result.directory).dataloader("train", batch_size=64))
    assert sorted(len(batch.node_ids) for batch in batches) == [4, 64, 64, 64, 64]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["reply", "mk-edg", " "], "Turn 1 is empty"),
        (["reply", "mk-egd", "Hello"], "Did you mean 'mk-edg'"),
        (["train", "--name", "mk-edg"], "already exists"),
        (["train", "--name", "../out"], "cannot name a run"),
        (["train", "--set", "knowledge.per_word=1"], "Give it to `empathflow build`"),
        (["train", "--set", "epochs"], "has no value"),
        (["build", "--vad", "nowhere.txt"], "nowhere.txt does not exist"),
        (["build", "--vad", ""], "sources.vad is ''"),
        (["build", "--set", "checks.drfit.threshold=1"], "Did you mean 'drift'"),
        (["query", "drop table samples"], "only reads"),
    ],
)
def test_cli_reports_invalid_input_without_traceback(run_command, arguments, message):
    assert message in run_command(*arguments, fails=True).stderr


def test_train_in_empty_workspace_suggests_build(tmp_path):
    assert "Run `empathflow build`" in run_cli("train", "-w", tmp_path, fails=True).stderr


def test_demo_keeps_existing_settings(tmp_path):
    (tmp_path / "empathflow.toml").write_text("[knowledge]\nper_word = 3\n")
    assert "other sources" in run_cli("demo", "-w", tmp_path, fails=True).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["empathflow.toml"]


def test_piped_output_is_utf8_in_an_ascii_locale(run_command):
    environment = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    sql = "select 'caf' || chr(233) as word"
    result = run_command("query", sql, "--format", "json", env=environment, fresh=True)
    assert json.loads(result.stdout) == [{"word": "café"}]
