"""Every table, declared once. The flows, staleness, `check`, `query` and the docs all read this registry."""

from collections.abc import Iterable, Mapping
from functools import partial

from empathflow.data_contracts.settings.corpus import LANGUAGE_KEY
from empathflow.pipeline.build import steps
from empathflow.pipeline.build.declaration import TableSpec

_RANKING_INPUTS = ("edges", "lexicon", "vectors", "blocked_words")
_RANKING_SETTINGS = ("knowledge.min_confidence", "knowledge.excluded_relations")
_KNOWLEDGE_INPUTS = ("concepts", "lexicon", "vocabulary")
_GRAPH_SETTINGS = ("knowledge.per_dialogue", LANGUAGE_KEY)

_declare_on_demand = partial(TableSpec, is_on_demand=True)


def _declare_sql(name: str, contract_module: str, *inputs: str) -> TableSpec:
    return TableSpec(name, steps.run_analysis_sql, inputs, contract_module, is_on_demand=True)


_TABLE_SPECS = (  # in topological order
    TableSpec("edges", steps.compute_edges, (), "knowledge", source="conceptnet", settings=(LANGUAGE_KEY,)),
    TableSpec(
        "utterances",
        steps.compute_utterances,
        (),
        "corpus",
        source="dialogues",
        settings=("corpus",),
        external_dependencies=("labeller",),
        is_sharded=True,
    ),
    TableSpec("lexicon", steps.compute_lexicon, (), "knowledge", source="vad"),
    TableSpec("vectors", steps.compute_vectors, (), "knowledge", source="vectors"),
    TableSpec("blocked_words", steps.compute_blocked_words, (), "knowledge", source="block_list"),
    TableSpec(
        "concepts",
        steps.compute_concepts,
        _RANKING_INPUTS,
        "knowledge",
        settings=(*_RANKING_SETTINGS, "knowledge.per_word", LANGUAGE_KEY),
    ),
    TableSpec(
        "samples",
        steps.compute_samples,
        ("utterances",),
        "corpus",
        settings=("samples.max_history_tokens", "samples.max_response_tokens"),
        is_sharded=True,
    ),
    TableSpec(
        "vocabulary", steps.compute_vocabulary, ("utterances", "concepts"), "corpus", settings=("vocabulary.min_count",)
    ),
    TableSpec(
        "graphs",
        steps.compute_graphs,
        ("samples", *_KNOWLEDGE_INPUTS),
        "graphs",
        settings=_GRAPH_SETTINGS,
        is_sharded=True,
    ),
    TableSpec(
        "situation_graphs",
        steps.compute_situation_graphs,
        ("utterances", *_KNOWLEDGE_INPUTS),
        "graphs",
        settings=("samples.max_history_tokens", *_GRAPH_SETTINGS),
        is_sharded=True,
    ),
    TableSpec(
        "rejects", steps.compute_rejects, ("utterances", "edges", "lexicon", "vectors"), "corpus", reads_rejects=True
    ),
    _declare_on_demand(
        "words",
        steps.compute_words,
        ("utterances", "lexicon", "vectors", "concepts", "vocabulary"),
        "statistics",
        settings=(LANGUAGE_KEY,),
    ),
    _declare_on_demand(
        "candidates", steps.compute_candidates, _RANKING_INPUTS, "overlap", settings=(*_RANKING_SETTINGS, LANGUAGE_KEY)
    ),
    _declare_sql("shared_words", "overlap", "samples", "edges", "concepts", "candidates", "words"),
    _declare_sql("overlap", "overlap", "shared_words"),
    _declare_sql("overlap_by_emotion", "overlap", "shared_words", "samples"),
    _declare_sql("overlap_by_turn", "overlap", "shared_words", "samples"),
    _declare_sql("overlap_by_rank", "overlap", "shared_words", "concepts"),
    _declare_sql("overlap_readings", "overlap", "shared_words", "overlap"),
    _declare_sql("funnel", "statistics", "edges", "concepts", "graphs"),
    _declare_sql("intensities", "statistics", "candidates", "concepts", "graphs"),
    _declare_sql("corpus_statistics", "statistics", "utterances", "samples"),
    _declare_sql("lengths", "statistics", "samples"),
    _declare_sql("coverage", "statistics", "words"),
    _declare_sql("uncovered_words", "statistics", "words"),
    _declare_on_demand(
        "edos_labels", steps.compute_edos_labels, (), "emotions", external_dependencies=("labeller", "edos")
    ),
    _declare_on_demand(
        "labels", steps.compute_labels, ("utterances",), "emotions", external_dependencies=("labeller",)
    ),
    _declare_sql("labeller_accuracy", "emotions", "utterances", "labels", "edos_labels"),
    _declare_sql("replies", "emotions", "samples", "labels"),
    _declare_sql("transitions", "emotions", "replies"),
    _declare_sql("mirroring", "emotions", "replies"),
    _declare_sql("moves", "emotions", "transitions"),
    _declare_on_demand(
        "pairs",
        steps.compute_pairs,
        ("samples", "utterances"),
        "labels",
        settings=(LANGUAGE_KEY, "corpus.labelled_by"),
        external_dependencies=("labeller",),
        has_optional_dependencies=True,  # it needs no labeller if every turn has a label
    ),
    _declare_on_demand(
        "word_classes", steps.compute_word_classes, ("samples", "vocabulary"), "labels", settings=(LANGUAGE_KEY,)
    ),
    _declare_on_demand(
        "topics", steps.compute_topics, ("utterances", "vocabulary"), "labels", settings=(LANGUAGE_KEY,)
    ),
)


def index_tables(specs: Iterable[TableSpec]) -> dict[str, TableSpec]:
    """Return `specs` by name. Raise ValueError if one has an input that is not declared before it."""
    tables: dict[str, TableSpec] = {}
    for table in specs:
        if unknown_names := sorted(set(table.inputs) - tables.keys()):
            raise ValueError(f"The inputs {unknown_names} of the table {table.name} are not declared before it.")
        tables[table.name] = table
    return tables


TABLES = index_tables(_TABLE_SPECS)
BUILD_TABLES = {name: table for name, table in TABLES.items() if not table.is_on_demand}
DERIVED_TABLES = {name: table for name, table in TABLES.items() if table.is_on_demand}


def resolve_table_dependencies(names: Iterable[str]) -> list[TableSpec]:
    """Return the derived tables among `names` and their transitive inputs, in topological order."""
    required_names = set(names)
    for table in reversed(DERIVED_TABLES.values()):
        if table.name in required_names:
            required_names.update(table.inputs)
    return [table for table in DERIVED_TABLES.values() if table.name in required_names]


def get_external_dependencies(name: str) -> set[str]:
    """Return the external dependencies of the derived table `name` and of its derived inputs."""
    return {dependency for table in resolve_table_dependencies([name]) for dependency in table.external_dependencies}


def render_lineage_diagram(row_counts: Mapping[str, int]) -> str:
    """Return a Mermaid diagram of the build's sources and tables. Tables in `row_counts` show their row count."""
    lines = ["flowchart LR"]
    for name, table in BUILD_TABLES.items():
        lines.append(f'    {name}["{name}: {row_counts[name]:,}"]' if name in row_counts else f"    {name}")
        if table.source:
            lines.append(f"    source_{table.source}([{table.source}]) --> {name}")
        arrow = "-.->" if table.reads_rejects else "-->"
        lines += [f"    {input_name} {arrow} {name}" for input_name in table.inputs]
    return "\n".join(lines)
