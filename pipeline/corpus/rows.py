"""Cleaning, validating and chronologically sorting a user's rows."""

import logging
from collections import Counter

import polars as pl

from empathflow.data_contracts.counters import COUNTER_TEXTS
from empathflow.data_contracts.settings.corpus import CorpusSettings
from empathflow.pipeline.corpus.columns import DEFAULT_COLUMN_PATTERNS
from empathflow.pipeline.corpus.deduplication import IS_TURN_NUMBER, deduplicate_across_files
from empathflow.pipeline.corpus.limits import MAX_TURNS, TOO_MANY_TURNS_REASON, TURN_LENGTH_CHECK
from empathflow.pipeline.corpus.ordering.sort_keys import add_sort_keys
from empathflow.pipeline.corpus.splits import SPLIT_ALIASES, SPLIT_CONFLICT_REASON
from empathflow.pipeline.sources.io.rejects import ROW_METADATA_SCHEMA, compute_reject_reason
from empathflow.pipeline.text.tokenizer import has_tokens, normalize_text

log = logging.getLogger(__name__)

_IS_VALID = pl.col("reason").is_null()
_FILE = pl.col("file")
EMPTY_TEXT_REASON = "the text is empty"


def clean_and_sort_rows(rows: pl.DataFrame, settings: CorpusSettings, counters: Counter[str]) -> pl.DataFrame:
    """Return `rows` sorted by dialogue and order, with every column of `DEFAULT_COLUMN_PATTERNS`.

    An invalid row gets a `reason`. The other rows of its dialogue remain valid.
    """
    rows = _resolve_splits(_clean_rows(rows, settings))
    rows = rows.with_columns(compute_reject_reason((pl.col("dialogue").is_null(), "the dialogue's id is empty")))
    rows = add_sort_keys(rows, counters)
    if rows["file"].n_unique() > 1:
        rows = deduplicate_across_files(rows, settings.ids_per_file is not None, counters)
    is_duplicate = IS_TURN_NUMBER & ~pl.struct("dialogue", "order", "speaker", "text", _IS_VALID).is_first_distinct()
    split = pl.col("split")
    rows = rows.with_columns(
        compute_reject_reason(
            (is_duplicate, "repeats an earlier row"),
            (split != split.drop_nulls().first().over("dialogue"), SPLIT_CONFLICT_REASON),
        ),
        split.drop_nulls().first().over("dialogue"),
    )
    rows = _fill_missing_speakers(
        rows.sort("dialogue", "order", "tiebreaker", maintain_order=True).drop("tiebreaker"), counters
    )
    return rows.with_columns(
        compute_reject_reason(
            (pl.int_range(pl.len()).over("dialogue") >= MAX_TURNS, TOO_MANY_TURNS_REASON),
            (~has_tokens(pl.col("text")).fill_null(False), EMPTY_TEXT_REASON),
            (pl.col("speaker").is_null() & pl.col("role").is_null(), "the speaker is empty"),
            TURN_LENGTH_CHECK,
        )
    )


def _clean_rows(rows: pl.DataFrame, settings: CorpusSettings) -> pl.DataFrame:
    """Return the canonical columns, with empty cells as null and text in NFC.

    The suffix `.0` is removed from IDs and labels, because pandas writes 7 as `7.0` in a column with nulls.
    """
    cells = {
        name: pl.col(name).replace("", None) if name in rows else pl.lit(None, pl.String)
        for name in DEFAULT_COLUMN_PATTERNS
    }
    for name in ("dialogue", "speaker", "emotion", "turn_emotion", "dialogue_emotion"):
        cells[name] = cells[name].str.replace(r"^(\d+)\.0$", "${1}")
    for name in ("dialogue", "text", "speaker", "situation"):
        cells[name] = _normalize_to_nfc(cells[name]) if name in rows else cells[name]
    if settings.ids_per_file:
        cells["dialogue"] = _FILE + ":" + cells["dialogue"]
    name_columns = [pl.lit(""), *(name for name in rows.columns if name.startswith("names"))]
    joined_names = _normalize_to_nfc(pl.concat_str(name_columns, separator=" ", ignore_nulls=True))
    id_is_text_hash = pl.col("id_is_text_hash").fill_null(False) if "id_is_text_hash" in rows else pl.lit(False)
    return rows.select(*ROW_METADATA_SCHEMA, "file_split", names=joined_names, id_is_text_hash=id_is_text_hash, **cells)


def _normalize_to_nfc(text: pl.Expr) -> pl.Expr:
    """Return `text` in Unicode NFC. ASCII values are skipped, because normalization is slow."""
    return pl.when(text.str.len_bytes() > text.str.len_chars()).then(text).str.normalize("NFC").fill_null(text)


def _resolve_splits(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` with `split` resolved from the split column, or else from `file_split`."""
    column_split = normalize_text(pl.col("split")).replace_strict(SPLIT_ALIASES, default=None, return_dtype=pl.String)
    is_unknown = pl.col("split").is_not_null() & column_split.is_null()
    return rows.with_columns(
        compute_reject_reason(
            (is_unknown, "the split is not train, valid or test; corpus.split_column=none ignores it")
        ),
        split=column_split.fill_null(pl.col("file_split")),
    )


def _fill_missing_speakers(rows: pl.DataFrame, counters: Counter[str]) -> pl.DataFrame:
    """Return `rows` with two alternating speakers in each file that has neither speakers nor roles."""
    lacks_speakers = (pl.col("speaker").is_null() & pl.col("role").is_null()).all().over("file")
    if dialogue_count := rows.filter(lacks_speakers, _IS_VALID)["dialogue"].n_unique():
        counters[COUNTER_TEXTS["alternating_dialogues"]] = dialogue_count
        log.warning(
            "No speaker column was found, so roles alternate by row. If there is one, set corpus.speaker_column."
        )
    alternating_speaker = (_IS_VALID.cum_sum().over("dialogue") % 2).cast(pl.String)
    return rows.with_columns(speaker=pl.when(lacks_speakers).then(alternating_speaker).otherwise("speaker"))
