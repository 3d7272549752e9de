import pytest

from empathflow import EmpathflowError
from empathflow.pipeline.build.derivation import derive_tables
from empathflow.pipeline.sources.edos import EdosSource
from tests.support.tiny_corpus import LABELS, StubLabeler

EDOS_CSV = """Count,Dialog,Agreed emotion (2/3 vote),Worker 1 answer
1,"Well , ""who"" is there ?

I can 't look",Joyful,Joyful
2,Oh dog,Proud,Proud
3,Oh food,Afraid,Afraid
4,Is it ?,Questioning,Questioning
5,Oh dog,-,Proud
"""


def create_edos_source(directory, text):
    (path := directory / "edos.csv").write_bytes(text.encode())
    return EdosSource.from_path(path)


@pytest.mark.parametrize("text", [EDOS_CSV, "\ufeffTitle\n" + EDOS_CSV.replace(",", ";").replace("\n", "\r\n")])
def test_read_labeled_lines_returns_each_last_line_with_contractions_joined(tmp_path, text):
    lines = create_edos_source(tmp_path, text).read_labeled_lines()
    assert lines["text", "agreed_emotion"].rows()[:2] == [("I can't look", "joyful"), ("Oh dog", "proud")]
    assert lines.height == 5


def test_labeller_accuracy_counts_only_the_labelers_classes(workspace_copy, tmp_path):
    labeller = StubLabeler(LABELS | {"i can not look": "joyful"})
    derive_tables(
        workspace_copy.path, ["labeller_accuracy"], labeller=labeller, edos=create_edos_source(tmp_path, EDOS_CSV)
    )
    assert workspace_copy.query("from labeller_accuracy").row(1) == ("EDOS", 3, pytest.approx(2 / 3))
    disjoint_labeler = StubLabeler({}, "other", emotions=("calm",))
    with pytest.raises(EmpathflowError, match="No agreed label"):
        derive_tables(
            workspace_copy.path, ["edos_labels"], labeller=disjoint_labeler, edos=create_edos_source(tmp_path, EDOS_CSV)
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EDOS_CSV.replace("2,Oh dog", '2,"Oh dog'), "line 5: unbalanced quotes"),
        (EDOS_CSV.replace("Oh food", "Oh, food"), "line 6: 5 fields"),
        (EDOS_CSV.replace("Oh food", ""), "line 6: the dialogue is empty"),
        (EDOS_CSV.replace("Dialog", "Text"), "no header with the columns dialog"),
    ],
)
def test_read_labeled_lines_raises_on_a_malformed_row(tmp_path, text, message):
    with pytest.raises(EmpathflowError, match=message):
        create_edos_source(tmp_path, text).read_labeled_lines()
