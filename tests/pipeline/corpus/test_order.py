from datetime import datetime, timedelta

import pytest

from empathflow import EmpathflowError
from tests.support.source_files import read_source, write_lines


@pytest.fixture
def read_sorted_texts(tmp_path):
    """Return a function that reads files of rows (dialogue ID, letter, time) and returns the letters as stored."""

    def read_files(*files, column="timestamp", names=None, **settings):
        for name, rows in zip(names or range(len(files)), files, strict=True):
            lines = (f"{row[0]}\t{row[1]}\t{row[1]}\t{row[3:]}" for row in rows)
            write_lines(tmp_path / "chats" / f"{name}.tsv", f"dialogue\tspeaker\ttext\t{column}", *lines)
        settings = {"valid_share": 0, "test_share": 0, "ids_per_file": False} | settings
        return "".join(read_source("dialogues", tmp_path / "chats", **settings).get_accepted_values("text"))

    return read_files


@pytest.mark.parametrize(
    "time_format",
    [
        "%Y-%m-%dT%H:%MZ",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H.%M Uhr",
        "%m/%d/%y %I:%M %p",
        "%d/%m/%y %H:%M",
        "[%d/%m/%Y, %H:%M:%S]",
        "%d-%b-%y %I.%M.00 %p",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%a %b %d %Y %H:%M:%S GMT+0100 (Central European Standard Time)",
        "%a %b %d %H:%M:%S EST %Y",
        "%Y-%m-%d %H:%M:%S +0000 UTC",
        "%Y-%m-%d %H:%M Europe/Paris",
        "%Y年%m月%d日 %H:%M",
    ],
    ids=ascii,
)
def test_ordering_sorts_shuffled_rows_in_any_time_format(read_sorted_texts, time_format):
    times = [datetime(2024, 1, 31, 11, 59) + timedelta(minutes=minutes) for minutes in (0, 2, 62, 730)]
    assert read_sorted_texts([f"1{'abcd'[index]} {times[index]:{time_format}}" for index in (2, 0, 3, 1)]) == "abcd"


@pytest.mark.parametrize(
    "files",
    [
        [["1c 10", "1b 9", "1a 0"]],
        [["1b 2024-01-02T00:30Z", "1a 2024-01-02 01:00+02:00", "1c 2024/01/02 09:00"]],
        [["1b 1 May 2024 09:30 GMT+1", "1a 1 May 2024 10:00 GMT+2", "1c 1 May 2024 1:01 p. m."]],
        [["1c 9.30", "1b 9.05", "1a 8.59"]],
        [["1a A-17", "1b A-17", "1c A-17"]],
        [["1b 23:58", "1a 23:57"], ["1c 00:01"]],
        [["1b 2024-01-01 09:01", "1a 2024-01-01 09:00", "2d ", "2c 2024-01-01 08:00"]],
        [["1a 2024-01-31 23:55", "1b 2024-01-31 23:58"], ["1c 2024-02-01 00:01", "1d 2024-02-01 00:01"]],
        [["1c ", "1d 2024-02-01 00:02"], ["1a 2024-01-31 23:55", "1b 2024-01-31 23:58"]],
        [["1c 2024-02-01", "1b 2024-01-31", "1a 2024-01-31"]],
    ],
)
def test_ordering_sorts_rows_whose_order_is_unambiguous(read_sorted_texts, files):
    assert read_sorted_texts(*files) == "abcd"[: sum(len(rows) for rows in files)]


@pytest.mark.parametrize("column", ["turn", "Message Time", "ts", "Date"])
def test_order_column_has_several_default_names(read_sorted_texts, column):
    assert read_sorted_texts(["1b 2024-01-02", "1a 2024-01-01"], column=column) == "ab"


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["1a 03/02/2024", "1b 02/03/2024", "1c 01/04/2024"], "the day or the month"),
        (["1a 24-01-31", "1b 24-02-01", "1c 24-02-02"], "the day or the month"),
        (["1a 9:00", "1b 8:00", "1c 8:30"], "is not sorted"),
        (["1a 12. März 2024", "1b 11. März 2024", "1c "], "not a number or a time"),
        (["1a 2024-11-03 01:59 EDT", "1b 2024-11-03 01:01 EST", "1c "], "several time zones"),
        (["1a 2024-02-01", "1b 2024-02-01", "2c 2024-01-31"], "later dialogues come first"),
    ],
)
def test_ordering_rejects_an_ambiguous_order(read_sorted_texts, rows, cause):
    with pytest.raises(EmpathflowError, match=f"(?s)0.tsv, line [23]: .*{cause}.*order_column=none"):
        read_sorted_texts(rows)
    assert read_sorted_texts(rows, order_column="none") == "abc"


def test_ordering_rejects_file_names_with_the_year_last(read_sorted_texts):
    with pytest.raises(EmpathflowError, match="put the year first"):
        read_sorted_texts(["1a "], ["1b "], names=["31-01-2024", "01-02-2024"])
