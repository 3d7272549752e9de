"""One adapter per table, which passes the values in a `StepContext` to a plain function of frames.

Each adapter imports its step itself. Planning therefore loads no data library, and a table's code digest covers only
the text of its own adapter and what that imports. For the same reason, adapters share no helper functions.
"""

from functools import partial

from empathflow.pipeline.build.declaration import StepContext, StepResult


def compute_edges(context: StepContext) -> StepResult:
    from empathflow.pipeline.sources.conceptnet import read_edges

    return read_edges(context.source, context.settings.corpus.language, context.counters)


def compute_utterances(context: StepContext) -> StepResult:
    from empathflow.pipeline.corpus.masking.secret import load_secret
    from empathflow.pipeline.corpus.utterances import read_utterances

    return read_utterances(
        context.source,
        context.settings.corpus,
        context.labeler,
        partial(load_secret, context.workspace),
        context.map_shards,
        context.counters,
    )


def compute_lexicon(context: StepContext) -> StepResult:
    from empathflow.pipeline.sources.lexicon import read_lexicon

    return read_lexicon(context.source, context.counters)


def compute_vectors(context: StepContext) -> StepResult:
    from empathflow.pipeline.sources.trained_vectors import make_vectors

    utterances = context.scan_input("utterances") if "utterances" in context.input_paths else None
    return make_vectors(context.source, context.counters, utterances)


def compute_blocked_words(context: StepContext) -> StepResult:
    from empathflow.pipeline.sources.block_list import read_blocked_words

    return read_blocked_words(context.source)


def compute_concepts(context: StepContext) -> StepResult:
    from empathflow.pipeline.graphs.concepts import make_concepts

    return make_concepts(
        context.scan_input("edges"),
        context.scan_input("lexicon"),
        context.scan_input("vectors"),
        context.scan_input("blocked_words"),
        context.settings.knowledge.min_confidence,
        context.settings.knowledge.excluded_relations,
        context.settings.knowledge.per_word,
        context.settings.corpus.language,
        context.counters,
    )


def compute_samples(context: StepContext) -> StepResult:
    from empathflow.pipeline.graphs.samples import make_samples

    return make_samples(
        context.scan_input("utterances"),
        context.settings.samples.max_history_tokens,
        context.settings.samples.max_response_tokens,
        context.map_shards,
        context.counters,
    )


def compute_vocabulary(context: StepContext) -> StepResult:
    from empathflow.pipeline.graphs.vocabulary import make_vocabulary

    return make_vocabulary(
        context.scan_input("utterances"),
        context.scan_input("concepts"),
        context.settings.vocabulary.min_count,
        context.counters,
    )


def compute_graphs(context: StepContext) -> StepResult:
    from empathflow.pipeline.graphs.context_graphs import make_graphs

    return make_graphs(
        context.scan_input("samples"),
        context.scan_input("concepts"),
        context.scan_input("lexicon"),
        context.scan_input("vocabulary"),
        context.settings.knowledge.per_dialogue,
        context.settings.corpus.language,
        context.map_shards,
        context.counters,
    )


def compute_situation_graphs(context: StepContext) -> StepResult:
    from empathflow.pipeline.graphs.situations import make_situation_graphs

    return make_situation_graphs(
        context.scan_input("utterances"),
        context.scan_input("concepts"),
        context.scan_input("lexicon"),
        context.scan_input("vocabulary"),
        context.settings.samples.max_history_tokens,
        context.settings.knowledge.per_dialogue,
        context.settings.corpus.language,
        context.map_shards,
        context.counters,
    )


def compute_rejects(context: StepContext) -> StepResult:
    from empathflow.pipeline.sources.rejects_table import gather_rejects

    return gather_rejects(**{name: context.scan_input(name) for name in context.table.inputs})


def compute_words(context: StepContext) -> StepResult:
    from empathflow.pipeline.analyses.tables import make_words

    return make_words(
        context.scan_input("utterances"),
        context.scan_input("vocabulary"),
        context.settings.corpus.language,
        lexicon=context.scan_input("lexicon"),
        vectors=context.scan_input("vectors"),
        concepts=context.scan_input("concepts"),
    )


def compute_candidates(context: StepContext) -> StepResult:
    from empathflow.pipeline.analyses.tables import make_candidates

    return make_candidates(
        context.settings.knowledge.min_confidence,
        context.settings.knowledge.excluded_relations,
        context.settings.corpus.language,
        edges=context.scan_input("edges"),
        lexicon=context.scan_input("lexicon"),
        vectors=context.scan_input("vectors"),
        blocked_words=context.scan_input("blocked_words"),
    )


def compute_edos_labels(context: StepContext) -> StepResult:
    from empathflow.pipeline.labels.emotions import make_edos_labels

    return make_edos_labels(context.labeler, context.edos)


def compute_labels(context: StepContext) -> StepResult:
    from empathflow.pipeline.labels.emotions import make_labels

    return make_labels(context.scan_input("utterances"), context.labeler)


def compute_pairs(context: StepContext) -> StepResult:
    from empathflow.pipeline.labels.emotions import make_pairs

    return make_pairs(
        context.scan_input("samples"),
        context.scan_input("utterances"),
        context.settings.corpus.language,
        context.settings.corpus.labelled_by,
        context.labeler,
    )


def compute_word_classes(context: StepContext) -> StepResult:
    from empathflow.pipeline.labels.word_classes import make_word_classes

    return make_word_classes(
        context.scan_input("samples"), context.scan_input("vocabulary"), context.settings.corpus.language
    )


def compute_topics(context: StepContext) -> StepResult:
    from empathflow.pipeline.labels.topics import make_topics

    return make_topics(
        context.scan_input("utterances"), context.scan_input("vocabulary"), context.settings.corpus.language
    )


def run_analysis_sql(context: StepContext) -> StepResult:
    from empathflow.pipeline.sql.connection import create_tallies_table, open_restricted_connection, prepare_select

    with open_restricted_connection(context.input_paths, context.settings.corpus.language) as connection:
        create_tallies_table(connection, context.input_records)
        result: StepResult = prepare_select(connection, context.table.sql).pl()
    return result
