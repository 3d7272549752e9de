"""Builds prompts from stored dialogues, with their stored roles and a run's token limits."""

import polars as pl

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.model.inference.run import Run
from empathflow.model.interfaces import Prompt, Reply
from empathflow.pipeline.build.staleness import matches_manifest_digest
from empathflow.pipeline.graphs.samples import IS_RESPONSE, build_samples_for_turns
from empathflow.pipeline.storage.parquet import scan_table
from empathflow.pipeline.storage.versions import TableSnapshot


def load_samples(run: Run, snapshot: TableSnapshot, dialogue_filter: pl.Expr) -> pl.DataFrame:
    """Return the samples of the dialogues that match `dialogue_filter`, truncated to the token limits of `run`.

    The added column `history_roles` has the role of each turn in `history`.
    """
    if not matches_manifest_digest(snapshot, "utterances"):
        raise EmpathflowError("The table utterances was changed on disk. Run `empathflow build` to rebuild it.")
    limits = run.settings.samples
    utterances = scan_table(snapshot.get_path("utterances")).filter(dialogue_filter)
    samples = build_samples_for_turns(IS_RESPONSE, utterances, limits.max_history_tokens, limits.max_response_tokens)
    turns = utterances.select("dialogue_id", "turn", pl.col("role").cast(pl.String)).sort("dialogue_id", "turn")
    rows = turns.with_row_index("row").collect()
    response_rows = samples.join(rows, on=["dialogue_id", "turn"], maintain_order="left")["row"].cast(pl.Int64)
    history_rows = pl.int_ranges(response_rows - samples["history"].list.len(), response_rows, eager=True)
    roles = history_rows.list.eval(pl.element().replace_strict(rows["row"].cast(pl.Int64), rows["role"]))
    return samples.with_columns(history_roles=roles)


def create_stored_prompts(samples: pl.DataFrame) -> list[Prompt]:
    """Return a prompt for each row of a result of `load_samples`."""
    return [Prompt(turns, roles) for turns, roles in samples.select("history", "history_roles").iter_rows()]


def generate_stored_replies(run: Run, snapshot: TableSnapshot, sample_keys: pl.DataFrame) -> list[Reply]:
    """Return the model's reply for each row of `sample_keys`, which has `sample_id` and `dialogue_id`."""
    samples = load_samples(run, snapshot, pl.col("dialogue_id").is_in(sample_keys["dialogue_id"].implode()))
    selected = sample_keys.select("sample_id").join(samples, on="sample_id", maintain_order="left")
    return run.generate_replies(create_stored_prompts(selected))
