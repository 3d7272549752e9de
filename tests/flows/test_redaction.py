import pytest

from empathflow import EmpathflowError
from empathflow.flows.redaction.messages import redact_error, redact_reader_message
from tests.support.builds import build_tables


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("/a.txt, line 1,200: 'Maria' is not one word.", "/a.txt, line 1,200"),
        ("/a.zip (b.csv), line 3: Maria", "/a.zip (b.csv), line 3"),
        ("/a.gz is truncated or damaged (Not a gzipped file (b'Ma')). Get a copy.", "/a.gz is truncated or damaged"),
        ("/a.csv looks truncated: it stops within line 7 (Maria).\nGet a copy.", "/a.csv looks truncated (line 7)"),
        ("/a.txt does not look like vectors.\nIt starts: 'call line 5550134'", "/a.txt does not look like vectors."),
    ],
)
def test_redact_reader_message_keeps_the_file_and_line(message, expected):
    summary, notice = redact_reader_message(message).splitlines()
    assert summary == expected
    assert "The full message is in the output of" in notice


def test_redact_error_follows_the_cause_and_names_the_table(tmp_path):
    (block_list := tmp_path / "blocked.txt").write_text("Maria Lopez\n")
    with pytest.raises(EmpathflowError, match="Maria") as raised:
        build_tables(tmp_path, block_list=block_list)
    assert redact_error(raised.value).splitlines()[0] == f"Table blocked_words: {block_list}, line 1"
    wrapper = RuntimeError(str(raised.value))
    assert redact_error(wrapper) is None
    wrapper.__cause__ = raised.value
    assert redact_error(wrapper).splitlines()[0] == "Table blocked_words: RuntimeError"
