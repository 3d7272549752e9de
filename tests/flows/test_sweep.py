import json
import re
import shutil
from dataclasses import asdict
from functools import partial

import polars as pl
import pytest

from empathflow import EmpathflowError, Workspace
from empathflow.data_contracts.settings import flatten_mapping
from empathflow.flows.jobs.sweep import create_sweep_job
from empathflow.model.evaluation.comparison import compare_groups
from empathflow.model.runs.record import CHECKPOINT_FILE
from empathflow.pipeline.storage.versions import open_current_snapshot
from tests.support.builds import SAMPLE_SOURCES, build_tables
from tests.support.commands import run_cli, write_config
from tests.support.synthetic import drop_unused_overrides

COMMAND = ("sweep", "knowledge.per_dialogue", 10, 0, "--seeds", 2, "--max-steps", 3, "--format", "json")


@pytest.fixture(scope="module")
def completed_sweep(tmp_path_factory, ui):
    write_config(directory := tmp_path_factory.mktemp("sweep"), SAMPLE_SOURCES)
    build_tables(directory)
    original_state = (directory / "empathflow.toml").read_text(), open_current_snapshot(directory).manifest
    return Workspace(directory), original_state, run_cli(*COMMAND, "-w", directory, env=ui.env)


def test_sweep_builds_graphs_per_value_without_changing_the_workspace(completed_sweep):
    workspace, original_state, result = completed_sweep
    assert (
        (workspace.path / "empathflow.toml").read_text(),
        open_current_snapshot(workspace.path).manifest,
    ) == original_state
    assert ("Made graphs" in result.stderr, "Made edges" in result.stderr) == (True, False)
    concepts = [workspace.run(f"per_dialogue-{value}").reply(["What a storm!"]).concepts for value in (10, 0)]
    assert ("thunder" in concepts[0], concepts[1]) == (True, [])


def test_sweep_row_is_the_mean_over_seeds(completed_sweep, ui):
    workspace, _, result = completed_sweep
    rows = json.loads(result.stdout)
    directory = workspace.path / "sweeps" / "per_dialogue"
    seeds = [workspace.evaluate(f"per_dialogue-0{seed}", "valid").figures["perplexity"] for seed in ("", "-seed1")]
    assert seeds[0] != seeds[1]
    assert (rows[1]["value"], rows[1]["perplexity"]) == ("0", pytest.approx(sum(seeds) / 2))
    assert pl.read_parquet(directory / "results.parquet")["perplexity"].to_list() == [row["perplexity"] for row in rows]
    assert "knowledge.per_dialogue" in (directory / "figure.svg").read_text()
    assert len(ui.get_artifacts(ui.list_flow_runs("sweep", "COMPLETED")[0]["id"])["evaluation"]) == 2


def test_sweep_scores_hold_no_text(completed_sweep):
    paths = list(completed_sweep[0].path.glob("sweeps/*/scores/*.parquet"))
    assert len(paths) == 4
    for path in paths:
        scores = pl.read_parquet(path).drop("emotion", "predicted").select(~pl.selectors.numeric())
        assert scores.n_unique() == 1
        assert all(re.fullmatch("[0-9a-f]{64}", value) for value in scores.row(0))


def test_sweep_resumes_from_scores_with_text_and_rewrites_them(completed_sweep, ui, tmp_path):
    workspace = Workspace(shutil.copytree(completed_sweep[0].path, tmp_path / "copy"))
    (path,) = workspace.path.glob("sweeps/*/scores/per_dialogue-0-????????????.parquet")
    evaluation = workspace.evaluate("per_dialogue-0", "valid")
    evaluation.outcomes.write_parquet(path)
    resumed = run_cli(*COMMAND, "-w", workspace.path, env=ui.env)
    assert (resumed.stdout, "Training " in resumed.stderr) == (completed_sweep[2].stdout, False)
    assert not {"history", "response"} & pl.read_parquet_schema(path).keys()
    evaluations = [
        [workspace.evaluate(f"per_dialogue-{value}{seed}", "valid") for seed in ("", "-seed1")] for value in (10, 0)
    ]
    expected_row = compare_groups(evaluations)[1]
    assert expected_row["perplexity_p"] is not None
    row = json.loads(resumed.stdout)[1]
    for name in ("perplexity_p", "perplexity_low", "bleu_2", "distinct_2", "recall", "decoding"):
        assert row[name] == pytest.approx(expected_row[name])


def test_repeated_sweep_computes_only_missing_runs(completed_sweep, ui, tmp_path):
    workspace, _, result = completed_sweep
    runs = shutil.copytree(workspace.path, tmp_path / "copy") / "runs"
    shutil.rmtree(runs / "per_dialogue-10-seed1")
    checkpoint_mtimes = {path: path.stat().st_mtime_ns for path in runs.glob(f"*/{CHECKPOINT_FILE}")}
    assert len(checkpoint_mtimes) == 3
    second_result = run_cli(*COMMAND, "--set", "train.device=cpu", "-w", runs.parent, env=ui.env)
    assert (second_result.stdout, second_result.stderr.count("Training "), "Made graphs" in second_result.stderr) == (
        result.stdout,
        1,
        False,
    )
    assert {path: path.stat().st_mtime_ns for path in checkpoint_mtimes} == checkpoint_mtimes


@pytest.mark.parametrize(
    ("key", "values", "options", "message"),
    [
        ("per_dialogue", [1], {}, "knowledge.per_dialogue"),
        ("knowledge.per_dialogue", [1, -1], {}, "per_dialogue"),
        ("knowledge.per_dialogue", [1, 1], {}, "the same"),
        ("knowledge.per_dialogue", [10], {"max_steps": 4}, "exists with train.max_steps = 3"),
        ("train.model", ["moel", "mole"], {}, "Did you mean 'moel'"),
        ("train.max_steps", [1], {"max_steps": 2}, "what the sweep varies"),
        ("train.seed", [], {}, "at least one value"),
    ],
)
def test_sweep_rejects_invalid_arguments_before_training(completed_sweep, key, values, options, message):
    with pytest.raises(EmpathflowError, match=message):
        completed_sweep[0].sweep(key, values, **options)
    assert len(completed_sweep[0].runs()) == 4


def test_sweep_rejects_a_run_with_another_emotion_mapping(dv_erg_workspace, tmp_path):
    workspace = Workspace(shutil.copytree(dv_erg_workspace, tmp_path / "copy"))
    settings = workspace.run("toned").settings
    overrides = flatten_mapping({section: asdict(getattr(settings, section)) for section in ("network", "train")})
    overrides = drop_unused_overrides(overrides, "dv-erg")
    create_job = partial(
        create_sweep_job, workspace.path, "decoding.top_p", [0.5], "toned", 1, None, overrides, "valid"
    )
    assert create_job().points[0].runs[0][0].name == "toned"
    emotions = workspace.run("toned").record.emotions
    (workspace.path / "emotion_mapping.txt").write_text(f"{', '.join(emotions)}: {emotions[0]}")
    with pytest.raises(EmpathflowError, match="another emotion mapping"):
        create_job()


def test_decoding_sweep_trains_one_run_with_the_preset_decoding(completed_sweep):
    job = create_sweep_job(
        completed_sweep[0].path, "decoding.strategy", ["beam", "nucleus"], None, 1, "paper", {}, "valid"
    )
    ((_, training_settings),) = {run for point in job.points for run in point.runs}
    assert (training_settings.decoding.strategy, training_settings.decoding.no_repeat_ngram) == ("greedy", 0)
    assert [point.decoding.strategy for point in job.points] == ["beam", "nucleus"]
