"""Tiny tables for `explain`, built by the real steps from a test's rows."""

from collections import Counter
from dataclasses import asdict

import polars as pl

from empathflow.data_contracts.settings import Settings
from empathflow.data_contracts.settings.build import KnowledgeSettings, SampleSettings
from empathflow.pipeline.graphs.concepts import make_concepts
from empathflow.pipeline.graphs.context_graphs import make_graphs
from empathflow.pipeline.graphs.histories import create_history_samples
from empathflow.pipeline.storage.checksums import compute_digest
from empathflow.pipeline.storage.versions import TableSnapshot, get_table_path
from tests.pipeline.graphs.test_concepts import EDGES, LEXICON

# Intensities are 1 for fear, 0 for rain, 0.6 for dog and 0.5 for any other word.
STORM_EDGES = [
    ("storm", "Synonym", "gale", 0.5),
    ("storm", "IsA", "rain", 0.1),
    ("storm", "IsA", "slur_word", 0.0),
    ("storm", "IsA", "storm", 0.5),
    ("storm", "IsA", "the", 0.5),
    ("storm", "IsA", "slur", 0.5),
    ("storm", "IsA", "unheard", 0.5),
    ("storm", "IsA", "fear", 0.25),
    ("storm", "Causes", "fear", 0.5),
    ("dog", "RelatedTo", "storm", 0.25),
    ("storm", "IsA", "rain", 0.75),
    ("cat", "IsA", "storm", 1.0),
    ("storms", "Synonym", "gales", 0.5),
    ("slur", "IsA", "insult", 0.5),
    ("x-ray", "IsA", "fear", 0.5),
]
STORM_VECTORS = {"storm": [1, 0], "fear": [3, 4], "dog": [4, 3], "rain": [0, 1], "cat": [1, 0], "x-ray": [1, 0]}


def publish_tiny_tables(
    directory, edges=STORM_EDGES, vectors=STORM_VECTORS, history="storm", max_history_tokens=512, **knowledge_overrides
):
    """Write the tables to `directory` and return their snapshot. `history` becomes the sample `0#N`."""
    knowledge_settings = KnowledgeSettings(**{"per_word": 2, "per_dialogue": 1} | knowledge_overrides)
    sample_settings = SampleSettings(max_history_tokens)
    tables = {
        "edges": pl.LazyFrame(edges, EDGES, orient="row"),
        "lexicon": LEXICON,
        "vectors": pl.LazyFrame(
            list(vectors.items()), {"word": pl.String, "vector": pl.List(pl.Float32)}, orient="row"
        ),
        "blocked_words": pl.LazyFrame({"word": ["slur"]}),
    }
    tables["concepts"] = make_concepts(
        *tables.values(),
        knowledge_settings.min_confidence,
        knowledge_settings.excluded_relations,
        knowledge_settings.per_word,
        "en",
        Counter(),
    ).lazy()
    tables["samples"] = (
        create_history_samples([history], Settings(samples=sample_settings))
        .lazy()
        .with_columns(sample_id=pl.lit(f"0#{len(history) + 1}"))
    )
    tables["vocabulary"] = pl.LazyFrame({"id": [0], "token": ["<cls>"]}, {"id": pl.Int32, "token": pl.String})
    inputs = (tables[name] for name in ("samples", "concepts", "lexicon", "vocabulary"))
    tables["graphs"] = pl.concat(make_graphs(*inputs, knowledge_settings.per_dialogue, "en", map, Counter())).lazy()
    for name, table in tables.items():
        table.collect().write_parquet(get_table_path(directory, name))
    paths = {name: get_table_path(directory, name) for name in tables}
    records = {name: {"bytes": path.stat().st_size, "digest": compute_digest(path)} for name, path in paths.items()}
    settings = {"knowledge": asdict(knowledge_settings), "samples": asdict(sample_settings)}
    return TableSnapshot(directory, {"settings": settings, "tables": records})
