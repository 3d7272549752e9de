"""Train and evaluate every run on the results pages. A rerun skips completed work.

Each experiment writes `results/NAME.json` when it finishes, and the pages are generated from those files, so
experiments can run on different days or machines.
"""

import argparse
import json
import logging
import shutil
import sys
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import dv_erg
from measure import SOURCE_NAMES
from pages import DOCS_DIRECTORY, RESULTS_DIRECTORY, SHORT_RUN_STEPS, load_results, write_pages

from empathflow import EmpathflowError, Workspace, compare
from empathflow.model.evaluation.sweep_results import SweepResult
from empathflow.model.runs.record import RunRecord

SEED_COUNT = 3
PAPER_TURN_COUNT = 107_220
GREEDY_OVERRIDES = {"decoding.strategy": "greedy"}
SHORT_RUN_OVERRIDES = GREEDY_OVERRIDES | {"train.max_steps": SHORT_RUN_STEPS, "network.ngrams": 0}
"""The n-gram classifier is the same for every model, and would hide their differences."""
ABLATION_MODELS = ["mk-edg", "mk-edg-no-mkce", "mk-edg-no-ecatm"]
SWEEP_EXPERIMENTS: dict[str, dict[str, Any]] = {
    "minute": {"key": "train.max_minutes", "values": [1], "seeds": SEED_COUNT, "settings": GREEDY_OVERRIDES},
    "default": {"key": "decoding.strategy", "values": ["greedy", "nucleus", "beam"], "seeds": SEED_COUNT},
    "paper": {"key": "decoding.strategy", "values": ["greedy"], "preset": "paper"},
    "ablation": {"key": "train.model", "values": ABLATION_MODELS, "seeds": SEED_COUNT, "settings": SHORT_RUN_OVERRIDES},
    "baseline": {
        "key": "train.model",
        "values": ["transformer", "emoprepend", "moel"],
        "settings": SHORT_RUN_OVERRIDES,
    },
    "concepts": {"key": "knowledge.per_dialogue", "values": [0, 2, 5, 10, 20], "settings": SHORT_RUN_OVERRIDES},
}
EXPERIMENT_NAMES = (*SWEEP_EXPERIMENTS, "dv-erg", "dv-erg-speed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in SOURCE_NAMES:
        parser.add_argument(f"--{name}", help="default: the workspace's source, or else the official download")
    parser.add_argument("-w", "--workspace", type=Workspace, default=Workspace())
    parser.add_argument(
        "--only",
        nargs="+",
        choices=EXPERIMENT_NAMES,
        default=EXPERIMENT_NAMES,
        help="run these, and keep the other results",
    )
    args = parser.parse_args()
    log = logging.getLogger("empathflow")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    with args.workspace.server():
        args.workspace.build(**{name: getattr(args, name) for name in SOURCE_NAMES})
        is_paper_corpus = args.workspace.query("select count(*) from utterances").item() == PAPER_TURN_COUNT
        for name in args.only:
            results = run_experiment(args.workspace, name)
            path = (RESULTS_DIRECTORY if is_paper_corpus else args.workspace.path) / f"{name}.json"
            path.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
            if is_paper_corpus:
                update_docs(args.workspace, name)
                print(f"Wrote {path}, and the results pages in {DOCS_DIRECTORY}")
            else:
                print(f"Wrote {path}. The pages are unchanged, because the corpus is not the full EmpatheticDialogues.")


def update_docs(workspace: Workspace, experiment_name: str) -> None:
    """Regenerate the results pages, and the chart that depends on `experiment_name`, if any."""
    if experiment_name == "concepts":
        shutil.copyfile(workspace.path / "sweeps" / experiment_name / "figure.svg", DOCS_DIRECTORY / "concepts.svg")
    write_pages()
    if experiment_name.startswith("dv-erg"):
        quality = load_results("dv-erg")
        speed = load_results("dv-erg-speed")
        if quality and speed:
            (DOCS_DIRECTORY / "vocabulary.svg").write_text(
                dv_erg.plot_vocabulary_sizes(quality, speed), encoding="utf-8"
            )


def run_experiment(workspace: Workspace, name: str) -> Any:
    """Run the experiment `name`, and return the contents of its JSON file."""
    if name == "dv-erg-speed":
        return dv_erg.measure_speed(workspace)
    if name == "dv-erg":
        results = dv_erg.evaluate_quality(workspace)
        return results | {"rows": list(add_run_metadata(workspace, results["rows"]))}
    return list(add_run_metadata(workspace, run_sweep_experiment(workspace, name)))


def run_sweep_experiment(workspace: Workspace, name: str) -> list[dict[str, Any]]:
    """Run the sweep `SWEEP_EXPERIMENTS[name]` on the test split, and return its comparison rows."""

    def run_sweep(sweep_name: str) -> SweepResult:
        return workspace.sweep(name=sweep_name, split="test", **SWEEP_EXPERIMENTS[sweep_name])

    sweep = run_sweep(name)
    if name == "baseline":
        mk_edg_seeds = run_sweep("ablation").evaluations["mk-edg"]
        return compare([*mk_edg_seeds, *(seeds[0] for seeds in sweep.evaluations.values())], average_seeds=True)
    if name == "default":
        validations = [
            RunRecord.read(workspace.path / "runs" / run_name).progress.best_validation
            for run_name in sweep.rows[0]["runs"]
        ]
        mean_accuracy = fmean(validation["accuracy"] for validation in validations)
        return [row | {"validation_accuracy": mean_accuracy} for row in sweep.rows]
    if name == "paper":
        progress = RunRecord.read(workspace.path / "runs" / name).progress
        most_accurate = max(progress.validations, key=lambda validation: validation["accuracy"])
        return [
            sweep.rows[0] | {"kept_validation": progress.best_validation, "most_accurate_validation": most_accurate}
        ]
    return sweep.rows


def add_run_metadata(workspace: Workspace, rows: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yield each row with its runs' mean steps and minutes, their hardware, and the edge and vector counts."""
    row_counts = {table["table"]: table["rows"] for table in workspace.tables()}
    for row in rows:
        progress_records = [RunRecord.read(workspace.path / "runs" / name).progress for name in row["runs"]]
        yield row | {
            "steps": fmean(progress.step for progress in progress_records),
            "minutes": fmean(progress.seconds for progress in progress_records) / 60,
            "hardware": " and ".join(sorted({progress.hardware for progress in progress_records})),
            "edges": row_counts["edges"],
            "vectors": row_counts["vectors"],
        }


if __name__ == "__main__":
    try:
        main()
    except EmpathflowError as error:
        sys.exit(f"Error: {error}\nTo start from empty tables, pass another workspace with -w.")
    except KeyboardInterrupt:
        sys.exit("Interrupted. Run the same command to resume.")
