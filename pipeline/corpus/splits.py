"""Assigning splits by hash to the dialogues for which the corpus specifies none."""

import logging
from collections import Counter

import polars as pl
import xxhash

from empathflow.data_contracts.counters import COUNTER_TEXTS
from empathflow.data_contracts.settings.corpus import CorpusSettings

log = logging.getLogger(__name__)

SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SPLIT_CONFLICT_REASON = "the dialogue is already in another split"
DUPLICATE_ID_MARKER = "~copy"
"""An ID is hashed up to this marker, so that a dialogue's copies share its split."""


def fill_splits(turns: pl.DataFrame, settings: CorpusSettings, counters: Counter[str]) -> pl.DataFrame:
    """Return `turns` with each empty split sampled from the dialogues that are in train or in no split.

    A dialogue's split depends on its `split_key` alone, not on the workspace's secret or on other dialogues.
    """
    split = pl.col("split")
    empty_splits = {"valid", "test"} - set(turns["split"].unique())
    split_keys = turns.filter(split.is_null() | (split == "train"))["split_key"].unique()
    if empty_splits:
        hash_fractions = pl.Series(
            [xxhash.xxh3_64_intdigest(key.partition(DUPLICATE_ID_MARKER)[0].encode()) / 2**64 for key in split_keys]
        )
        for split_name, is_selected in (
            ("valid", hash_fractions >= 1 - settings.valid_share),
            ("test", hash_fractions < settings.test_share),
        ):
            if split_name in empty_splits:
                selected_keys = split_keys.filter(is_selected)
                split = (
                    pl.when(pl.col("split_key").is_in(selected_keys.implode()))
                    .then(pl.lit(split_name))
                    .otherwise(split)
                )
                counters[COUNTER_TEXTS[f"hashed_to_{split_name}"]] = len(selected_keys)
                if selected_keys.is_empty():
                    log.warning(
                        "No dialogue was assigned to the %s split. Add dialogues, or increase corpus.%s_share.",
                        split_name,
                        split_name,
                    )
    return turns.with_columns(split=split.fill_null("train")).drop("split_key")
