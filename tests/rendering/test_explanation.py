import pytest

from empathflow.pipeline.graphs.explain import explain_history
from empathflow.rendering.explanation import show_explanation
from tests.support.snapshots import STORM_EDGES, STORM_VECTORS, publish_tiny_tables


@pytest.fixture
def render_explanation(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")

    def render_lines(history, *tables):
        show_explanation(explain_history(publish_tiny_tables(tmp_path, *tables), history))
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return render_lines


def test_explanation_lists_selected_concepts_and_summarizes_dropped_candidates(render_explanation):
    low_confidence_edges = [("storm", "IsA", f"w{index:03}", 0.0) for index in range(300)]
    assert render_explanation("The storms, slur", STORM_EDGES + low_confidence_edges) == [
        "speaker the storms , [blocked]",
        "graph 6 nodes and 13 edges: 3 sequence, 1 emotion, 9 globality",
        "concepts fear",
        "",
        "storms: intensity 0.500, outside the lexicon, no vector, borrows the concepts of its lemma storm",
        "intensity + similarity + confidence = score in the graph",
        "1 fear (Causes) 1.000 0.600 0.500 2.100 yes",
        "2 dog (RelatedTo) 0.600 0.800 0.250 1.650 not in the best 1",
        "dropped 1 ranked below the top 2: storm>rain 0.750",
        "dropped 1 has a better edge: storm>fear (IsA)",
        "dropped 1 no vector: storm>unheard",
        "dropped 1 blocked: storm>[blocked]",
        "dropped 1 stop word: storm>the",
        "dropped 1 the word itself: storm>storm",
        "dropped 302 confidence not above 0.1: storm>rain, storm>[blocked], storm>w000, storm>w001, ...",
        "dropped 2 excluded relation: storm>gale (Synonym), storms>gales (Synonym)",
        "",
        "Stop words: the",
        "Not alphabetic: ,",
        "Blocked: [blocked]",
        "A word outside the lexicon has intensity 0.500.",
        "--format json lists every candidate.",
    ]


def test_explanation_escapes_markup_and_control_characters(render_explanation):
    edges = [("storm", "IsA", "[red]\x1b[2J", 0.5), ("storm", "IsA", "\x07[/bold]", 0.0)]
    lines = render_explanation("storm \x1b[b]", edges, STORM_VECTORS | {"[red]\x1b[2J": [1, 0]})
    assert "speaker storm [ b ]" in lines
    assert r"1 [red]\x1b[2J (IsA) 0.500 1.000 0.500 2.000 yes" in lines
    assert r"dropped 1 confidence not above 0.1: \x07[/bold]" in lines
