"""Explaining a history's graph, with the build's own functions and the published tables' settings."""

import re
from dataclasses import dataclass

import polars as pl

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings.build import KnowledgeSettings
from empathflow.pipeline.graphs.concepts import trace_concepts
from empathflow.pipeline.graphs.context_graphs import build_context_graphs
from empathflow.pipeline.graphs.graph_view import (
    BLOCKED_PLACEHOLDER,
    DisplayGraph,
    create_display_graph,
    mask_blocked_words,
)
from empathflow.pipeline.graphs.histories import History, create_history_samples, validate_history
from empathflow.pipeline.graphs.knowledge import Knowledge
from empathflow.pipeline.storage.parquet import scan_table
from empathflow.pipeline.storage.versions import TableSnapshot
from empathflow.pipeline.text.languages import load_stop_words
from empathflow.pipeline.text.word_filters import is_blocked


@dataclass(frozen=True)
class Candidate:
    """One edge from `word`, a token or its lemma. A value is None if the edge was dropped before it was computed."""

    word: str
    concept: str
    relation: str
    intensity: float | None
    similarity: float | None
    confidence: float
    score: float | None
    rank: int | None
    in_graph: bool
    reason: str | None  # why it is not in the graph: a key of `FILTER_REASONS`, not_alphabetic or graph_full


@dataclass(frozen=True)
class Word:
    word: str
    kind: str  # content, stop_word, not_alphabetic or blocked
    intensity: float
    in_lexicon: bool
    has_vector: bool
    lemma: str | None  # set if it was looked up because the word has no concepts of its own
    borrows: bool  # whether `concepts` are the lemma's
    concepts: list[Candidate]  # the selected candidates, by rank
    dropped: list[Candidate]  # the other candidates, those dropped last first


@dataclass(frozen=True)
class Explanation:
    sample_id: str | None
    tokens_cut: int
    settings: KnowledgeSettings
    words: list[Word]  # distinct, in order of first occurrence
    graph: DisplayGraph


def explain_history(
    version: TableSnapshot, history: History | None = None, sample_id: str | None = None
) -> Explanation:
    """Return the explanation of `history` or of the sample `sample_id`. A single turn may be a sample ID."""
    if (history is None) == (sample_id is None):
        raise EmpathflowError('Give either turns of text, such as "I lost my dog today.", or one sample ID.')
    turns = [] if history is None else validate_history(history)
    if len(turns) == 1 and _is_sample_id(version, turns[0]):
        sample_id = turns[0]
    sample = (
        create_history_samples([turns], version.settings) if sample_id is None else _load_sample(version, sample_id)
    )

    knowledge = Knowledge.from_snapshot(version)
    blocked = scan_table(version.get_path("blocked_words")).collect()["word"]
    graph = build_context_graphs(sample, knowledge)
    nodes = graph.select(pl.col("nodes", "node_kinds").explode())
    words = _classify_words(
        sample["history_tokens"].explode(), knowledge, scan_table(version.get_path("vectors")), blocked
    )
    candidates = _trace_candidates(version, words, nodes.filter(node_kinds="concept")["nodes"], blocked)
    return Explanation(
        sample_id,
        sample["history_tokens_cut"].item(),
        version.settings.knowledge,
        _build_word_explanations(words, candidates, blocked),
        create_display_graph(graph, blocked),
    )


def _is_sample_id(version: TableSnapshot, text: str) -> bool:
    """Return whether `text` is a sample ID. Any single word of that form is, so that a mistyped ID is an error."""
    if not re.search(r"#\d+$", text):
        return False
    return " " not in text or not scan_table(version.get_path("samples")).filter(sample_id=text).collect().is_empty()


def _load_sample(version: TableSnapshot, sample_id: str) -> pl.DataFrame:
    samples = scan_table(version.get_path("samples"))
    # An argument that is not UTF-8 holds surrogates, which Polars rejects.
    requested_id = sample_id.encode(errors="replace").decode()
    if (sample := samples.filter(sample_id=requested_id).collect()).is_empty():
        example_id = samples.select("sample_id").head(1).collect().item()
        raise EmpathflowError(
            f"No sample has the id '{requested_id}'. The format is DIALOGUE_ID#TURN for a listener's turn, "
            f"such as '{example_id}'.\n"
            'List them with: empathflow query "select sample_id, history from samples"'
        )
    return sample


def _classify_words(tokens: pl.Series, knowledge: Knowledge, vectors: pl.LazyFrame, blocked: pl.Series) -> pl.DataFrame:
    """Return one row per distinct token, `node`. Only a content word has a `source` of concepts."""
    node = pl.col("node")
    source = pl.col("source")
    return (
        tokens.unique(maintain_order=True)
        .to_frame("node")
        .with_columns(
            source=node.replace_strict(
                knowledge.resolve_concept_sources(tokens.to_list()), default=None, return_dtype=pl.String
            )
        )
        .join(knowledge.intensities.rename({"word": "node"}), "node", "left", maintain_order="left")
        .with_columns(
            pl.col("intensity").fill_null(knowledge.unknown_intensity),
            in_lexicon=pl.col("intensity").is_not_null(),
            has_vector=node.is_in(vectors.select("word").collect()["word"].implode()),
            lemma=pl.when(source != node).then(source),
            kind=pl.when(is_blocked(node, blocked))
            .then(pl.lit("blocked"))
            .when(source.is_not_null())
            .then(pl.lit("content"))
            .when(node.is_in(load_stop_words(knowledge.language)))
            .then(pl.lit("stop_word"))
            .otherwise(pl.lit("not_alphabetic")),
        )
    )


def _trace_candidates(
    version: TableSnapshot, words: pl.DataFrame, graph_concepts: pl.Series, blocked: pl.Series
) -> pl.DataFrame:
    """Return the candidates of each `node` and of its lemma, from those kept to those dropped first."""
    lookups = pl.concat(words.select("node", "source", word=column) for column in ("node", "lemma")).drop_nulls("word")
    settings = version.settings.knowledge
    edges, lexicon, vectors = (scan_table(version.get_path(name)) for name in ("edges", "lexicon", "vectors"))
    traced = trace_concepts(
        lookups["word"],
        edges,
        lexicon,
        vectors,
        blocked.to_frame().lazy(),
        settings.min_confidence,
        settings.excluded_relations,
        settings.per_word,
        version.settings.corpus.language,
    )
    word = pl.col("word")
    concept = pl.col("concept")
    reason = pl.col("reason")
    return (
        lookups.join(traced, on="word")
        .sort("rank", -pl.col("score"), -pl.col("confidence"), concept, "relation", word)
        .sort(reason, descending=True, maintain_order=True)
        .with_columns(
            is_selected=reason.is_null() & pl.col("source").is_not_null(),
            reason=pl.coalesce(
                reason.cast(pl.String),
                pl.when(pl.col("source").is_null()).then(pl.lit("not_alphabetic")),
                pl.when(~concept.is_in(graph_concepts.implode())).then(pl.lit("graph_full")),
            ),
        )
        .with_columns(
            in_graph=reason.is_null(),
            word=mask_blocked_words(word, blocked),
            # A blocked word's neighbours would reveal it, and are often offensive too.
            concept=pl.when(is_blocked(word, blocked))
            .then(pl.lit(BLOCKED_PLACEHOLDER))
            .otherwise(mask_blocked_words(concept, blocked)),
        )
    )


def _build_word_explanations(words: pl.DataFrame, candidates: pl.DataFrame, blocked: pl.Series) -> list[Word]:
    concepts: dict[str, list[Candidate]] = {node: [] for node in words["node"]}
    dropped: dict[str, list[Candidate]] = {node: [] for node in words["node"]}
    for row in candidates.drop("source").iter_rows(named=True):
        (concepts if row.pop("is_selected") else dropped)[row.pop("node")].append(Candidate(**row))
    word, lemma = (mask_blocked_words(pl.col(name), blocked) for name in ("node", "lemma"))
    masked_words = words.select("kind", "intensity", "in_lexicon", "has_vector", word=word, lemma=lemma)
    return [
        Word(**row, borrows=bool(row["lemma"] and concepts[node]), concepts=concepts[node], dropped=dropped[node])
        for node, row in zip(words["node"], masked_words.iter_rows(named=True), strict=True)
    ]
