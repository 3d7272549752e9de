"""Deduplicating dialogue IDs that occur in several files.

Exports may overlap, a dialogue may continue in the next file, or IDs may restart in each file.
"""

from collections import Counter

import polars as pl

from empathflow.data_contracts.counters import COUNTER_TEXTS
from empathflow.pipeline.corpus.limits import MAX_TURNS
from empathflow.pipeline.sources.io.rejects import raise_if_any_rows

_FILE = pl.col("file")
_ORDER = pl.col("order")
IS_TURN_NUMBER = _ORDER <= MAX_TURNS  # larger values are timestamps
_YEAR_LAST_DATE_PATTERN = r"\d\d?[-._ ](\d\d?|[A-Za-z]{3,9})[-._ ](19|20)\d\d\D"
_ID_REUSE_HINT = "If IDs restart in each file, build with --set corpus.ids_per_file=true."


def deduplicate_across_files(rows: pl.DataFrame, are_ids_shared: bool, counters: Counter[str]) -> pl.DataFrame:
    """Return `rows` without those that repeat an earlier file.

    Unless `are_ids_shared`, raise if the IDs appear to restart in each file.
    """
    split = pl.col("file_split").fill_null("train")
    rows = rows.sort(split != "train", pl.col("tiebreaker").min().over("file"), maintain_order=True)
    is_in_later_file = _FILE.first().over("dialogue") != _FILE
    is_in_several_files = pl.col("reason").is_null() & is_in_later_file.any().over("dialogue")
    shared_rows = rows.filter(is_in_several_files)
    _raise_if_conflicting_rows(shared_rows.filter(split != split.first().over("dialogue")))
    hashed_rows = shared_rows.with_columns(message_hash=pl.struct("speaker", "role", "text").hash())
    hashed_rows = hashed_rows.with_columns(turn_index=_ORDER.fill_null(_infer_turn_indices(hashed_rows))).with_columns(
        is_new=_FILE.first().over("dialogue", "turn_index", "message_hash") == _FILE,
        is_index_used=_FILE.first().over("dialogue", "turn_index") != _FILE,
    )
    is_new = pl.col("is_new")
    is_conflict = is_new & pl.col("is_index_used")
    _raise_if_conflicting_rows(hashed_rows.filter(is_conflict & IS_TURN_NUMBER))
    new_rows = hashed_rows.filter(is_new).select(rows.columns)
    if not are_ids_shared:  # only turn numbers, or rows in both files, prove that a dialogue continues
        is_ambiguous = ((is_new & ~IS_TURN_NUMBER.fill_null(False)).all() | is_conflict.any()).over("dialogue", "file")
        _raise_if_ids_reused(hashed_rows.filter(is_in_later_file & is_ambiguous), rows)
    raise_if_any_rows(
        new_rows.filter(is_in_later_file, _ORDER.is_null(), _FILE.str.contains(_YEAR_LAST_DATE_PATTERN)),
        "this dialogue is in several files, and only the file names could order its rows.\n"
        "Add a full date to each row, or put the year first in the file names, as in 2024-01-31.csv.",
    )
    counters[COUNTER_TEXTS["duplicate_rows"]] = shared_rows.height - new_rows.height
    counters[COUNTER_TEXTS["continued_dialogues"]] = new_rows.filter(is_in_later_file)["dialogue"].n_unique()
    return pl.concat([rows.filter(~is_in_several_files), new_rows])


def _infer_turn_indices(rows: pl.DataFrame) -> pl.Series:
    """Return the index in its dialogue of each row without an `order`. A later file may start by repeating rows."""
    turn_indices = [0] * rows.height
    hashes_by_dialogue: dict[str, list[int]] = {}
    unordered_rows = rows.with_row_index().filter(_ORDER.is_null())
    segments = (
        unordered_rows.sort("tiebreaker").group_by("dialogue", "file", maintain_order=True).agg("index", "message_hash")
    )
    for dialogue, _, row_indices, hashes in segments.iter_rows():
        earlier_hashes = hashes_by_dialogue.setdefault(dialogue, [])
        start = next(
            (
                offset
                for offset, message_hash in enumerate(earlier_hashes)
                if message_hash == hashes[0]
                and (
                    offset == 0
                    or earlier_hashes[offset : offset + len(hashes)] == hashes[: len(earlier_hashes) - offset]
                )
            ),
            len(earlier_hashes),
        )
        earlier_hashes += hashes[len(earlier_hashes) - start :]
        for turn_index, row_index in enumerate(row_indices, start):
            turn_indices[row_index] = turn_index
    return pl.Series(turn_indices)


def _raise_if_conflicting_rows(conflicting_rows: pl.DataFrame) -> None:
    raise_if_any_rows(
        conflicting_rows,
        "an earlier file has this dialogue ID, in another split or with a different text for this turn.\n"
        f"{_ID_REUSE_HINT} Otherwise keep the dialogue in one file.",
    )


def _raise_if_ids_reused(ambiguous_rows: pl.DataFrame, rows: pl.DataFrame) -> None:
    """Raise if most of a file's dialogues, or most earlier ones, are in `ambiguous_rows`. A few normally continue."""
    files = rows.group_by("file", maintain_order=True).agg(dialogue_count=pl.col("dialogue").n_unique())
    first_occurrences = rows.unique("dialogue", keep="first").group_by("file").len("new_dialogue_count")
    files = files.join(first_occurrences, "file", "left", maintain_order="left").fill_null(0)
    files = files.with_columns(
        max_count=pl.min_horizontal(
            "dialogue_count", pl.col("new_dialogue_count").cum_sum() - pl.col("new_dialogue_count")
        )
    )
    continued = (
        ambiguous_rows.group_by("file").agg(pl.min("line"), count=pl.col("dialogue").n_unique()).join(files, "file")
    )
    suspect_files = continued.filter(2 * pl.col("count") > pl.col("max_count")).head(1)
    for duplicate_count, dialogue_count in suspect_files.select("count", "dialogue_count").rows():
        raise_if_any_rows(
            suspect_files,
            f"{duplicate_count:,} of this file's {dialogue_count:,} dialogue IDs also occur in an earlier file, with "
            f"different rows.\n{_ID_REUSE_HINT} If the dialogues continue across files, set it to false.",
        )
