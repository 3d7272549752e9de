"""One context graph as plain objects for display, grouped into turns and with blocked words masked."""

from dataclasses import dataclass

import polars as pl

from empathflow.data_contracts.codes import NODE_STATES
from empathflow.pipeline.text.word_filters import is_blocked

BLOCKED_PLACEHOLDER = "[blocked]"  # no token can be this, since brackets are split off


@dataclass(frozen=True)
class Node:
    text: str
    kind: str
    intensity: float


@dataclass(frozen=True)
class Edge:
    source: int
    target: int
    kind: str


@dataclass(frozen=True)
class Turn:
    role: str
    nodes: list[int]


@dataclass(frozen=True)
class DisplayGraph:
    """Edges and turns refer to a node by its index in `nodes`."""

    nodes: list[Node]
    edges: list[Edge]
    turns: list[Turn]


def mask_blocked_words(word: pl.Expr, blocked: pl.Series) -> pl.Expr:
    return pl.when(is_blocked(word, blocked)).then(pl.lit(BLOCKED_PLACEHOLDER)).otherwise(word)


def create_display_graph(graph: pl.DataFrame, blocked: pl.Series) -> DisplayGraph:
    """Return the display form of `graph`, which is one row of `graphs` or of `build_context_graphs`."""
    nodes = graph.select(pl.col("nodes", "node_kinds", "intensities", "states").explode()).with_row_index()
    edges = graph.select(pl.col("edge_sources", "edge_targets", "edge_kinds").explode())
    turns = (
        nodes.filter(node_kinds="token")
        .group_by(turn=pl.col("states").rle_id(), maintain_order=True)
        .agg(pl.col("states").first(), "index")
    )
    masked_nodes = nodes.select(mask_blocked_words(pl.col("nodes"), blocked), "node_kinds", "intensities")
    return DisplayGraph(
        [Node(*row) for row in masked_nodes.iter_rows()],
        [Edge(*row) for row in edges.iter_rows()],
        [Turn(NODE_STATES[state], indices) for _, state, indices in turns.iter_rows()],
    )
