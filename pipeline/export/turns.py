"""Annotation of each turn with its concepts and its emotion."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa

from empathflow.data_contracts.codes import MODEL_LABELED
from empathflow.pipeline.export.file_writers import attach_columns
from empathflow.pipeline.graphs.knowledge import Knowledge
from empathflow.pipeline.storage.parquet import scan_table
from empathflow.pipeline.storage.shards import iter_shards
from empathflow.pipeline.storage.versions import TableSnapshot

TURN_COLUMN_DESCRIPTIONS = {
    "turn_emotion": "The corpus's label for the turn; else, for a speaker's turn, its label for the dialogue; "
    "else a model-labelled one, if there was a labeller; else null.",
    "turn_emotion_origin": "Which of those it is: `turn`, `dialogue` or `model-labelled by RUN`.",
    "concepts": "The best concepts of the turn's own words, the best first.",
}


def iter_annotated_turns(snapshot: TableSnapshot) -> Iterator[pl.DataFrame]:
    """Yield `utterances` in shards of whole dialogues, with `concepts`, a filled `turn_emotion` and its origin."""
    knowledge = Knowledge.from_snapshot(snapshot)
    classifier_run = snapshot.settings.corpus.labelled_by
    utterances = scan_table(snapshot.get_path("utterances"))
    links = _rank_concept_links(utterances, knowledge)
    shards = iter_shards(utterances, pl.col("tokens").list.len(), together="dialogue_id")
    labels = [
        (
            pl.col("turn_emotion"),
            pl.lit(f"{MODEL_LABELED} by {Path(classifier_run).name}" if classifier_run else "turn"),
        ),
        (pl.when(role="speaker").then("emotion"), pl.lit("dialogue")),
    ]
    if "labels" in snapshot.tables:
        shards = attach_columns(shards, scan_table(snapshot.get_path("labels")).select("origin", label="emotion"))
        labels.append((pl.col("label"), pl.col("origin")))
    for shard in shards:
        yield shard.select(
            *("split", "dialogue_id", "turn", "role", "emotion", "situation", "text", "tokens"),
            turn_emotion=pl.coalesce(label for label, _ in labels),
            turn_emotion_origin=pl.coalesce(pl.when(label.is_not_null()).then(origin) for label, origin in labels),
            concepts=_select_turn_concepts(shard, links, knowledge.per_dialogue),
        )


def _rank_concept_links(utterances: pl.LazyFrame, knowledge: Knowledge) -> pl.DataFrame:
    """Return each corpus token's concepts. `rank` is the 0-based order in which a graph would select the links."""
    words = utterances.select(pl.col("tokens").explode()).unique().collect(engine="streaming").to_series()
    sources = knowledge.resolve_concept_sources(words.to_list())
    return (
        pl.DataFrame(
            {"tokens": list(sources), "word": list(sources.values())}, {"tokens": pl.String, "word": pl.String}
        )
        .join(knowledge.concepts, on="word")
        .sort(-pl.col("score"), "concept")
        .select("tokens", "concept", rank=pl.row_index(), concept_id=pl.col("concept").rank("dense"))
    )


def _select_turn_concepts(shard: pl.DataFrame, links: pl.DataFrame, max_count: int) -> pl.Series:
    """Return each turn's best `max_count` concepts: those of its graph as a one-turn history, without building it."""
    rows = shard.select("tokens", row=pl.row_index())
    best_links = (
        rows.explode("tokens")
        .join(links.drop("concept"), on="tokens")
        .group_by("row", "concept_id")
        .agg(pl.min("rank"))
        .group_by("row")
        .agg("rank")
        .select("row", pl.col("rank").list.sort().list.head(max_count))
    )
    ranks = rows.select("row").join(best_links, on="row", how="left", maintain_order="left")["rank"].fill_null([])
    concepts = links["concept"].gather(ranks.explode(empty_as_null=False))
    return pl.Series(pa.LargeListArray.from_arrays([0, *ranks.list.len().cum_sum()], concepts.to_arrow()))
