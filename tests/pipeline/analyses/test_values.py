"""Compare each analysis with values computed manually from `tests/support/tiny_corpus.py`.

The four responses, and the measures that match their content words:

    storm fear !    storm: history; fear: neighbour of storm, rank 1
    oh rain rain    rain, twice: neighbour of storm, rank 2
    oh food         food: neighbour of cake, by an edge too weak to be ranked
    oh dog          dog: history, and no neighbour, as its edge is a self-loop

Shuffling swaps the first two for the last two. Both later histories contain "rain", so in either order one
is paired with "rain" itself and one with its neighbour "storm".
"""

import shutil

import duckdb
import pytest
from typer.testing import CliRunner

from empathflow import Workspace
from empathflow.cli import app
from empathflow.pipeline.build.derivation import derive_tables
from empathflow.pipeline.build.registry import DERIVED_TABLES
from tests.support.builds import build_tables

EXPECTED_ROWS = {
    "from overlap": [
        ("history", 0.5, 0.25, 0.005),
        ("neighbours", 0.75, 0.25, None),
        ("either", 1, 0.5, 0.801),
        ("ranked", 0.25, 0, None),
    ],
    "from overlap_by_emotion where measure = 'neighbours'": [
        ("afraid", "neighbours", 2, 1, 0),
        ("joyful", "neighbours", 2, 0.5, 0.5),
    ],
    "from overlap_by_turn where measure = 'history'": [(2, "history", 3, 2 / 3, 1 / 3), (4, "history", 1, 0, 0)],
    "from overlap_by_rank where per_word in (1, 2, 20)": [(1, 0.25, 0), (2, 0.5, 0), (20, 0.5, 0)],
    "select reading, share, is_nearest from overlap_readings where measure = 'either'": [
        ("share of response content words", 6 / 9, True),
        ("responses with a shared word", 1, False),
        ("responses with half their content words shared", 1, False),
        ("share of response tokens", 6 / 10, False),
        ("responses with two or more", 0.5, False),
        ("responses with all their content words shared", 0.25, False),
    ],
    "from transitions": [
        ("afraid", "afraid", 2, 1),
        ("afraid", "joyful", 0, 0),
        ("afraid", "proud", 0, 0),
        ("joyful", "afraid", 0, 0),
        ("joyful", "joyful", 1, 0.5),
        ("joyful", "proud", 1, 0.5),
    ],
    # Residuals per dialogue: 0.5, 0.25 and -0.75 at the rate 3/4; for first replies, 1/3, 1/3 and -2/3.
    "from mirroring": [
        ("all", 3, 4, 0.75, 0.75 - 1.96 * (0.875 * 3 / 2) ** 0.5 / 4, 1, (2 * 2 + 2 * 1) / 16),
        ("first replies", 3, 3, 2 / 3, 2 / 3 - 1.96 / 3, 1, (1 * 1 + 2 * 1) / 9),
        ("later replies", 1, 1, 1, None, None, 1),
        ("test split", 1, 1, 0, None, None, 0),
    ],
    "from moves": [("joyful", "proud", 1, 0.5, 0.25, (1 - 0.5) / 0.5**0.5)],
    "from labeller_accuracy": [("test split", 1, 1)],
    "from labels where dialogue_id = 'test0' and turn = 2": [("test0", 2, "proud", 0.5, "model-labelled by fixed")],
    "select step, change, remaining from funnel": [
        ("lines in the dump", 13, 13),
        ("lines not within the language", -1, 12),
        ("rejected lines", -1, 11),
        ("edges of an excluded relation", -1, 10),
        ("edges of low confidence", -1, 9),
        ("symmetric edges, read backwards", 1, 10),
        ("candidates that are the word itself", -1, 9),
        ("candidates with a stop word", -1, 8),
        ("candidates with a blocked word", 0, 8),
        ("candidates without a vector", -1, 7),
        ("candidates with a better edge", -1, 6),
        ("candidates ranked too low", -1, 5),
        ("repeats of a concept under other words", -1, 4),
        ("concepts that reach no graph", -1, 3),
        ("repeats of a concept in other graphs", 2, 5),
    ],
    "select value from corpus_statistics": [(1,), (1,), (1,), (2,), ((1 + 3) / 2,), (3,)],
    "from lengths where part = 'response'": [("response", 2, 2), ("response", 3, 2)],
    # 9 distinct words with 16 occurrences. "dogs" has its lemma's concepts.
    "from coverage": [
        ("concepts", 5 / 9, 7 / 16),
        ("lexicon", 3 / 9, 7 / 16),
        ("vectors", 7 / 9, 12 / 16),
        ("vocabulary", 3 / 9, 7 / 16),
    ],
    "select word, count from uncovered_words where resource = 'concepts'": [
        ("rain", 4),
        ("oh", 3),
        ("cake", 1),
        ("food", 1),
    ],
    "select distinct concepts, group_mean from intensities order by 1": [
        ("all candidates", 2.85 / 6),
        ("in graphs", 3.35 / 5),
        ("ranked", 2.4 / 5),
    ],
    "select bin, share from intensities where concepts = 'in graphs'": [(0.2, 0.4), (0.8, 0.2), (0.9, 0.4)],
}


@pytest.mark.parametrize("sql", EXPECTED_ROWS)
def test_analysis_returns_the_expected_rows(analyzed_workspace, sql):
    assert analyzed_workspace.query(sql).rows() == [pytest.approx(row) for row in EXPECTED_ROWS[sql]]


def test_analysis_sql_runs_unmodified_in_query(analyzed_workspace):
    for table in DERIVED_TABLES.values():
        if table.sql:
            assert (
                analyzed_workspace.query(table.sql).rows() == analyzed_workspace.table(table.name).collect().rows()
            ), table.name


def test_query_command_does_not_parse_a_leading_comment_as_an_option(analyzed_workspace):
    result = CliRunner().invoke(
        app, ["query", DERIVED_TABLES["overlap"].sql, "-w", str(analyzed_workspace.path), "--format", "csv"]
    )
    assert "neighbours,0.75,0.25," in result.stdout


@pytest.fixture(scope="module")
def sample_workspace(tmp_path_factory):
    build_tables(directory := tmp_path_factory.mktemp("sample"), {"knowledge.per_word": 2})
    derive_tables(directory, ["shared_words", "funnel"])
    return Workspace(directory)


def test_funnel_matches_the_build_counters_and_row_counts(sample_workspace):
    summaries = {table["table"]: table for table in sample_workspace.tables()}
    funnel = sample_workspace.table("funnel").collect()
    changes = dict(funnel["step", "change"].rows())
    remaining = dict(funnel["step", "remaining"].rows())
    counters = summaries["edges"]["counts"] | summaries["concepts"]["counts"]
    assert {step: -changes[step] for step in counters} == counters
    assert remaining["candidates with a better edge"] == summaries["candidates"]["rows"]
    assert remaining["candidates ranked too low"] == summaries["concepts"]["rows"]
    kinds = sample_workspace.table("graphs").collect()["node_kinds"].explode()
    assert funnel["remaining"][-1] == (kinds == "concept").sum()


def test_shuffled_control_is_independent_of_thread_count_and_uses_each_response_once(sample_workspace):
    stored = sample_workspace.table("shared_words").collect()
    for thread_count in (1, 7):
        with duckdb.connect(config={"threads": thread_count}) as connection:
            for name in DERIVED_TABLES["shared_words"].inputs:
                connection.register(
                    name, sample_workspace.table(name).collect().sample(fraction=1, shuffle=True, seed=thread_count)
                )
            assert connection.sql(DERIVED_TABLES["shared_words"].sql).fetchall() == stored.rows()
    real, control = (stored.filter(is_shuffled=shuffled)["tokens"].to_list() for shuffled in (False, True))
    assert real != control
    assert sorted(real) == sorted(control)


def test_overlap_on_real_data_matches_an_independent_count(real_snapshot, tmp_path):
    """The independent count used a simpler tokenizer and a different shuffle, hence the tolerance."""
    shutil.copytree(real_snapshot.directory.parent, tmp_path / "tables")
    overlap = Workspace(tmp_path).table("overlap").collect()
    assert overlap["share"].to_list() == pytest.approx([0.431, 0.693, 0.769, 0.206], abs=0.02)
    assert overlap["shuffled_share"].to_list() == pytest.approx([0.121, 0.619, 0.636, 0.126], abs=0.02)
