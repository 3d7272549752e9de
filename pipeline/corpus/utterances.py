"""The step that builds `utterances` from dialogue files."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import polars as pl

from empathflow.data_contracts.codes import SPLITS
from empathflow.data_contracts.counters import COUNTER_TEXTS
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings.corpus import CorpusSettings
from empathflow.pipeline.corpus.empathetic_dialogues import build_empathetic_turns, mask_unpublished_dialogues
from empathflow.pipeline.corpus.labeler import Labeler, predict_labels
from empathflow.pipeline.corpus.masking.dialogue_ids import SecretLoader
from empathflow.pipeline.corpus.masking.masker import mask_rejected_rows
from empathflow.pipeline.corpus.published_dialogues import is_official_archive
from empathflow.pipeline.corpus.reading import read_corpus_rows
from empathflow.pipeline.corpus.splits import fill_splits
from empathflow.pipeline.corpus.turns import build_corpus_turns
from empathflow.pipeline.sources.catalog import Source
from empathflow.pipeline.sources.io.rejects import add_null_row_metadata
from empathflow.pipeline.storage.shards import ShardMapper, iter_shards
from empathflow.pipeline.text.languages import CHINESE, HAN_PATTERN
from empathflow.pipeline.text.tokenizer import tokenize_text

BYTES_PER_TOKEN = 4


def read_utterances(
    source: Source,
    corpus: CorpusSettings,
    labeler: Labeler | None,
    load_secret: SecretLoader,
    map_shards: ShardMapper,
    counters: Counter[str],
) -> Iterator[pl.DataFrame]:
    """Yield the rejected rows, and then the turns sorted by split, dialogue and turn."""
    turns, rejected = _read_turns(source, corpus, load_secret, counters)
    turns = fill_splits(turns, corpus, counters).sort(pl.col("split").cast(pl.Enum(SPLITS)), "dialogue_id", "turn")
    if corpus.language != CHINESE and turns["text"].str.contains(f"{HAN_PATTERN}{{4}}").sum() > turns.height / 3:
        raise EmpathflowError(
            f"The dialogues look Chinese, but corpus.language is {corpus.language}, "
            "so each clause would be one token.\n"
            "Build with --set corpus.language=zh."
        )
    if corpus.labelled_by:
        _validate_labeling(turns, labeler)
    tokenize_turns = partial(_tokenize_turns, language=corpus.language)
    yield pl.concat([tokenize_turns(turns.clear()), rejected], how="diagonal")
    estimated_token_count = pl.col("text").str.len_bytes() // BYTES_PER_TOKEN + 1
    for shard in map_shards(tokenize_turns, iter_shards(turns.lazy(), estimated_token_count)):
        if labeler:
            shard = shard.with_columns(turn_emotion=predict_labels(labeler, shard["tokens"])["emotion"])
            counters[COUNTER_TEXTS["model_labeled_turns"].format(labeler.name)] += shard.height
        yield shard


def _read_turns(
    source: Source, settings: CorpusSettings, load_secret: SecretLoader, counters: Counter[str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    rows, has_empathetic_layout = read_corpus_rows(source, settings, counters)
    if has_empathetic_layout:
        turns, rejected = build_empathetic_turns(rows)
        if settings.mask and not is_official_archive(source):
            turns = mask_unpublished_dialogues(turns, settings, load_secret, counters)
            rejected = mask_rejected_rows(rejected)
    else:
        turns, rejected = build_corpus_turns(rows, settings, load_secret, counters)
    columns = ("dialogue_id", "split", "split_key", "turn", "role", "emotion", "turn_emotion", "situation", "text")
    return turns.select(columns), rejected


def _tokenize_turns(turns: pl.DataFrame, language: str) -> pl.DataFrame:
    return add_null_row_metadata(turns.with_columns(tokens=tokenize_text(pl.col("text"), language)))


def _validate_labeling(turns: pl.DataFrame, labeler: Labeler | None) -> None:
    """Raise unless `labeler` can fill `turn_emotion`. Given and predicted labels would be indistinguishable there."""
    if labeler is None:
        raise EmpathflowError("corpus.labelled_by is set, but its run is not loaded. Use `empathflow build`.")
    if turns["emotion"].count() or turns["turn_emotion"].count():
        raise EmpathflowError(
            "corpus.labelled_by is for a corpus without labels, but this corpus has labels.\n"
            "Clear it with --set corpus.labelled_by=, or set the label column to none, as in "
            "--set corpus.emotion_column=none."
        )
