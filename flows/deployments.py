"""The deployments that `empathflow ui` serves.

Prefect generates a deployment's name and form from its function's name and signature, and the fields' descriptions
from its docstring. A parameter named after a settings section contains only the keys that were set, and must be read
through `get_form_overrides`. Each flow run is a new process, so each function imports only the modules that it needs.
"""

import hashlib
from typing import Literal

from empathflow.data_contracts.check_result import raise_on_errors
from empathflow.data_contracts.codes import Split
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.flows.artifacts.logs import log
from empathflow.flows.jobs.training import create_training_job, list_finished_runs
from empathflow.flows.server.forms import (
    EMPTY_FORM,
    CorpusForm,
    DecodingForm,
    KnowledgeForm,
    NetworkForm,
    SampleForm,
    TrainForm,
    VocabularyForm,
)
from empathflow.flows.server.run_context import deployment, get_form_overrides, get_served_workspace
from empathflow.model.runs.record import find_run
from empathflow.pipeline.storage.config_file import load_config
from empathflow.pipeline.storage.versions import open_current_snapshot


@deployment
def build(
    force: bool = False,
    accept_drift: bool = False,
    corpus: CorpusForm = EMPTY_FORM,
    knowledge: KnowledgeForm = EMPTY_FORM,
    samples: SampleForm = EMPTY_FORM,
    vocabulary: VocabularyForm = EMPTY_FORM,
) -> None:
    """Build, validate and publish the stale tables.

    Args:
        force: Rebuild every table, even if it is up to date.
        accept_drift: Publish even if a source has changed more than the drift check allows.
    """
    from empathflow.flows.build import run_build_flow

    overrides = get_form_overrides(corpus=corpus, knowledge=knowledge, samples=samples, vocabulary=vocabulary)
    run_build_flow.fn(get_served_workspace(), overrides, force, accept_drift)


@deployment
def check() -> None:
    """Validate the published tables against their contracts and the quality gates."""
    _check_published_tables()


@deployment
def train(
    name: str = "",
    preset: Literal["default", "paper"] = "default",
    resume: bool = False,
    train: TrainForm = EMPTY_FORM,
    network: NetworkForm = EMPTY_FORM,
    decoding: DecodingForm = EMPTY_FORM,
) -> None:
    """Train a model on the published tables. Cancelling saves a checkpoint.

    Args:
        name: Name of the training run. Defaults to the model's name, with a numeric suffix if that run exists.
        preset: With paper, every empty field below takes the paper's network sizes and training schedule.
        resume: Resume the named run from its checkpoint, or the latest run if name is empty.
    """
    from empathflow.flows.train import run_training_flow

    workspace = get_served_workspace()
    overrides = get_form_overrides(train=train, network=network, decoding=decoding)
    run_training_flow.fn(
        workspace, create_training_job(workspace, name.strip() or None, preset, overrides, resume=resume)
    )


@deployment
def evaluate(
    run: str = "", split: Split = "test", strategy: Literal["the run's", "greedy", "beam", "nucleus"] = "the run's"
) -> None:
    """Evaluate runs on emotion accuracy, perplexity and reply diversity, and compare each with the first.

    Args:
        run: Space-separated run names. Defaults to the latest finished run of the model in train.model.
        split: Use valid to select a run, and reserve test for the final result.
        strategy: Decoding strategy. Only greedy is comparable with the papers.
    """
    from empathflow.flows.artifacts.runs import create_comparison_artifact
    from empathflow.flows.jobs.evaluation import evaluate_with_judges
    from empathflow.model.evaluation.comparison import compare
    from empathflow.model.inference.run import Run

    workspace = get_served_workspace()
    decoding_overrides = {} if strategy == "the run's" else {"strategy": strategy}
    run_directories = [find_run(workspace, name) for name in run.split()]
    if not run_directories:
        run_directories = list_finished_runs(workspace, load_config(workspace).train.model)[-1:]
    if not run_directories:
        raise EmpathflowError("No run has finished yet. Train one first.")
    evaluations = [
        evaluate_with_judges(workspace, Run(directory).with_decoding(**decoding_overrides), split)
        for directory in run_directories
    ]
    create_comparison_artifact(compare(evaluations))


@deployment
def sweep(
    setting: str = "knowledge.per_dialogue",
    values: str = "0 2 5 10 20",
    name: str = "",
    seeds: int = 1,
    split: Split = "valid",
    train: TrainForm = EMPTY_FORM,
    network: NetworkForm = EMPTY_FORM,
) -> None:
    """Train and evaluate a run for each value of a setting. A restarted sweep skips completed work.

    Args:
        setting: The setting to vary, as SECTION.KEY.
        values: Space-separated values of the setting.
        name: Name of the sweep and prefix of its runs. Defaults to the setting's key.
        seeds: Number of runs per value. Their metrics are averaged.
    """
    from empathflow.flows.jobs.sweep import create_sweep_job
    from empathflow.flows.sweep import run_sweep_flow

    workspace = get_served_workspace()
    overrides = get_form_overrides(train=train, network=network)
    job = create_sweep_job(
        workspace, setting.strip(), values.split(), name.strip() or None, seeds, None, overrides, split
    )
    run_sweep_flow.fn(workspace, job)


@deployment
def analyze(labeller: str = "", force: bool = False) -> None:
    """Test the paper's claims on the published tables, and write the report. Trains a labeller if necessary.

    Args:
        labeller: Name of a cnn run. Defaults to the most accurate run that is compatible with the tables.
        force: Recompute every analysis from the existing labels.
    """
    from empathflow.flows.analyze import run_analysis_flow
    from empathflow.flows.jobs.analysis import create_analysis_job

    workspace = get_served_workspace()
    run_analysis_flow.fn(workspace, create_analysis_job(workspace, labeller.strip(), None, force=force))


@deployment
def refresh(accept_drift: bool = False) -> None:
    """Build, check, and train a new run unless a finished run used identical graphs.

    Args:
        accept_drift: Publish even if a source has changed more than the drift check allows.
    """
    from empathflow.flows.build import run_build_flow

    workspace = get_served_workspace()
    run_build_flow.fn(workspace, {}, False, accept_drift)
    _check_published_tables()
    snapshot = open_current_snapshot(workspace)
    graphs_digest = snapshot.tables["graphs"]["digest"]
    if finished_runs := list_finished_runs(workspace, load_config(workspace).train.model, graphs_digest):
        log.info("The graphs have not changed since run %s was trained", finished_runs[-1].name)
        return

    from empathflow.flows.train import run_training_flow
    from empathflow.model.runs.settings import load_training_settings

    # The name depends on the settings, so an interrupted run resumes, but corrected settings start a new run.
    training_inputs = repr((graphs_digest, load_training_settings(workspace, None, {})))
    name = f"refresh-{hashlib.sha256(training_inputs.encode()).hexdigest()[:8]}"
    resume = (workspace / "runs" / name).exists()
    run_training_flow.fn(workspace, create_training_job(workspace, name, None, {}, resume=resume))


DEPLOYMENTS = {flow.name: flow for flow in (build, check, train, evaluate, sweep, analyze, refresh)}


def _check_published_tables() -> None:
    from empathflow.flows.artifacts.tables import create_checks_artifact
    from empathflow.pipeline.build.check import check_workspace

    workspace = get_served_workspace()
    is_masked = open_current_snapshot(workspace).settings.corpus.mask
    results = check_workspace(workspace)
    create_checks_artifact(results, is_masked=is_masked)
    raise_on_errors(results, "The published tables failed these checks:", "")
