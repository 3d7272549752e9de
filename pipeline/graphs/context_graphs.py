"""Building context graphs from samples (MK-EDG, "Emotional Context Graph").

Nodes and edges are computed as flat arrays with their sample indices, and then grouped into lists. That is as fast as a
query engine for a shard of the corpus, and many times faster for one history.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from empathflow.data_contracts.codes import CLS, CLS_STATE, CONCEPT_STATE, EDGE_KINDS, NODE_KINDS, SPECIAL_TOKENS, UNK
from empathflow.data_contracts.counters import COUNTER_TEXTS
from empathflow.pipeline.graphs.knowledge import Knowledge
from empathflow.pipeline.storage.shards import ShardMapper, iter_shards

Array = NDArray[Any]
SEQUENCE_EDGE, EMOTION_EDGE, GLOBALITY_EDGE = range(len(EDGE_KINDS))
KIND_ENUM_VALUES = {
    "node_kinds": pl.Series(NODE_KINDS, dtype=pl.Enum(NODE_KINDS)),
    "edge_kinds": pl.Series(EDGE_KINDS, dtype=pl.Enum(EDGE_KINDS)),
}


class ConceptLinks(NamedTuple):
    """Links from a token, by its index among all samples' tokens, to each of its ranked concepts."""

    token_indices: Array
    concept_ids: Array
    scores: Array


def make_graphs(
    samples: pl.LazyFrame,
    concepts: pl.LazyFrame,
    lexicon: pl.LazyFrame,
    vocabulary: pl.LazyFrame,
    per_dialogue: int,
    language: str,
    map_shards: ShardMapper,
    counters: Counter[str],
) -> Iterator[pl.DataFrame]:
    knowledge = Knowledge.from_tables(concepts, lexicon, vocabulary, per_dialogue, language)
    shards = iter_shards(samples.select(pl.exclude("history", "response")), pl.col("history_states").list.len())
    for graphs in map_shards(partial(build_context_graphs, knowledge=knowledge), shards):
        counters[COUNTER_TEXTS["graphs_without_concepts"]] += int((graphs["states"].list.last() != CONCEPT_STATE).sum())
        yield graphs


def build_context_graphs(samples: pl.DataFrame, knowledge: Knowledge) -> pl.DataFrame:
    """Return one graph for each row of `samples`, in the same order."""
    sample_count = samples.height
    sample_indices = np.arange(samples.height)
    history_lengths = samples["history_tokens"].list.len().to_numpy()
    response_lengths = samples["response_tokens"].list.len().to_numpy()
    token_samples, token_nodes = _expand_list_indices(history_lengths)
    token_nodes += 1  # node 0 is CLS
    words, tokens, responses, links = _encode_words(samples, knowledge)
    concept_links, link_concepts = _select_concepts(
        token_samples[links.token_indices], links, len(words), knowledge.per_dialogue
    )
    first_tokens = links.token_indices[concept_links]
    concept_samples = token_samples[first_tokens]
    concept_nodes = history_lengths[concept_samples] + 1 + _compute_ranks_in_sample(concept_samples)

    node_samples, (nodes, node_kinds, positions, states) = _merge_by_sample(
        (sample_indices, words.index(SPECIAL_TOKENS[CLS]), 0, 0, CLS_STATE),
        (token_samples, tokens, 1, token_nodes, samples["history_states"].explode().to_numpy()),
        (concept_samples, links.concept_ids[concept_links], 2, token_nodes[first_tokens], CONCEPT_STATE),
    )
    selected_links = np.flatnonzero(link_concepts >= 0)
    selected_links = selected_links[link_concepts[selected_links].argsort(kind="stable")]
    has_predecessor = token_nodes > 1
    edge_samples, (sources, targets, edge_kinds) = _merge_by_sample(
        (token_samples[has_predecessor], token_nodes[has_predecessor] - 1, token_nodes[has_predecessor], SEQUENCE_EDGE),
        (
            token_samples[links.token_indices[selected_links]],
            concept_nodes[link_concepts[selected_links]],
            token_nodes[links.token_indices[selected_links]],
            EMOTION_EDGE,
        ),
        (token_samples, token_nodes, 0, GLOBALITY_EDGE),
        (concept_samples, concept_nodes, 0, GLOBALITY_EDGE),
        (token_samples, 0, token_nodes, GLOBALITY_EDGE),
    )
    response_samples = np.repeat(sample_indices, response_lengths)
    node_ids, response_ids = _assign_vocabulary_ids(words, knowledge, node_samples, nodes, response_samples, responses)
    intensities = np.array(
        [knowledge.intensity_by_word.get(word, knowledge.unknown_intensity) for word in words], "float32"
    )
    return samples[["sample_id", "dialogue_id", "split", "emotion", "response_tokens"]].hstack(
        [
            *_build_list_columns(
                node_samples,
                sample_count,
                nodes=pa.array(words, pa.large_string()).take(nodes),
                node_kinds=node_kinds,
                positions=positions,
                states=states.astype(np.int8),
                node_ids=node_ids,
                intensities=intensities[nodes],
            ),
            *_build_list_columns(
                edge_samples, sample_count, edge_sources=sources, edge_targets=targets, edge_kinds=edge_kinds
            ),
            *_build_list_columns(response_samples, sample_count, response_ids=response_ids),
        ]
    )


def _encode_words(samples: pl.DataFrame, knowledge: Knowledge) -> tuple[list[str], Array, Array, ConceptLinks]:
    """Return all distinct words sorted, and then as indices into them: history tokens, response tokens and links."""
    history, response = (
        samples[name].explode().to_arrow().dictionary_encode() for name in ("history_tokens", "response_tokens")
    )
    history_words = history.dictionary.to_pylist()
    response_words = response.dictionary.to_pylist()
    sources = knowledge.resolve_concept_sources(history_words)
    ranked_concepts = [knowledge.concepts_by_word.get(sources.get(word, ""), []) for word in history_words]
    concepts = [concept for word_concepts in ranked_concepts for concept, _ in word_concepts]
    words = sorted({SPECIAL_TOKENS[CLS], *history_words, *response_words, *concepts})
    index_by_word = {word: index for index, word in enumerate(words)}

    def encode_texts(texts: list[str]) -> Array:
        return np.array([index_by_word[text] for text in texts], np.int32)

    tokens = history.indices.to_numpy()
    concept_counts = np.array([len(word_concepts) for word_concepts in ranked_concepts], np.intp)
    token_indices, ranks = _expand_list_indices(concept_counts[tokens])
    concept_indices = (concept_counts.cumsum() - concept_counts)[tokens[token_indices]] + ranks
    scores = np.array([score for word_concepts in ranked_concepts for _, score in word_concepts])
    links = ConceptLinks(token_indices, encode_texts(concepts)[concept_indices], scores[concept_indices])
    return words, encode_texts(history_words)[tokens], encode_texts(response_words)[response.indices.to_numpy()], links


def _select_concepts(
    link_samples: Array, links: ConceptLinks, word_count: int, per_dialogue: int
) -> tuple[Array, Array]:
    """Select the `per_dialogue` highest-scoring concepts of each sample.

    Return the index of each selected concept's first link, and each link's selected-concept index (-1 if not selected).
    """
    _, first_links, link_pairs = np.unique(
        link_samples * word_count + links.concept_ids, return_index=True, return_inverse=True
    )
    best_scores = np.full(len(first_links), -np.inf)
    np.maximum.at(best_scores, link_pairs, links.scores)
    order = np.lexsort((-best_scores, link_samples[first_links]))  # stable, so ties stay in alphabetical order
    selected_pairs = order[_compute_ranks_in_sample(link_samples[first_links]) < per_dialogue]
    selected_indices = np.full(len(first_links), -1)
    selected_indices[selected_pairs] = np.arange(len(selected_pairs))
    return first_links[selected_pairs], selected_indices[link_pairs]


def _assign_vocabulary_ids(
    words: list[str], knowledge: Knowledge, node_samples: Array, nodes: Array, response_samples: Array, responses: Array
) -> tuple[Array, Array]:
    """Return the vocabulary IDs of `nodes` and of `responses`.

    An out-of-vocabulary node gets an ID past the vocabulary's end, numbered within its sample. An out-of-vocabulary
    response token gets the ID of the same node in its sample, or else `UNK`.
    """
    ids = np.array([knowledge.id_by_token.get(word, UNK) for word in words], np.int32)
    node_ids, response_ids = ids[nodes], ids[responses]
    oov_ids_by_sample: dict[int, dict[int, int]] = {}
    for index in np.flatnonzero(node_ids == UNK).tolist():
        oov_ids = oov_ids_by_sample.setdefault(node_samples[index], {})
        node_ids[index] = oov_ids.setdefault(nodes[index], len(knowledge.id_by_token) + len(oov_ids))
    for index in np.flatnonzero(response_ids == UNK).tolist():
        response_ids[index] = oov_ids_by_sample.get(response_samples[index], {}).get(responses[index], UNK)
    return node_ids, response_ids


def _expand_list_indices(lengths: Array) -> tuple[Array, Array]:
    """Return, for each item of lists with these `lengths`, the index of its list and its index in that list."""
    list_indices = np.repeat(np.arange(len(lengths)), lengths)
    return list_indices, np.arange(len(list_indices)) - (lengths.cumsum(dtype=np.intp) - lengths)[list_indices]


def _compute_ranks_in_sample(sample_indices: Array) -> Array:
    """Return each item's index within its sample. `sample_indices` must be sorted."""
    return _expand_list_indices(np.bincount(sample_indices))[1]


def _merge_by_sample(*groups: tuple[Any, ...]) -> tuple[Array, Array]:
    """Return the sample indices and the [column, item] values of all `groups`, sorted by sample and then by group.

    A group is its items' sample indices followed by its columns, each an array or a constant.
    """
    sample_indices = np.concatenate([group[0] for group in groups])
    table = np.empty((len(groups[0]) - 1, len(sample_indices)), np.int32)
    start = 0
    for group_samples, *columns in groups:
        for row, column in zip(table, columns, strict=True):
            row[start : start + len(group_samples)] = column
        start += len(group_samples)
    order = sample_indices.argsort(kind="stable")
    return sample_indices[order], table.take(order, axis=1)


def _build_list_columns(sample_indices: Array, sample_count: int, **columns: Any) -> Iterator[pl.Series]:
    """Yield each of `columns` as one list per sample. `sample_indices` must be sorted."""
    offsets = pa.array(sample_indices.searchsorted(np.arange(sample_count + 1)))
    for name, values in columns.items():
        items = KIND_ENUM_VALUES[name].gather(values).to_arrow() if name in KIND_ENUM_VALUES else values
        lists = pl.Series(name, pa.LargeListArray.from_arrays(offsets, items))
        yield lists.cast(pl.List(KIND_ENUM_VALUES[name].dtype)) if name in KIND_ENUM_VALUES else lists
