"""Each kind of contract rule must fail on a copy of the sample's tables with one injected violation."""

import shutil

import polars as pl
import pytest

from empathflow.pipeline.build.registry import BUILD_TABLES
from empathflow.pipeline.quality.contracts import check_table, get_rule_names

FIRST_ROW = pl.row_index() == 0
SECOND_ROW = pl.row_index() == 1


def update_rows(predicate, **values):
    """Return a function that sets the columns in `values` in the rows of a table that match `predicate`."""

    def apply_update(table):
        expressions = {name: value if isinstance(value, pl.Expr) else pl.lit(value) for name, value in values.items()}
        changed = table.with_columns(
            pl.when(predicate).then(expression).otherwise(pl.col(name)).alias(name)
            for name, expression in expressions.items()
        )
        return changed.cast(table.schema)

    return apply_update


NAMED_RULE_VIOLATIONS = {
    "edges.confidence_follows_weight": update_rows(FIRST_ROW, weight=5.5, confidence=0.4),
    "lexicon.intensity_spans_zero_to_one": update_rows(pl.col("intensity") == 1, intensity=0.9),
    "vectors.vectors_have_one_length": update_rows(SECOND_ROW, vector=pl.col("vector").list.head(3)),
    "utterances.dialogue_is_in_one_split": update_rows(SECOND_ROW, split="test"),
    "utterances.dialogue_has_one_emotion": update_rows(SECOND_ROW, emotion="other"),
    "utterances.turns_have_no_gaps": update_rows(SECOND_ROW, turn=9),
    "concepts.score_is_the_sum_of_its_parts": update_rows(FIRST_ROW, score=pl.col("score") + 0.1),
    "concepts.rank_follows_score": update_rows(pl.col("word") == "storm", rank=6 - pl.col("rank")),
    "concepts.ranks_have_no_gaps": update_rows(pl.col("word") == "storm", rank=pl.col("rank") + 1),
    "concepts.concept_differs_from_word": update_rows(FIRST_ROW, concept=pl.col("word")),
    "concepts.concept_is_ranked_once": update_rows(pl.col("word") == "storm", concept="fear"),
    "samples.history_comes_before_the_response": update_rows(FIRST_ROW, history=["a", "b", "c"]),
    "samples.every_token_has_a_state": update_rows(FIRST_ROW, history_states=pl.col("history_states").list.head(1)),
    "vocabulary.ids_count_the_rows": update_rows(pl.col("id") == 9, id=9999),
    "vocabulary.special_tokens_come_first": update_rows(FIRST_ROW, token="<other>"),
    "vocabulary.commoner_words_come_first": update_rows(pl.col("id") == 9, count=10**6),
    "graphs.node_lists_line_up": update_rows(FIRST_ROW, positions=pl.col("positions").list.head(2)),
    "graphs.edge_lists_line_up": update_rows(FIRST_ROW, edge_kinds=pl.col("edge_kinds").list.head(2)),
    "graphs.response_lists_line_up": update_rows(
        FIRST_ROW, response_ids=pl.concat_list("response_ids", "response_ids")
    ),
    "graphs.first_node_is_cls": update_rows(FIRST_ROW, node_kinds=pl.col("node_kinds").list.reverse()),
    "graphs.edges_stay_inside_their_graph": update_rows(
        FIRST_ROW, edge_targets=pl.col("edge_targets") + pl.col("nodes").list.len()
    ),
    "situation_graphs.is_for_training": update_rows(FIRST_ROW, split="test"),
}
NAMED_RULE_VIOLATIONS |= {
    f"situation_{rule}": corrupt_table
    for rule, corrupt_table in NAMED_RULE_VIOLATIONS.items()
    if rule.startswith("graphs.")
}
OTHER_RULE_VIOLATIONS = {
    "edges.primary_key": update_rows(SECOND_ROW, line=pl.col("line").first()),
    "edges.columns_and_types": lambda table: table.cast({"weight": pl.Float32}),
    "lexicon.columns_and_types": lambda table: table.drop("dominance"),
    "lexicon.valence|max": update_rows(FIRST_ROW, valence=1.5),
    "utterances.text|nullability": update_rows(FIRST_ROW, text=None),
    "concepts.word_in_vectors": update_rows(FIRST_ROW, word="unheard"),
    "concepts.concept_in_vectors": update_rows(FIRST_ROW, concept="unheard"),
    "samples.dialogue_id_turn_split_in_utterances": update_rows(FIRST_ROW, split="test"),
    "graphs.sample_id_dialogue_id_split_emotion_in_samples": update_rows(FIRST_ROW, emotion="other"),
}


@pytest.mark.parametrize("name", BUILD_TABLES)
def test_check_table_passes_every_built_table(sample_snapshot, name):
    assert {result.status for result in check_table(BUILD_TABLES[name], sample_snapshot.directory)} == {"pass"}


@pytest.mark.parametrize(("rule", "corrupt_table"), (NAMED_RULE_VIOLATIONS | OTHER_RULE_VIOLATIONS).items())
def test_check_table_reports_a_violated_rule_with_an_example(sample_snapshot, tmp_path, rule, corrupt_table):
    name = rule.split(".")[0]
    directory = shutil.copytree(sample_snapshot.directory, tmp_path / "tables")
    corrupt_table(pl.read_parquet(sample_snapshot.get_path(name))).write_parquet(directory / f"{name}.parquet")
    result = {result.name: result for result in check_table(BUILD_TABLES[name], directory)}[rule]
    assert result.status == "error"
    assert result.figure >= 1
    assert result.examples


def test_named_rules_all_have_a_violation_case():
    declared = {f"{name}.{rule}" for name, table in BUILD_TABLES.items() for rule in get_rule_names(table.contract)}
    assert {rule for rule in declared if "|" not in rule} == set(NAMED_RULE_VIOLATIONS)
