"""Benchmarks with a peer or a baseline: start-up, the full ConceptNet dump, a million turns, training and replies."""

import time
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median
from typing import Any

from corpora import write_corpus, write_vectors
from measure import EMPATHFLOW_MODULE_ARGUMENTS, ResourceUsage, measure_python_process

from empathflow import Workspace

ROUND_COUNT = 5
TRAINING_STEPS = 40
SINGLE_REPLY_COUNT = 200
DUCKDB_SCAN_SCRIPT = """
import sys, duckdb
connection = duckdb.connect(config={"autoinstall_known_extensions": False})
dump = connection.read_csv(sys.argv[1], sep="\\t", header=False, quotechar="", escapechar="", all_varchar=True)
english = dump.filter("starts_with(column2, '/c/en/') and starts_with(column3, '/c/en/')")
english.select("column1, column2, column3, column4").write_parquet(sys.argv[2])
"""
SERVER_STARTUP_SCRIPT = """
import os, sys, empathflow
os.environ["EMPATHFLOW_CACHE"] = sys.argv[1]
with empathflow.Workspace(sys.argv[2]).server():
    pass
"""
PARSER_IMPORTS = "import typer; from pydantic import TypeAdapter"
TABLE_OUTPUT_IMPORTS = f"{PARSER_IMPORTS}; import rich.console, rich.table"


def measure_build(workspace: Workspace, **sources: object) -> ResourceUsage:
    options = [f"--{name}={path}" for name, path in sources.items()]
    return measure_python_process(*EMPATHFLOW_MODULE_ARGUMENTS, "build", "-w", workspace.path, "--force", *options)


def benchmark_cli_startup(workspace: Workspace, run_directory: Path) -> list[dict[str, Any]]:
    """Return the median duration of each command, and of importing only its libraries. The two are interleaved."""
    imports_by_command = {
        ("--help",): PARSER_IMPORTS,
        ("tables", "-w", workspace.path): TABLE_OUTPUT_IMPORTS,
        ("query", "from concepts limit 5", "-w", workspace.path): f"{TABLE_OUTPUT_IMPORTS}; import duckdb",
        ("reply", run_directory, "I lost my dogs, and I miss them."): "import torch",
    }
    rows = []
    for command, imports in imports_by_command.items():
        command_seconds = []
        import_seconds = []
        for _ in range(ROUND_COUNT):
            command_seconds.append(measure_python_process(*EMPATHFLOW_MODULE_ARGUMENTS, *command).seconds)
            import_seconds.append(measure_python_process("-c", imports).seconds)
        rows.append(
            {
                "command": command[0],
                "seconds": median(command_seconds),
                "imports": imports,
                "floor": median(import_seconds),
            }
        )
    return rows


def benchmark_server_startup(temporary_directory: Path) -> dict[str, float]:
    """Return the seconds to start and stop a server: with an empty cache, in a new workspace, and in it again."""
    workspace_names = {"first": "one", "new": "two", "again": "two"}
    cache_directory = temporary_directory / "cache"
    return {
        case: measure_python_process("-c", SERVER_STARTUP_SCRIPT, cache_directory, temporary_directory / name).seconds
        for case, name in workspace_names.items()
    }


def benchmark_full_dump(workspace: Workspace, dump_path: Path, subset_path: Path) -> dict[str, Any]:
    """Return the resource usage of a DuckDB scan of `dump_path` and of a build from it, and the seconds for `edges`."""
    expected_concepts = workspace.table("concepts").collect()
    scan_usage = measure_python_process("-c", DUCKDB_SCAN_SCRIPT, dump_path, workspace.path / "scan.parquet")
    build_usage = measure_build(workspace, conceptnet=dump_path)
    edges_seconds = next(table["seconds"] for table in workspace.tables() if table["table"] == "edges")
    concepts = workspace.table("concepts").collect()
    assert concepts.equals(expected_concepts), f"{dump_path} and {subset_path} rank different concepts"
    workspace.build(conceptnet=subset_path)
    return {"scan": scan_usage, "build": build_usage, "edges": edges_seconds}


def benchmark_million_turns(workspace: Workspace, temporary_directory: Path) -> dict[str, Any]:
    """Return the resource usage of a build from the published corpus, and from a million turns with 400,000 vectors."""
    utterances = workspace.table("utterances").collect()
    published_usage = measure_build(workspace)
    large_usage = measure_build(
        workspace,
        dialogues=write_corpus(utterances, temporary_directory / "chats.csv", 1_000_000),
        vectors=write_vectors(workspace.table("vectors").collect(), temporary_directory / "vectors.txt", 400_000),
    )
    return {"turns": utterances.height, "published": published_usage, "large": large_usage}


def benchmark_training(workspace: Workspace) -> dict[str, Any]:
    """Return (samples per second, hardware) for each preset."""
    from training import measure_samples_per_second

    from empathflow.pipeline.storage.versions import open_current_snapshot

    return {
        preset: measure_samples_per_second(open_current_snapshot(workspace.path), preset, TRAINING_STEPS)
        for preset in ("paper", "default")
    }


def benchmark_replies(workspace: Workspace, run_directory: Path) -> dict[str, Any]:
    """Return each decoding strategy's median seconds for a single reply, and its seconds per reply in batches."""
    histories = workspace.query("select history from samples where split = 'test'")["history"]
    rows = []
    for strategy in ("nucleus", "greedy", "beam"):
        run = workspace.run(run_directory).with_decoding(strategy=strategy)
        timestamps = [time.perf_counter()]
        for history in histories.sample(SINGLE_REPLY_COUNT, seed=0).to_list():
            run.reply(history)
            timestamps.append(time.perf_counter())
        batch = histories.sample(1000, seed=0) if strategy == "beam" else histories
        mean_token_count = fmean(len(reply.tokens) for reply in run.replies(batch.to_list()) if not reply.crisis)
        batched_seconds = (time.perf_counter() - timestamps[-1]) / len(batch)
        single_seconds = median(end - start for start, end in pairwise(timestamps))
        rows.append({"strategy": strategy, "one": single_seconds, "each": batched_seconds, "tokens": mean_token_count})
    return {"steps": run.record.progress.step, "rows": rows}
