"""Known values for the real sources, with the ConceptNet subset and the substitute vectors."""

from collections import Counter

import polars as pl
import pytest

from empathflow import Workspace
from empathflow.data_contracts.settings import Settings
from empathflow.pipeline.graphs.context_graphs import build_context_graphs
from empathflow.pipeline.graphs.histories import create_history_samples
from empathflow.pipeline.graphs.knowledge import Knowledge
from empathflow.pipeline.sources.intensity import compute_unknown_intensity


@pytest.fixture
def workspace(real_snapshot):
    return Workspace(real_snapshot.directory.parents[1])


def test_real_build_reads_every_row(workspace):
    rows = {table["table"]: table["rows"] for table in workspace.tables()}
    assert [rows[name] for name in ("utterances", "edges", "lexicon", "rejects")] == [107_220, 279_235, 20_007, 0]
    splits = workspace.query("select split, count(*) from graphs group by all")
    assert dict(splits.rows()) == {"train": 40_254, "valid": 5_738, "test": 5_259}


def test_token_statistics_are_within_two_percent_of_published_work(workspace):
    means = workspace.query("select avg(len(history)), avg(len(response_tokens)) from samples where split = 'train'")
    assert means.row(0) == pytest.approx((2.10, 13.5), rel=0.02)


def test_intensities_are_scaled_over_the_whole_lexicon(workspace):
    intensities = dict(
        workspace.query("select word, intensity from lexicon where word in ('nice', 'terrified', 'bad')").rows()
    )
    assert intensities == pytest.approx({"nice": 0.674, "terrified": 0.872, "bad": 0.681}, abs=5e-4)
    assert compute_unknown_intensity(workspace.table("lexicon")) == pytest.approx(0.306, abs=5e-4)


def test_concepts_of_birthday_have_the_expected_ranks(workspace):
    ranked = workspace.query("select concept, round(score, 3) from concepts where word = 'birthday' order by rank")
    expected = [("celebration", 2.526), ("party", 2.248), ("anniversary", 2.138), ("cake", 2.090), ("day", 1.816)]
    assert ranked.rows() == expected


def test_block_list_keeps_merely_unpleasant_words(workspace):
    concepts = set(workspace.query("select concept from concepts")["concept"])
    blocked = set(workspace.query("from blocked_words")["word"])
    assert "hate" in concepts
    assert not blocked & {"death", "abuse", *concepts}
    assert blocked & set(workspace.query("select tail from edges where confidence > 0.1")["tail"])


def test_context_graph_matches_the_worked_example(workspace):
    tables = (workspace.table(name).collect() for name in ("vocabulary", "concepts", "lexicon"))
    samples = create_history_samples(["I am scared of the storm"], Settings())
    (graph,) = build_context_graphs(samples, Knowledge(*tables, 0.306, 10, "en")).to_dicts()
    assert " ".join(graph["nodes"]) == "<cls> i am scared of the storm fear thunder disturbance attack rain blow"
    assert Counter(graph["edge_kinds"]) == {"sequence": 5, "emotion": 6, "globality": 18}


def test_real_build_passes_every_check_without_a_warning(workspace):
    assert {result.status for result in workspace.check()} == {"pass"}
    assert workspace.table("samples").select(pl.col("history_tokens_cut").max()).collect().item() == 0
