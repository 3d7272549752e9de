"""Create a rating study from a seeded sample of test dialogues and each run's replies to them."""

import json
import os
import secrets
import sqlite3
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.ratings.study import STUDY_SCHEMA_SQL, Study, get_study_path
from empathflow.pipeline.storage.parquet import scan_table
from empathflow.pipeline.storage.versions import TableSnapshot, open_current_snapshot

ReplyCallback = Callable[[TableSnapshot, pl.DataFrame], list[list[str]]]
"""Returns each run's replies to the samples that the `sample_id` and `dialogue_id` columns identify."""


def create_study(
    workspace: Path,
    name: str,
    runs: Sequence[str],
    generate_replies: ReplyCallback,
    *,
    pairs: bool,
    dialogues: int,
    seed: int,
) -> Study:
    """Write a new study of `dialogues` test dialogues and return it. With `pairs`, raters choose between replies."""
    path = get_study_path(workspace, name)
    exists_error = EmpathflowError(
        f"The study {name} already exists. Continue it with `empathflow rate serve`, or choose another name."
    )
    if path.exists():
        raise exists_error
    minimum_run_count = 2 if pairs else 1
    if len(set(runs)) < max(len(runs), minimum_run_count):
        raise EmpathflowError(
            f"A study needs runs of different names, but got runs={list(runs)}. "
            "Pass at least one, or with --pairs at least two to choose between."
        )
    snapshot = open_current_snapshot(workspace)
    samples = _attach_roles(snapshot, _select_test_samples(snapshot, dialogues, seed))
    item_rows = _build_item_rows(samples, runs, generate_replies(snapshot, samples), pairs=pairs)
    path.parent.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".") as temporary_file:
        with closing(sqlite3.connect(temporary_file.name)) as connection, connection:
            connection.executescript(STUDY_SCHEMA_SQL)
            connection.execute("insert into study values (?, ?)", [seed, secrets.token_hex()])
            connection.executemany("insert into items values (null, ?, ?, ?, ?, ?, ?, ?)", item_rows)
        try:
            os.link(temporary_file.name, path)  # unlike a rename, a link cannot replace a study that has answers
        except FileExistsError:
            raise exists_error from None
    return Study(path)


def _build_item_rows(
    samples: pl.DataFrame, runs: Sequence[str], replies_by_run: list[list[str]], *, pairs: bool
) -> list[tuple[str | None, ...]]:
    """Return the rows of the `items` table: one per sample and run or, with `pairs`, per sample and pair of runs."""
    rows: list[tuple[str | None, ...]] = []
    for sample, *replies in zip(samples.to_dicts(), *replies_by_run, strict=True):
        run_replies = list(zip(runs, replies, strict=True))
        # Use all pairs: raters could identify a run that is in every pair by its repeated reply.
        reply_pairs = combinations(run_replies, 2) if pairs else [(reply, (None, None)) for reply in run_replies]
        history_json = json.dumps(sample["history"])
        roles_json = json.dumps(sample["roles"])
        rows += [(sample["sample_id"], history_json, *first, *second, roles_json) for first, second in reply_pairs]
    return rows


def _select_test_samples(snapshot: TableSnapshot, dialogue_count: int, seed: int) -> pl.DataFrame:
    """Return one random sample from each of `dialogue_count` test dialogues, drawn uniformly regardless of length."""
    if not 0 <= seed < 2**31:
        raise EmpathflowError(f"The seed must be from 0 to {2**31 - 1}, but got --seed {seed}.")
    rng = np.random.default_rng(seed)
    samples = (
        scan_table(snapshot.get_path("samples"))
        .filter(split="test")
        .select("sample_id", "dialogue_id", "turn", "history")
        .sort("sample_id")
        .collect()
    )
    candidates = samples[rng.permutation(samples.height)].unique("dialogue_id", keep="first").sort("dialogue_id")
    if not 1 <= dialogue_count <= candidates.height:
        raise EmpathflowError(
            f"Cannot select {dialogue_count:,} dialogues: the test split has {candidates.height:,}. "
            f"Set --dialogues to a value from 1 to {candidates.height}."
        )
    return candidates[rng.permutation(candidates.height)[:dialogue_count]]


def _attach_roles(snapshot: TableSnapshot, samples: pl.DataFrame) -> pl.DataFrame:
    """Return `samples` with a `roles` column: the stored role of each turn in `history`."""
    dialogue_roles = (
        scan_table(snapshot.get_path("utterances"))
        .join(samples.lazy(), on="dialogue_id", how="semi")
        .group_by("dialogue_id")
        .agg(roles=pl.col("role").sort_by("turn"))
        .collect()
    )
    history_roles = pl.col("roles").list.head(pl.col("turn") - 1).list.tail(pl.col("history").list.len())
    return samples.join(dialogue_roles, on="dialogue_id", maintain_order="left").with_columns(history_roles)
