import gzip

import polars as pl
import pytest

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sources.io import decoding, lines, rejects
from empathflow.pipeline.sources.io.files import SourceFile
from empathflow.pipeline.sources.io.lines import LineReader
from empathflow.pipeline.sources.io.rejects import compute_reject_reason
from tests.support.builds import SAMPLE_SOURCES
from tests.support.source_files import read_source, write_lines


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("block_bytes", [1, 2, 3, 7, 1000])
def test_line_reader_keeps_text_and_line_numbers_across_block_boundaries(tmp_path, monkeypatch, block_bytes, compress):
    monkeypatch.setattr(lines, "BLOCK_BYTES", block_bytes)
    (tmp_path / "file").write_bytes(compress("\ufeffone\r\n\r\n 語 two\n,,;\n\nthree\u2028\x0c3\nfour".encode()))
    rows = LineReader(SourceFile(tmp_path / "file")).read_lines().select("line", "raw").rows()
    assert rows == [(1, "one"), (3, " 語 two"), (6, "three\u2028\x0c3"), (7, "four")]


@pytest.mark.parametrize("name", SAMPLE_SOURCES)
def test_reader_returns_the_same_rows_for_any_block_size(monkeypatch, name):
    expected = read_source(name, SAMPLE_SOURCES[name])
    monkeypatch.setattr(lines, "BLOCK_BYTES", 20_011 if name == "vectors" else 1009)
    monkeypatch.setattr(decoding, "BLOCK_CHARACTERS", 1009)
    result = read_source(name, SAMPLE_SOURCES[name])
    assert result.frame.equals(expected.frame)
    assert result.counters == expected.counters


def test_line_reader_raises_on_a_line_above_the_limit(tmp_path):
    path = write_lines(tmp_path / "file", "x" * (lines.BLOCK_BYTES + lines.MAX_LINE_BYTES))
    with pytest.raises(EmpathflowError, match="file has a line longer than 1 MiB"):
        LineReader(SourceFile(path)).read_lines()


def read_and_validate(path):
    reader = LineReader(SourceFile(path))
    frames = reader.parse_blocks(
        lambda frame: frame.with_columns(compute_reject_reason((pl.col("raw") == "bad", "it is bad")))
    )
    return pl.concat(list(reader.validate_reject_rate(frames, "a list")))


def test_validate_reject_rate_allows_half_the_rows(tmp_path):
    assert read_and_validate(write_lines(tmp_path / "file", "good", "bad"))["reason"].to_list() == [None, "it is bad"]


def test_validate_reject_rate_raises_above_half(tmp_path):
    with pytest.raises(EmpathflowError, match=r"file is mostly unusable as a list: 2 of 3 .*\n.*line 2: it is bad"):
        read_and_validate(write_lines(tmp_path / "file", "good", "bad", "bad"))


def test_validate_reject_rate_stops_reading_above_max_reject_count(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 4)
    monkeypatch.setattr(rejects, "MAX_REJECT_COUNT", 5)
    with pytest.raises(EmpathflowError, match="6 of 6 rows"):
        read_and_validate(write_lines(tmp_path / "file", *["bad"] * 1000))


def test_validate_reject_rate_accepts_a_valid_last_line_without_a_newline(tmp_path):
    assert read_and_validate(write_lines(tmp_path / "file", "bad", "good", end="")).height == 2
