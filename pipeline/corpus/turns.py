"""Converting a user's rows to turns: masking, label normalization and merging."""

from collections import Counter

import polars as pl

from empathflow.data_contracts.counters import COUNTER_TEXTS
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings.corpus import CorpusSettings
from empathflow.pipeline.corpus.limits import TURN_LENGTH_CHECK
from empathflow.pipeline.corpus.masking.dialogue_ids import SecretLoader
from empathflow.pipeline.corpus.masking.masker import mask_rejected_rows, mask_rows
from empathflow.pipeline.corpus.roles import assign_roles, contains_role_label
from empathflow.pipeline.corpus.rows import EMPTY_TEXT_REASON, clean_and_sort_rows
from empathflow.pipeline.sources.io.rejects import partition_rejected_rows
from empathflow.pipeline.text.tokenizer import normalize_text

MAX_LABELS = 1000
MISSING_LABEL_VALUES = ("", "-", "n/a", "#n/a", "na", "nan", "null")
LABEL_COLUMNS = ("emotion", "turn_emotion", "dialogue_emotion")


def build_corpus_turns(
    rows: pl.DataFrame, settings: CorpusSettings, load_secret: SecretLoader, counters: Counter[str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the turns and the rejected rows."""
    rows = clean_and_sort_rows(rows, settings, counters)
    participants = _collect_participants(rows, settings)
    rows, rejected = partition_rejected_rows(rows)
    rows = assign_roles(rows, settings)
    counters[COUNTER_TEXTS["skipped_system_notices"]] = rows["role"].null_count()
    rows = rows.drop_nulls("role").with_columns(split_key="dialogue")
    if settings.mask:
        rows = mask_rows(rows, participants, settings, load_secret, counters)
        rejected = mask_rejected_rows(rejected)
    turns = _merge_consecutive_rows(_normalize_labels(rows, counters), settings)
    counters[COUNTER_TEXTS["merged_rows"]] = rows.height - turns.height
    return turns, rejected


def _collect_participants(rows: pl.DataFrame, settings: CorpusSettings) -> pl.DataFrame:
    """Return each dialogue's participant labels in `value`, including participants who sent only an attachment.

    Malformed rows are excluded, because their cells may hold any text.
    """
    rows = rows.filter(pl.col("reason").is_null() | pl.col("reason").is_in([EMPTY_TEXT_REASON, TURN_LENGTH_CHECK[1]]))
    columns = ["speaker", "names", *(() if contains_role_label(rows["role"], settings) else ["role"])]
    return rows.select("dialogue", *columns).unique().unpivot(index="dialogue").drop_nulls()


def _normalize_labels(rows: pl.DataFrame, counters: Counter[str]) -> pl.DataFrame:
    """Return `rows` with normalized labels.

    `emotion` fills `turn_emotion` if it varies within any dialogue, and `dialogue_emotion` otherwise.
    """
    normalized = normalize_text(pl.col(LABEL_COLUMNS)).str.strip_chars()
    rows = rows.with_columns(pl.when(~normalized.is_in(MISSING_LABEL_VALUES)).then(normalized))
    if (label_count := max(rows[name].n_unique() for name in LABEL_COLUMNS)) > MAX_LABELS:
        raise EmpathflowError(
            f"The dialogues have {label_count:,} distinct labels, which exceeds the limit of {MAX_LABELS:,}.\n"
            "Select the label column with --set corpus.emotion_column=COLUMN, or set it to none."
        )

    def is_unequal_to_first(column: str) -> pl.Expr:
        return pl.col(column) != pl.col(column).drop_nulls().first().over("dialogue")

    target_column = "turn_emotion" if rows.select(is_unequal_to_first("emotion").any()).item() else "dialogue_emotion"
    rows = rows.with_columns(pl.coalesce(target_column, "emotion"))
    counters[COUNTER_TEXTS["replaced_labels"]] = rows.select(is_unequal_to_first("dialogue_emotion").sum()).item()
    dialogue_values = pl.col("dialogue_emotion", "situation").drop_nulls().first().over("dialogue")
    return rows.with_columns(dialogue_values)


def _merge_consecutive_rows(rows: pl.DataFrame, settings: CorpusSettings) -> pl.DataFrame:
    """Return one turn per run of a participant's consecutive rows, with the run's last non-neutral label."""
    label = pl.col("turn_emotion")
    is_non_neutral = ~label.is_in([name.lower() for name in settings.neutral_labels])
    turns = rows.with_columns(
        run=pl.struct("dialogue", "person").rle_id(), non_neutral=pl.when(is_non_neutral).then(label)
    )
    turns = turns.group_by("run", maintain_order=True).agg(
        pl.first("dialogue", "split", "split_key", "role", "dialogue_emotion", "situation"),
        pl.col("non_neutral", "turn_emotion").last(ignore_nulls=True),
        "text",
    )
    return turns.select(
        "split",
        "split_key",
        "role",
        "situation",
        pl.col("text").list.join(" "),
        dialogue_id="dialogue",
        emotion="dialogue_emotion",
        turn_emotion=pl.coalesce("non_neutral", label),
        turn=pl.int_range(1, pl.len() + 1, dtype=pl.Int32).over("dialogue"),
    )
