import pytest

from empathflow.data_contracts.errors import EmpathflowError
from tests.support.source_files import read_source, write_lines


@pytest.fixture
def read_block_list(tmp_path):
    def read_words(*rows):
        return read_source("block_list", write_lines(tmp_path / "blocked.txt", *rows)).get_accepted_values("word")

    return read_words


def test_block_list_drops_comments_padding_case_and_duplicates(read_block_list):
    assert read_block_list("# Mild", "Darn  # mildest", "", '"heck",', "\tdarn", "so-and-so") == [
        "darn",
        "heck",
        "so-and-so",
    ]


def test_block_list_normalizes_words_like_tokens(read_block_list):
    words = read_block_list("cafe\u0301", "\uff44arn\xa0", "ne\u2019er", "he\u200bck")
    assert words == ["caf\xe9", "darn", "ne'er", "heck"]


@pytest.mark.parametrize("rows", [[], ["# Nothing yet"]])
def test_block_list_may_be_empty(read_block_list, rows):
    assert read_block_list(*rows) == []


@pytest.mark.parametrize("line", ["two words", "darn,heck", "dar*", "caf\udce9"], ids=ascii)
def test_block_list_raises_on_a_line_that_is_not_one_word(read_block_list, line):
    with pytest.raises(EmpathflowError, match=r"blocked\.txt, line 3: .* is not one word"):
        read_block_list("darn", "", line)
