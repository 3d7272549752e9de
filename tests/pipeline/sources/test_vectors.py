import struct

import numpy as np
import pytest

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sources import word2vec
from empathflow.pipeline.sources.io import lines
from tests.support.source_files import read_source, write_lines

ROWS = ["cat 0.5 -1 2.5e-1", ", 1 0 0", '" 0 2 0', "2020 0 0 3"]
EXPECTED_ROWS = [("cat", [0.5, -1, 0.25]), (",", [1, 0, 0]), ('"', [0, 2, 0]), ("2020", [0, 0, 3])]
FORMAT_VARIANTS = {
    "GloVe": ROWS,
    "word2vec": ["4 3", *(f"{row} " for row in ROWS)],
    "Windows": ["\ufeff4 3\r", *(f"{row}\r" for row in ROWS)],
    "two spaces after one word": [ROWS[0].replace(" ", "  ", 1), *ROWS[1:]],
    "pandas": [row.replace('"', '""""') for row in ROWS],
    "indented": [f" {row}" for row in ROWS],
}


@pytest.fixture
def read_rows(tmp_path):
    return lambda *rows, end="\n": read_source("vectors", write_lines(tmp_path / "vectors.txt", *rows, end=end))


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_vector_reader_returns_the_same_vectors_for_each_format_variant(read_rows, variant):
    result = read_rows(*FORMAT_VARIANTS[variant])
    assert result.get_accepted_rows("word", "vector") == EXPECTED_ROWS
    assert result.rejects == []


@pytest.mark.parametrize("word", [". . .", "at name@example.org", "\xa0", "a\x85b", "Cat"])
def test_vector_reader_keeps_a_word_verbatim_including_spaces(read_rows, word):
    assert read_rows(f"{word} 1 2 3", *ROWS).get_accepted_rows("word", "vector") == [(word, [1, 2, 3]), *EXPECTED_ROWS]


@pytest.mark.parametrize("line", ["cat\t1\t2\t3\t4", "cat\t1 2 3 4"])
def test_vector_reader_accepts_tab_separators(read_rows, line):
    assert read_rows(line).get_accepted_rows("word", "vector") == [("cat", [1, 2, 3, 4])]


def test_vector_reader_accepts_a_header_and_one_vector(read_rows):
    assert read_rows("1 3", ROWS[0]).get_accepted_rows("word", "vector") == EXPECTED_ROWS[:1]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("dog 0.1 0.2", "not a word and 3 numbers"),
        ("dog 0.1 0.2 0.3 0.4", "not a word and 3 numbers"),
        ("dog 0 0.2 0.3 0.4", "not a word and 3 numbers"),
        ("dog 1E-05 0.2 0.3 0.4", "not a word and 3 numbers"),
        *((f"dog 0.1 {value} 0.3", "a value is not a number") for value in ("x", "nan", "inf", "1e99", "0,2")),
        ("dog 0 0.0 -0", "the vector is all zeros"),
        ("cat 1 2 3", "repeats an earlier word"),
        ("caf\udce9 1 2 3", "not UTF-8"),
    ],
    ids=ascii,
)
def test_vector_reader_rejects_an_invalid_line_with_its_number(read_rows, line, reason):
    result = read_rows(*ROWS[:2], line, *ROWS[2:])
    assert result.rejects == [(3, reason)]
    assert result.get_accepted_rows("word", "vector") == EXPECTED_ROWS


def test_vector_reader_detects_a_duplicate_in_a_later_block(read_rows, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 2)
    result = read_rows("5 3", *ROWS, "cat 1 2 3")
    assert result.rejects == [(6, "repeats an earlier word")]
    assert result.get_accepted_rows("word", "vector") == EXPECTED_ROWS


def test_vector_reader_raises_on_fewer_vectors_than_the_header_declares(read_rows):
    with pytest.raises(EmpathflowError, match=r"vectors\.txt looks truncated.*declares 9 vectors, but it has 4"):
        read_rows("9 3", *ROWS)


def test_vector_reader_detects_a_truncated_line(read_rows):
    with pytest.raises(EmpathflowError, match=r"vectors\.txt looks truncated: it stops within line 5"):
        read_rows(*ROWS, "dog 0.1 0.", end="")


@pytest.mark.parametrize(
    "rows",
    [
        [",0,1,2,3", "cat,0.5,-1,0,2", '",",1,0,0,0'],
        [",0,1,2,3,4", "0,cat,0.5,-1,0,2", '1,",",1,0,0,0'],
        ["cat;0,5;-1;0;2", ",;1;0;0;0"],
    ],
)
def test_vector_reader_accepts_a_table(read_rows, rows):
    result = read_rows(*rows)
    assert result.get_accepted_rows("word", "vector") == [("cat", [0.5, -1, 0, 2]), (",", [1, 0, 0, 0])]
    assert result.rejects == []


def serialize_word2vec(*rows, declared_count=None, end=b"\n"):
    entries = (word + b" " + struct.pack("<3f", *vector) + end for word, vector in rows)
    return b"%d 3\n" % (declared_count or len(rows)) + b"".join(entries)


def test_word2vec_reader_accepts_gensim_output(tmp_path, monkeypatch):
    gensim_models = pytest.importorskip("gensim.models")
    monkeypatch.setattr(word2vec, "BLOCK_BYTES", 1500)
    words = [f"語{index}" for index in range(200)]
    values = np.random.default_rng(0).normal(size=(200, 20)).astype("float32")
    keyed_vectors = gensim_models.KeyedVectors(20)
    keyed_vectors.add_vectors(words, values)
    keyed_vectors.save_word2vec_format(tmp_path / "vectors.bin.gz", binary=True)
    assert read_source("vectors", tmp_path / "vectors.bin.gz").get_accepted_rows("word", "vector") == [
        *zip(words, values.tolist(), strict=True)
    ]


@pytest.mark.parametrize("end", [b"\n", b""])
def test_word2vec_reader_rejects_an_invalid_vector_with_its_line_number(tmp_path, end):
    rows = [(word.encode(), vector) for word, vector in EXPECTED_ROWS]
    (tmp_path / "bin").write_bytes(
        serialize_word2vec(*rows, (b"caf\xc3", [1, 2, 3]), (b"dog", [1, 2, np.nan]), end=end)
    )
    result = read_source("vectors", tmp_path / "bin")
    assert result.get_accepted_rows("word", "vector") == EXPECTED_ROWS
    assert result.rejects == [(6, "not UTF-8"), (7, "a value is not a number")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (serialize_word2vec((b"cat", [1, 2, 3]), declared_count=2), "declares 2 vectors, but it has 1"),
        (serialize_word2vec((b"cat", [1, 2, 3]), (b"dog", [1, 2, 3]))[:-3], "vector 2 is not a word and 3 numbers"),
        (struct.pack("<2i", 793712314, 12), r"fastText model. Pass the \.vec"),
    ],
    ids=["missing vector", "truncated vector", "fastText"],
)
def test_word2vec_reader_reports_an_invalid_file(tmp_path, content, cause):
    (tmp_path / "bin").write_bytes(content)
    with pytest.raises(EmpathflowError, match=cause):
        read_source("vectors", tmp_path / "bin")
