"""Small Parquet files and workbooks that decode to gigabytes."""

import io
import re
import subprocess
import sys
import zipfile
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from empathflow import EmpathflowError
from empathflow.pipeline.sources.io.files import SourceFile
from empathflow.pipeline.sources.tabular import binary_formats
from tests.support.source_files import read_source

HEADER = ["conversation_id", "role", "text"]
ROWS = [HEADER, [1, "user", "Hello"], [1, "agent", "Hi"]]
READ_SCRIPT = """
import re, resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
from empathflow import EmpathflowError
from tests.support.source_files import read_source
for path in sys.argv[1:]:
    try:
        print(read_source("dialogues", Path(path), mask=False).get_accepted_values("text"))
    except EmpathflowError as error:
        print("too large" if "too large once decoded" in str(error) else error)
print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""
requires_procfs = pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")


def read_in_subprocess(*paths):
    """Return each file's outcome. Fail if reading them takes 1 GiB."""
    command = [sys.executable, "-c", READ_SCRIPT, *paths]
    process = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3])
    assert process.returncode == 0, process.stderr[-1000:]
    *outcomes, peak_kib = process.stdout.splitlines()
    assert int(peak_kib) < 1 << 20
    return outcomes


def write_parquet(path, texts, repeat_count, **options):
    table = pa.table([[1] * len(texts), ["user"] * len(texts), texts], HEADER)
    pq.write_table(pa.concat_tables([table] * repeat_count), path, compression="zstd", **options)
    return path


def write_workbook(path, *sheets):
    """Write one sheet for each mapping from (row index, column index) to value."""
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as workbook:
        for cells in sheets:
            sheet = workbook.add_worksheet()
            for (row_index, column_index), value in cells.items():
                sheet.write(row_index, column_index, value)
    return path


def convert_rows_to_cells(rows):
    return {(row, column): value for row, values in enumerate(rows) for column, value in enumerate(values)}


@requires_procfs
def test_parquet_reader_refuses_each_expanding_encoding_in_bounded_memory(tmp_path):
    texts = pa.array(["a" * 90_000] * 100)
    delta = {"use_dictionary": False, "column_encoding": {"text": "DELTA_BYTE_ARRAY"}, "max_rows_per_page": 10**6}
    paths = [
        write_parquet(tmp_path / "dictionary", texts, 150),
        write_parquet(tmp_path / "categorical", texts.dictionary_encode(), 150),
        write_parquet(tmp_path / "fixed_length", texts.cast(pa.binary(90_000)), 150),
        write_parquet(tmp_path / "delta", texts, 150, **delta),
        write_parquet(tmp_path / "run_length", pa.array([""] * 100_000), 100),
    ]
    assert read_in_subprocess(*paths) == ["too large"] * len(paths)


@pytest.mark.parametrize("text_type", [pa.string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())], ids=str)
def test_parquet_reader_accepts_a_repetitive_corpus(tmp_path, text_type):
    texts = [f"Thank you for contacting support about order {number}. " * 10 for number in range(100)]
    path = write_parquet(tmp_path / "file", pa.array([*texts, None], text_type), 1000)
    assert 1000 * sum(map(len, texts)) > 1000 * path.stat().st_size
    assert (
        sum(frame.height for frame in binary_formats.ParquetReader(SourceFile(path)).read_columns([0, 1, 2])) == 101_000
    )


@requires_procfs
def test_workbook_reader_handles_sparse_sheets_and_shared_strings_in_bounded_memory(tmp_path):
    cells = convert_rows_to_cells(ROWS)
    stray_cells = {(0, 0): "note", (1_048_575, 90): "stray"}
    diagonal = {(index, index): 1 for index in range(1500)}
    paths = [
        write_workbook(tmp_path / "stray", cells | {(1_048_575, 90): "stray"}),
        write_workbook(tmp_path / "many_sparse_sheets", cells, *[stray_cells] * 20),
        write_workbook(tmp_path / "many_diagonal_sheets", cells, *[diagonal] * 20),
        write_workbook(
            tmp_path / "shared_string", convert_rows_to_cells([HEADER, *[[1, "user", "a" * 32_000]] * 10_000])
        ),
    ]
    assert read_in_subprocess(*paths) == ["['Hello', 'Hi']"] * 2 + ["too large"] * 2


def replace_in_workbook_part(path, part_name, pattern, replacement):
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as source, zipfile.ZipFile(path, "w") as output:
        for name in source.namelist():
            content = source.read(name)
            output.writestr(name, re.sub(pattern, replacement, content) if name == part_name else content)


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [(b"^", b""), (b'"', b"'"), (rb'<c r="[A-C]\d+"', b"<c"), (rb"<(/?)(\w)", rb"<\1x:\2")],
    ids=["as written", "single quotes", "implicit references", "namespace prefix"],
)
def test_workbook_compaction_keeps_values_and_row_numbers(tmp_path, pattern, replacement):
    cells = convert_rows_to_cells([["a", 1.5, date(2020, 1, 2)]]) | {(899, 0): "b", (4999, 30): "c"}
    replace_in_workbook_part(write_workbook(tmp_path / "file", cells), "xl/worksheets/sheet1.xml", pattern, replacement)
    assert [record[:2] for record in binary_formats.read_sheets(SourceFile(tmp_path / "file"))["Sheet1"]] == [
        (1, ["a", "1.5", "2020-01-02", ""]),
        (900, ["b", "", "", ""]),
        (5000, ["", "", "", "c"]),
    ]


def test_workbook_reader_refuses_sheets_that_share_one_part(tmp_path):
    path = write_workbook(tmp_path / "file", convert_rows_to_cells(ROWS), {})
    replace_in_workbook_part(path, "xl/workbook.xml", b"rId2", b"rId1")
    with pytest.raises(EmpathflowError, match="several sheets have the same name or part"):
        read_source("dialogues", path)
