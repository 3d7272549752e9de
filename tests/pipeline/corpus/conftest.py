import pytest

from tests.support.source_files import read_source, write_lines


@pytest.fixture
def read_corpus(tmp_path):
    """Return a function that reads one file's turns, all in the training split and therefore sorted by ID."""

    def read_lines(*lines, name="chats.csv", **settings):
        return read_source(
            "dialogues", write_lines(tmp_path / name, *lines), **{"valid_share": 0, "test_share": 0} | settings
        )

    return read_lines
