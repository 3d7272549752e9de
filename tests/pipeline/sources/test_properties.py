"""Property tests of every reader, on re-exported and on corrupted files."""

import csv
import gzip
import io
import json
import struct

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from empathflow import EmpathflowError
from empathflow.pipeline.sources.edos import EdosSource
from tests.support.source_files import read_source

TEXTS = ["Yes, I do; really", 'She said "no"', "語 | caf\xe9", "null", '"Oh', "two\nlines"]
WORDS = ["null", "true", "caf\xe9", "語", "o'clock", "day"]
EDGES = [
    [f"/a/[/r/IsA/,/c/en/{word}/,/c/en/x/]", "/r/IsA", f"/c/en/{word}", "/c/en/x", '{"weight": 2.0}'] for word in WORDS
]
TABLES = {  # source name, header, rows, and the expected values by column
    "corpus": (
        "dialogues",
        ["dialogue_id", "speaker", "text"],
        [[7, "AB"[index % 2], text] for index, text in enumerate(TEXTS)],
        {"dialogue_id": ["7"] * 6, "role": ["speaker", "listener"] * 3, "text": TEXTS},
    ),
    "empathetic": (
        "dialogues",
        ["conv_id", "utterance_idx", "context", "prompt", "utterance"],
        [["hit:1", turn, "sad", "Rain", text] for turn, text in enumerate(TEXTS, 1)],
        {"turn": [1, 2, 3, 4, 5, 6], "text": TEXTS},
    ),
    "lexicon": (
        "vad",
        ["word", "valence", "arousal", "dominance"],
        [[word, index / 8, 0.25, 0.5] for index, word in enumerate(WORDS)],
        {"word": WORDS, "valence": [0, 0.125, 0.25, 0.375, 0.5, 0.625], "arousal": [0.25] * 6},
    ),
    "edges": ("conceptnet", ["uri", "relation", "start", "end", "json"], EDGES, {"head": WORDS, "weight": [2] * 6}),
}


def serialize_csv(rows, separator=",", **dialect):
    csv.writer(text := io.StringIO(), delimiter=separator, **dialect).writerows(rows)
    return text.getvalue()


def serialize_xlsx(rows):
    with xlsxwriter.Workbook(content := io.BytesIO(), {"in_memory": True}) as book:
        book.add_worksheet("Notes").write(0, 0, "Nothing here")
        sheet = book.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 1, row)
    return content.getvalue()


def serialize_parquet(rows):
    pl.DataFrame(rows[1:], rows[0], orient="row").write_parquet(content := io.BytesIO())
    return content.getvalue()


@st.composite
def draw_exported_table(draw, header, rows):
    """Return the bytes and the encoding of the table in a randomly drawn export format."""
    convert_case = draw(st.sampled_from([str, str.upper, str.title]))
    order = draw(st.permutations(range(len(header))))
    rows = [[row[index] for index in order] for row in ([convert_case(name) for name in header], *rows)]
    if draw(st.booleans()):  # pandas' index
        rows = [[label, *row] for label, row in zip(["Unnamed: 0", *range(len(rows) - 1)], rows, strict=True)]
    if (file_format := draw(st.sampled_from([",", ";", "\t", "|", "xlsx", "parquet"]))) == "parquet":
        return serialize_parquet(rows), "utf-8"
    title_rows = draw(st.sampled_from([[], [["My export"], []]]))
    blank_rows = [["", "", ""]] if draw(st.booleans()) else []
    rows = [*title_rows, *rows[:3], *blank_rows, *rows[3:]]
    if file_format == "xlsx":
        return serialize_xlsx(rows), "utf-8"
    if draw(st.booleans()):
        rows = [[str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in rows]
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]))
    text = serialize_csv(rows, file_format, quoting=quoting, lineterminator=draw(st.sampled_from(["\n", "\r\n"])))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "gb18030"]))
    return draw(st.sampled_from([bytes, gzip.compress]))(text.encode(encoding)), encoding.removesuffix("-sig")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "file"


@pytest.mark.parametrize("table", TABLES)
@settings(max_examples=12)
@given(st.data())
def test_reader_returns_the_same_rows_for_a_reexported_table(path, table, data):
    source, header, rows, expected = TABLES[table]
    content, encoding = data.draw(draw_exported_table(header, rows))
    path.write_bytes(content)
    result = read_source(source, path, encoding)
    assert ({column: result.get_accepted_values(column) for column in expected}, result.rejects) == (expected, [])


def test_conceptnet_reads_a_reexported_dump_without_a_header(path):
    foreign_edge = ["/a/[/r/IsA/,/c/fr/a/,/c/fr/b/]", "/r/IsA", "/c/fr/a", "/c/fr/b", "{}"]
    for separator, order in ((",", (0, 1, 2, 3, 4)), ("\t", (0, 1, 3, 2, 4))):
        path.write_text(serialize_csv([[row[index] for index in order] for row in [*EDGES, foreign_edge]], separator))
        result = read_source("conceptnet", path)
        assert (result.get_accepted_values("head"), result.counters) == (WORDS, {"lines not within the language": 1})


KEYS = [f"key{letter}" for letter in "abcdefghijklmnop"]
DIALOGUE_ROWS = [["dialogue", "speaker", "text"], *([index, "A", f"{key}, and more"] for index, key in enumerate(KEYS))]
TEXT_FILES = {  # source name, the column with each row's key, and the lines
    "corpus": ("dialogues", "text", serialize_csv(DIALOGUE_ROWS, lineterminator="\n").splitlines()),
    "chat": ("dialogues", "text", [json.dumps({"messages": [{"role": "user", "content": key}]}) for key in KEYS]),
    "empathetic": ("dialogues", "text", [",".join(TABLES["empathetic"][1]), *(f"{key}.,1,sad,,{key}" for key in KEYS)]),
    "lexicon": ("vad", "word", [f"{key}\t{index / 16}\t0.5\t0.5" for index, key in enumerate(KEYS)]),
    "edges": ("conceptnet", "head", [f'/a\t/r/IsA\t/c/en/{key}\t/c/en/x\t{{"weight": 2}}' for key in KEYS]),
    "vectors": ("vectors", "word", [f"{key} 0.5 -1 2" for key in KEYS]),
    "block list": ("block_list", "word", KEYS),
}
CORRUPTING_BYTES = st.sampled_from(
    [b'"', b'""', b',"', b'",', b",", b"\t", b" ", b"\n", b"\r", b"\0", b"\xff", b"{", b"\\", b"1e999", b""]
)


def corrupt_bytes(data, content):
    start = data.draw(st.integers(0, len(content)))
    return (
        content[:start] + data.draw(CORRUPTING_BYTES) + content[start + data.draw(st.sampled_from([0, 1, 5, 10**6])) :]
    )


def read_lines(path, format_name, lines):
    source = TEXT_FILES[format_name][0]
    path.write_bytes(b"".join(line + b"\n" for line in lines))
    return read_source(source, path, **{"mask": False} if source == "dialogues" else {})


@pytest.mark.parametrize("format_name", TEXT_FILES)
@settings(max_examples=10)
@given(st.data())
def test_reader_never_silently_drops_rows_near_a_corrupt_line(path, format_name, data):
    _, column, lines = TEXT_FILES[format_name]
    lines = [line.encode() for line in lines]
    assert sorted(value[:4] for value in read_lines(path, format_name, lines).get_accepted_values(column)) == KEYS
    corrupted_indices = data.draw(st.sets(st.integers(0, len(lines) - 1), min_size=1, max_size=2))
    try:
        result = read_lines(
            path,
            format_name,
            [corrupt_bytes(data, line) if index in corrupted_indices else line for index, line in enumerate(lines)],
        )
    except EmpathflowError as error:
        assert str(path) in str(error)  # noqa: PT017
        # Only the block list, a corrupt header or an encoding error may fail the entire file.
        is_header_corrupt = 0 in corrupted_indices and len(lines) > len(KEYS)
        assert format_name == "block list" or is_header_corrupt or "not UTF-8 text" in str(error)  # noqa: PT017
        return
    output_text = " ".join([*result.get_accepted_values(column), *result.frame.drop_nulls("reason")["raw"]])
    assert [
        key
        for index, key in enumerate(KEYS, len(lines) - len(KEYS))
        if index not in corrupted_indices and key not in output_text
    ] == []


BINARY_FILES = {
    "xlsx": ("dialogues", serialize_xlsx(DIALOGUE_ROWS)),
    "parquet": ("dialogues", serialize_parquet(DIALOGUE_ROWS)),
    "gzip": ("dialogues", gzip.compress(serialize_csv(DIALOGUE_ROWS).encode(), mtime=0)),
    "word2vec": ("vectors", b"16 3\n" + b"".join(key.encode() + b" " + struct.pack("<3f", 1, 2, 3) for key in KEYS)),
}


@pytest.mark.parametrize("format_name", BINARY_FILES)
@settings(max_examples=10)
@given(st.data())
def test_reader_returns_all_rows_or_raises_on_a_corrupt_binary_file(path, format_name, data):
    source, content = BINARY_FILES[format_name]
    path.write_bytes(content)
    values = read_source(source, path).get_accepted_values("word" if source == "vectors" else "text")
    assert sorted(value[:4] for value in values) == KEYS
    path.write_bytes(corrupt_bytes(data, content))
    try:
        assert read_source(source, path).frame.height == len(KEYS)
    except EmpathflowError as error:
        assert str(path) in str(error)  # noqa: PT017


@given(st.data())
def test_edos_reader_returns_rows_or_raises_on_a_corrupt_file(path, data):
    content = serialize_csv([["Dialog", "Agreed emotion"], *([text, "sad"] for text in TEXTS)]).encode()
    path.write_bytes(content)
    assert EdosSource.from_path(path).read_labeled_lines()["text"].to_list() == [*TEXTS[:-1], "lines"]
    path.write_bytes(corrupt_bytes(data, content))
    try:
        assert EdosSource.from_path(path).read_labeled_lines().height <= len(TEXTS) + 1
    except EmpathflowError as error:
        assert str(path) in str(error)  # noqa: PT017
