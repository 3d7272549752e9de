"""Reading files in EmpatheticDialogues' layout, which is detected by its columns."""

import re
from collections import Counter
from dataclasses import replace

import polars as pl

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings.corpus import CorpusSettings
from empathflow.pipeline.corpus.columns import NAME_COLUMN_PATTERN
from empathflow.pipeline.corpus.limits import MAX_TURNS, TOO_MANY_TURNS_REASON, TURN_LENGTH_CHECK
from empathflow.pipeline.corpus.masking.dialogue_ids import SecretLoader
from empathflow.pipeline.corpus.masking.masker import mask_rows
from empathflow.pipeline.corpus.published_dialogues import find_published_ids
from empathflow.pipeline.corpus.splits import SPLIT_CONFLICT_REASON
from empathflow.pipeline.sources.io.rejects import compute_reject_reason, is_duplicate_key, partition_rejected_rows
from empathflow.pipeline.sources.tabular.column_schema import ColumnSchema, normalize_column_name, parse_number
from empathflow.pipeline.sources.tabular.delimited import MERGED_ROWS_REASON
from empathflow.pipeline.sources.tabular.reader import TableReader
from empathflow.pipeline.text.tokenizer import has_tokens, normalize_text

ESCAPES = {"_comma_": ",", "_pipe_": "|"}
MIN_CANDIDATES = 10


def _has_candidates_field(cells: pl.Expr) -> pl.Expr:
    """Return whether a row's surplus cell is the unnamed list of candidate replies, which may be empty.

    A stray separator also leaves an empty surplus cell, but shifts text into `selfeval`, which otherwise is empty or
    holds ratings between bars.
    """
    candidates = cells.list.last().str.strip_chars()
    selfeval = cells.list.get(-3, null_on_oob=True)
    has_candidates = candidates.str.count_matches("|", literal=True) + 1 >= MIN_CANDIDATES
    return has_candidates | ((candidates == "") & selfeval.str.contains(r"^$|\|"))


EMPATHETIC_SCHEMA = ColumnSchema(
    "EmpatheticDialogues",
    {
        "dialogue_id": ("convid",),
        "turn": ("utteranceidx",),
        "emotion": ("context",),
        "situation": ("prompt",),
        "text": ("utterance",),
    },
    concatenated_columns=("names",),
    allows_extra_cell=_has_candidates_field,
    has_literal_quotes=True,
)
_EMBEDDED_ROW_PATTERN = r"\n[^\s,]+,\d+,[^,\n]+,"


def create_empathetic_schema(settings: CorpusSettings) -> ColumnSchema:
    """Return `EMPATHETIC_SCHEMA` with `names`, which joins all columns that may hold participants' names."""
    configured = (
        re.escape(normalize_column_name(name)) for name in (settings.speaker_column, *settings.name_columns) if name
    )
    return replace(
        EMPATHETIC_SCHEMA, optional={"names": ("|".join((NAME_COLUMN_PATTERN, "speaker(idx|id)", *configured)),)}
    )


def read_empathetic_rows(table: TableReader) -> pl.DataFrame:
    """Return the unescaped rows of one file, with a `reason` on each invalid row."""
    rows = pl.concat(table.iter_frames())
    turn = parse_number(pl.col("turn"))
    _raise_if_merged_rows(rows, table)
    rows = rows.with_columns(
        pl.col("names") if "names" in rows else pl.lit("").alias("names"),
        pl.col("situation", "text").str.replace_many(ESCAPES),
        normalize_text(pl.col("emotion")),
        turn=pl.when(turn % 1 == 0).then(turn).cast(pl.Int32, strict=False),
    ).with_columns(
        pl.col("situation").replace("", None),
        compute_reject_reason(
            (pl.col("dialogue_id") == "", "conv_id is empty"),
            (pl.col("turn").fill_null(0) < 1, "utterance_idx is not a whole number from 1"),
            (pl.col("turn") > MAX_TURNS, TOO_MANY_TURNS_REASON),
            (pl.col("emotion") == "", "context (the emotion) is empty"),
            (~has_tokens(pl.col("text")), "the utterance is empty"),
            TURN_LENGTH_CHECK,
        ),
        role=pl.when(pl.col("turn") % 2 == 1).then(pl.lit("speaker")).otherwise(pl.lit("listener")),
        turn_emotion=pl.lit(None, pl.String),
    )
    return pl.concat(table.validate_reject_rate([rows]))


def _raise_if_merged_rows(rows: pl.DataFrame, table: TableReader) -> None:
    """Raise if a cell contains other rows. The parser that merged them dropped quotes, so they cannot be repaired."""
    contains_rows = pl.any_horizontal(pl.col("situation", "text").str.contains(_EMBEDDED_ROW_PATTERN))
    if (merged_rows := rows.filter(contains_rows | (pl.col("reason") == MERGED_ROWS_REASON))).height:
        raise EmpathflowError(
            f"{table.file}, line {merged_rows['line'][0]:,}: several rows were merged into one cell.\n"
            "This copy was made by a parser that treats quotes as CSV quoting, such as Hugging Face's loader, but in "
            "EmpatheticDialogues they are literal text. Use the original files, which --dialogues official downloads."
        )


def build_empathetic_turns(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the accepted turns and the rejected rows.

    A dialogue's accepted turns are consecutive from 1, in one split and with one emotion.
    """
    is_valid = pl.col("reason").is_null()
    partition_keys = ["dialogue_id", is_valid]
    split = pl.col("split")
    emotion = pl.col("emotion")
    turn = pl.col("turn")
    checks = (
        (split.ne_missing(split.first().over(partition_keys)), SPLIT_CONFLICT_REASON),
        (is_duplicate_key("dialogue_id", "turn"), "repeats an earlier row's conv_id and utterance_idx"),
        (
            emotion != emotion.first().over(partition_keys, order_by="turn"),
            "the emotion differs from the first turn's",
        ),
        (
            turn != pl.int_range(1, pl.len() + 1).over(partition_keys, order_by="turn"),
            "an earlier turn is missing or unusable",
        ),
    )
    rows = rows.rename({"file_split": "split"}).with_columns(split_key="dialogue_id")
    for check in checks:  # sequential, because each check considers only the rows that passed the earlier ones
        rows = rows.with_columns(compute_reject_reason(check))
    return partition_rejected_rows(rows)


def mask_unpublished_dialogues(
    turns: pl.DataFrame, settings: CorpusSettings, load_secret: SecretLoader, counters: Counter[str]
) -> pl.DataFrame:
    """Return `turns` with every dialogue masked that is not a published one."""
    is_published = pl.col("dialogue_id").is_in(pl.Series(find_published_ids(turns), dtype=pl.String).implode())
    rows = turns.filter(~is_published).with_columns(dialogue="dialogue_id", id_is_text_hash=False)
    if rows.is_empty():
        return turns
    rows = mask_rows(rows, rows.select("dialogue", value="names").unique(), settings, load_secret, counters)
    rows = rows.with_columns(dialogue_id="dialogue", split_key="dialogue_id")  # here the split key is the original ID
    return pl.concat([turns.filter(is_published), rows], how="diagonal")
