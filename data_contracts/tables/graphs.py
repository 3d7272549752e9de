"""The contract of the context graphs."""

import dataframely as dy
import polars as pl

from empathflow.data_contracts.codes import CLS, EDGE_KINDS, NODE_KINDS, NODE_STATES, UNK
from empathflow.data_contracts.contract import Contract, ForeignKey
from empathflow.data_contracts.tables.corpus import create_split_column


def _has_equal_list_lengths(*columns: str) -> pl.Expr:
    return pl.all_horizontal(pl.col(columns[1:]).list.len() == pl.col(columns[0]).list.len())


class Graphs(Contract):
    """One row per sample, with its context graph. Node order: CLS, the tokens, then concepts by score."""

    references = (ForeignKey(("sample_id", "dialogue_id", "split", "emotion"), "samples"),)

    sample_id = dy.String(primary_key=True, description="Sample ID.")
    dialogue_id = dy.String(description="Dialogue ID.")
    split = create_split_column()
    emotion = dy.String(nullable=True, description="Target label, if any.")
    nodes = dy.List(dy.String(), min_length=2, description="Text of each node.")
    node_ids = dy.List(
        dy.Int32(min=UNK + 1),
        description="Vocabulary ID of each node. Out-of-vocabulary words get per-sample IDs after the last one.",
    )
    node_kinds = dy.List(dy.Enum(NODE_KINDS), description="Kind of each node: cls, token or concept.")
    positions = dy.List(
        dy.Int32(min=0), description="Position of each node. 0 for CLS; a concept has that of its first token."
    )
    states = dy.List(
        dy.Int8(min=0, max=len(NODE_STATES) - 1),
        description="State of each node: 0 CLS, 1 speaker, 2 listener, 3 concept.",
    )
    intensities = dy.List(dy.Float32(min=0, max=1), description="Emotion intensity of each node (Eq. 2).")
    edge_sources = dy.List(dy.Int32(min=0), description="Source of each edge, as an index into `nodes`.")
    edge_targets = dy.List(
        dy.Int32(min=0), description="Target of each edge, as an index into `nodes`. A target attends to its source."
    )
    edge_kinds = dy.List(dy.Enum(EDGE_KINDS), description="Kind of each edge: sequence, emotion or globality.")
    response_tokens = dy.List(dy.String(), min_length=1, description="Tokens of the response, without an end token.")
    response_ids = dy.List(
        dy.Int32(min=UNK),
        description="Token IDs, numbered as in `node_ids`. `<unk>` if neither in the vocabulary nor a node.",
    )

    @dy.rule()
    def node_lists_line_up(cls) -> pl.Expr:
        return _has_equal_list_lengths("nodes", "node_ids", "node_kinds", "positions", "states", "intensities")

    @dy.rule()
    def edge_lists_line_up(cls) -> pl.Expr:
        return _has_equal_list_lengths("edge_sources", "edge_targets", "edge_kinds")

    @dy.rule()
    def response_lists_line_up(cls) -> pl.Expr:
        return _has_equal_list_lengths("response_tokens", "response_ids")

    @dy.rule()
    def first_node_is_cls(cls) -> pl.Expr:
        return (cls.node_kinds.col.list.first() == "cls") & (cls.node_ids.col.list.first() == CLS)

    @dy.rule()
    def edges_stay_inside_their_graph(cls) -> pl.Expr:
        return pl.max_horizontal(pl.col("edge_sources", "edge_targets").list.max()) < cls.nodes.col.list.len()


class SituationGraphs(Graphs):
    """One row per situation of the training split, in the format of `graphs`. Only classifiers train on it."""

    references = (ForeignKey(("dialogue_id", "split", "emotion"), "utterances"),)

    @dy.rule()
    def is_for_training(cls) -> pl.Expr:
        return cls.split.col == "train"
