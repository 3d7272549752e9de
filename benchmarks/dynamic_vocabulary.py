"""Compare the si-QPS of a dv-erg and an s2sa run on equal-length replies, at their vocabulary size and the paper's."""

import argparse
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl
import torch
from safetensors.torch import load_file, save_file

from empathflow import Workspace, load_run
from empathflow.data_contracts.codes import EOS
from empathflow.model.inference.run import Run
from empathflow.model.runs.record import WEIGHTS_FILE

PAPER_VOCABULARY_SIZE = 50_000
REPLY_TOKEN_COUNT = 14
QUERY_COUNT = 200
QUERIES_PER_ROUND = 20
SUPPRESSION_BIAS = -30.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Workspace)
    parser.add_argument("dv_erg")
    parser.add_argument("s2sa")
    args = parser.parse_args()
    for row in compare_speeds(args.workspace, args.dv_erg, args.s2sa):
        print(
            f"{row['words']:,} words: dv-erg {row['dv_erg']:.1f} and s2sa {row['s2sa']:.1f} queries per second, "
            f"{row['dv_erg'] / row['s2sa']:.2f} times"
        )


def compare_speeds(workspace: Workspace, dv_erg_name: str, s2sa_name: str) -> list[dict[str, float]]:
    """Return both runs' queries per second, at their own vocabulary size and at `PAPER_VOCABULARY_SIZE`."""
    runs = [workspace.run(dv_erg_name), workspace.run(s2sa_name)]
    rows = []
    for vocabulary_size in (runs[0].record.vocabulary_size, PAPER_VOCABULARY_SIZE):
        padded_runs = [pad_run_vocabulary(run, vocabulary_size) for run in runs]
        dv_erg_rate, s2sa_rate = measure_queries_per_second(workspace, padded_runs, REPLY_TOKEN_COUNT)
        rows.append({"words": vocabulary_size, "dv_erg": dv_erg_rate, "s2sa": s2sa_rate})
    return rows


def measure_queries_per_second(
    workspace: Workspace, runs: Sequence[Run], expected_token_count: int | None = None
) -> list[float]:
    """Return each run's text-to-text query rate. Runs are interleaved, so that machine speed drift affects all."""
    histories = workspace.query("select history from samples where split = 'valid'")["history"]
    histories = histories.sample(QUERY_COUNT, with_replacement=True, seed=0).to_list()
    elapsed_seconds = [0.0] * len(runs)
    runs = [run.with_safety(crisis_detection=False) for run in runs]  # every query must reach the model
    for start in range(0, QUERY_COUNT, QUERIES_PER_ROUND):
        for run_index, run in enumerate(runs):
            run.reply(histories[0])
            start_time = time.perf_counter()
            token_counts = {len(run.reply(history).tokens) for history in histories[start : start + QUERIES_PER_ROUND]}
            elapsed_seconds[run_index] += time.perf_counter() - start_time
            if expected_token_count and token_counts != {expected_token_count}:
                raise SystemExit(
                    f"{run.name} generated replies of {token_counts} tokens; expected {expected_token_count}."
                )
    return [QUERY_COUNT / seconds for seconds in elapsed_seconds]


def pad_run_vocabulary(run: Run, target_size: int) -> Run:
    """Return a copy of `run` padded to `target_size` with content words that it never generates.

    The end token is also suppressed, so every reply has `REPLY_TOKEN_COUNT` tokens.
    """
    original_size = run.record.vocabulary_size
    padding_count = max(target_size - original_size, 0)
    weights = load_file(run.directory / WEIGHTS_FILE)
    for name, tensor in weights.items():
        if tensor.dim() and len(tensor) == original_size:
            padding = tensor[torch.arange(padding_count) % original_size]
            fill_value = {"bias": SUPPRESSION_BIAS, "is_content": True, "is_function": False}.get(name.split(".")[-1])
            weights[name] = torch.cat([tensor, padding if fill_value is None else torch.full_like(padding, fill_value)])
    weights["output.bias"][EOS] = 2 * SUPPRESSION_BIAS
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = Path(shutil.copytree(run.directory, Path(temporary_directory) / run.name))
        save_file(weights, run_directory / WEIGHTS_FILE)
        tokens = [*run.knowledge.vocabulary["token"], *(f"padding{index}" for index in range(padding_count))]
        pl.DataFrame({"token": tokens}).with_row_index("id").write_parquet(run_directory / "vocabulary.parquet")
        replace(run.record, vocabulary_size=len(tokens), digests={}).write(run_directory)
        return load_run(run_directory, "cpu").with_decoding(max_tokens=REPLY_TOKEN_COUNT)


if __name__ == "__main__":
    main()
