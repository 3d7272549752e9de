"""Export as chat JSON Lines, for fine-tuning a language model.

Most chat templates require that the user starts, the roles alternate and the assistant ends, so turns are trimmed
and merged accordingly.
"""

from collections import Counter
from pathlib import Path
from typing import Any

import polars as pl

from empathflow.pipeline.export.contents import DatasetSubset, ExportContents
from empathflow.pipeline.export.file_writers import partition_by_split
from empathflow.pipeline.export.request import ExportRequest
from empathflow.pipeline.export.turns import TURN_COLUMN_DESCRIPTIONS, iter_annotated_turns
from empathflow.pipeline.storage.versions import TableSnapshot

COLUMN_DESCRIPTIONS = {
    "messages": "`role` (`user` or `assistant`) and `content`. Adjacent turns of one role are joined by line breaks.",
    "dialogue_id": "As in the corpus.",
    "emotion": "The dialogue's label, or null.",
    "situation": "What the speaker was asked to talk about, or null.",
    "turns[].turn": "The 1-based turn number in the corpus.",
    "turns[].message": "The index of the message that contains the turn.",
    "turns[].emotion": TURN_COLUMN_DESCRIPTIONS["turn_emotion"],
    "turns[].emotion_origin": TURN_COLUMN_DESCRIPTIONS["turn_emotion_origin"],
    "turns[].concepts": TURN_COLUMN_DESCRIPTIONS["concepts"],
}
IS_USER = pl.col("role") == "speaker"


def write_chat(snapshot: TableSnapshot, request: ExportRequest, output_directory: Path) -> ExportContents:
    summary = "One line per dialogue, from the user's first turn to the assistant's last."
    if request.inline:
        summary += " Each of the user's turns ends in its concepts and, in train only, its emotion, in square brackets."
    subset = DatasetSubset("chat", summary, "{split}.jsonl", COLUMN_DESCRIPTIONS, Counter(), _build_feature_schema())
    counts: Counter[str] = Counter()
    for split, rows in partition_by_split(iter_annotated_turns(snapshot)):
        text = _format_annotated_text(include_emotion=split == "train") if request.inline else pl.col("text")
        dialogues = _group_into_dialogues(_trim_unanswered_turns(rows, counts), text, counts)
        if dialogues.height:
            with (output_directory / subset.get_split_path(split)).open("ab") as file:
                file.write(dialogues.write_ndjson().encode())
            subset.row_counts[split] += dialogues.height
    return ExportContents([subset], +counts)


def _trim_unanswered_turns(rows: pl.DataFrame, counts: Counter[str]) -> pl.DataFrame:
    """Return each dialogue's rows from the first user turn to the last assistant turn. Count the others."""
    turn = pl.col("turn")
    first_user_turn = pl.when(IS_USER).then(turn).min()
    last_assistant_turn = pl.when(~IS_USER).then(turn).max()
    rows_with_bounds = rows.with_columns(
        first=first_user_turn.over("dialogue_id"), last=last_assistant_turn.over("dialogue_id")
    )
    answered_rows = rows_with_bounds.filter(pl.col("first") < pl.col("last"))
    counts["dialogues without a reply, left out"] += (
        rows["dialogue_id"].n_unique() - answered_rows["dialogue_id"].n_unique()
    )
    counts["turns before the user's first, left out"] += answered_rows.select((turn < pl.col("first")).sum()).item()
    counts["turns after the last reply, left out"] += answered_rows.select((turn > pl.col("last")).sum()).item()
    return answered_rows.filter(turn.is_between("first", "last"))


def _group_into_dialogues(rows: pl.DataFrame, text: pl.Expr, counts: Counter[str]) -> pl.DataFrame:
    message_id = pl.struct("dialogue_id", "role").rle_id().cast(pl.Int64)
    rows = rows.with_columns(text=text, run=message_id).with_columns(
        message=pl.col("run") - pl.col("run").first().over("dialogue_id"),
        role=pl.when(IS_USER).then(pl.lit("user")).otherwise(pl.lit("assistant")),
    )
    merged_turns = rows.group_by("run", maintain_order=True).agg(pl.first("dialogue_id", "role"), content="text")
    counts["turns joined to the one before"] += rows.height - merged_turns.height
    messages = merged_turns.select("dialogue_id", messages=pl.struct("role", pl.col("content").list.join("\n")))
    turn = pl.struct("turn", "message", "concepts", emotion="turn_emotion", emotion_origin="turn_emotion_origin")
    metadata = (
        rows.with_columns(turns=turn)
        .group_by("dialogue_id", maintain_order=True)
        .agg(pl.first("emotion", "situation"), "turns")
    )
    return messages.group_by("dialogue_id", maintain_order=True).agg("messages").select("messages").hstack(metadata)


def _format_annotated_text(*, include_emotion: bool) -> pl.Expr:
    """Return each user turn's text with its concepts, and its emotion if `include_emotion`.

    The emotion is the evaluation target outside the training split. Assistant turns are training targets, so unchanged.
    """
    concepts = pl.when(pl.col("concepts").list.len() > 0).then(pl.col("concepts").list.join(", "))
    emotion = ["emotion: " + pl.col("turn_emotion")] if include_emotion else []
    annotation = pl.concat_str(*emotion, "concepts: " + concepts, separator="; ", ignore_nulls=True)
    return pl.when(IS_USER & (annotation != "")).then(pl.format("{}\n[{}]", "text", annotation)).otherwise("text")


def _build_feature_schema() -> list[dict[str, Any]]:
    """Return the column types. `datasets` would infer them from the first lines, where a value may be null or empty."""

    def create_features(dtype: str, *names: str) -> list[dict[str, Any]]:
        return [{"name": name, "dtype": dtype} for name in names]

    concepts = {"name": "concepts", "list": "string"}
    turn = [
        *create_features("int32", "turn", "message"),
        concepts,
        *create_features("string", "emotion", "emotion_origin"),
    ]
    return [
        {"name": "messages", "list": create_features("string", "role", "content")},
        *create_features("string", "dialogue_id", "emotion", "situation"),
        {"name": "turns", "list": turn},
    ]
