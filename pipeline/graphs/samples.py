"""Building samples from utterances: each listener turn, with the history before it."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import polars as pl
import pyarrow as pa

from empathflow.data_contracts.codes import NODE_STATES, ROLES, SPLITS
from empathflow.data_contracts.counters import COUNTER_TEXTS
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.storage.shards import ShardMapper, iter_shards

IS_RESPONSE = (pl.col("role") == "listener") & (pl.col("turn") > 1)
CHARACTERS_PER_TOKEN = 16
MIN_HISTORY_CHARACTERS = 8192
"""These set a history's character limit, which is over three times what its tokens take in ordinary text."""


def make_samples(
    utterances: pl.LazyFrame,
    max_history_tokens: int,
    max_response_tokens: int,
    map_shards: ShardMapper,
    counters: Counter[str],
) -> Iterator[pl.DataFrame]:
    if utterances.filter(IS_RESPONSE, split="train").select(pl.len()).collect().item() == 0:
        raise EmpathflowError(
            "The training split has no dialogue of two turns or more with a listener's reply, so it gives no samples.\n"
            "In your own corpus, check corpus.dialogue_column, corpus.speaker_column and corpus.listener_roles."
        )
    build_samples = partial(
        _build_shard_samples, max_history_tokens=max_history_tokens, max_response_tokens=max_response_tokens
    )
    for samples in map_shards(
        build_samples, iter_shards(utterances, pl.col("tokens").list.len(), together="dialogue_id")
    ):
        counters[COUNTER_TEXTS["truncated_histories"]] += samples.filter(pl.col("history_tokens_cut") > 0).height
        counters[COUNTER_TEXTS["truncated_responses"]] += samples.filter(pl.col("response_tokens_cut") > 0).height
        yield samples


def _build_shard_samples(shard: pl.DataFrame, max_history_tokens: int, max_response_tokens: int) -> pl.DataFrame:
    return build_samples_for_turns(IS_RESPONSE, shard.lazy(), max_history_tokens, max_response_tokens)


def build_samples_for_turns(
    is_response: pl.Expr, utterances: pl.LazyFrame, max_history_tokens: int, max_response_tokens: int
) -> pl.DataFrame:
    """Return a sample for each turn that matches `is_response`.

    With all turns concatenated, a history is one slice of the tokens and one of the turns. Only its last turn may
    exceed the character limit, so no long turn or token is repeated in many samples.
    """
    max_characters = max(CHARACTERS_PER_TOKEN * max_history_tokens, MIN_HISTORY_CHARACTERS)
    length = pl.col("tokens").list.len().cast(pl.Int64)
    start = pl.col("start")
    history_start = pl.col("history_start")
    dialogue_start = start.min().over("dialogue_id")
    turns = (
        utterances.sort(pl.col("split").cast(pl.Enum(SPLITS)), "dialogue_id", "turn")
        .with_columns(row=pl.int_range(pl.len()), start=length.cum_sum() - length)
        .collect()
    )
    state = pl.col("role").replace_strict({role: NODE_STATES.index(role) for role in ROLES}, return_dtype=pl.Int8)
    tokens = turns.select("tokens", state=state).explode("tokens")
    text_offsets = _compute_offsets(turns["text"])
    token_offsets = _compute_offsets(tokens["tokens"])
    first_row_in_limit = text_offsets.search_sorted(text_offsets - max_characters, side="right").clip(1) - 1
    first_token_in_limit = token_offsets.search_sorted(token_offsets.gather(turns["start"]) - max_characters, "left")
    turns = turns.with_columns(
        history_start=pl.max_horizontal(
            dialogue_start,
            start - max_history_tokens,
            start.gather(first_row_in_limit),
            pl.min_horizontal(pl.lit(first_token_in_limit), start.shift()),
        )
    ).with_columns(
        first_row=start.search_sorted(history_start, side="right").cast(pl.Int64) - 1,
        history_tokens_cut=history_start - dialogue_start,
        emotion=pl.coalesce(pl.col("turn_emotion").shift(), "emotion"),  # a response is never a first turn
    )
    responses = turns.filter(is_response)
    return responses.select(
        "dialogue_id",
        "split",
        "turn",
        "emotion",
        "history_tokens_cut",
        sample_id=pl.format("{}#{}", "dialogue_id", "turn"),
        history=_slice_texts(turns["text"], responses["first_row"], responses["row"], max_characters),
        history_tokens=_slice_into_lists(tokens["tokens"], responses["history_start"], responses["start"]),
        history_states=_slice_into_lists(tokens["state"], responses["history_start"], responses["start"]),
        response="text",
        response_tokens=pl.col("tokens").list.head(max_response_tokens),
        response_tokens_cut=(length - max_response_tokens).clip(0),
    )


def _compute_offsets(texts: pl.Series) -> pl.Series:
    """Return the character offset of each text in the concatenation of `texts`."""
    lengths = texts.str.len_chars().cast(pl.Int64)
    return lengths.cum_sum() - lengths


def _slice_texts(texts: pl.Series, starts: pl.Series, ends: pl.Series, max_characters: int) -> pl.Series:
    """Return `texts[start:end]` for each pair, with all but the last text cut to their last `max_characters`."""
    earlier_texts = _slice_into_lists(texts.str.tail(max_characters), starts, ends - 1)
    return earlier_texts.list.concat(texts.gather(ends - 1))


def _slice_into_lists(values: pl.Series, starts: pl.Series, ends: pl.Series) -> pl.Series:
    """Return `values[start:end]` for each pair, as a column of lists."""
    items = values.gather(pl.int_ranges(starts, ends, eager=True).explode(empty_as_null=False))
    offsets = [0, *(ends - starts).cum_sum()]
    return pl.Series(pa.LargeListArray.from_arrays(offsets, items.to_arrow()))
