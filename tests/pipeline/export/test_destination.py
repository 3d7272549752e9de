"""Query exports, and the validation and replacement of an export's target path."""

import csv
import errno
import io
import os
import stat
from datetime import date
from pathlib import Path

import polars as pl
import psutil
import pytest

from empathflow import EmpathflowError
from empathflow.pipeline.export.destination import stage_export
from empathflow.pipeline.export.request import ExportFormat, ExportRequest
from empathflow.rendering.formats import write_csv
from tests.support.commands import run_cli
from tests.support.exports import copy_snapshot_to_workspace

FORMULAS = ["=1+1", "=1", "+4420", "-2", "@SUM(A1)", " \t=A1", "-\n=1"]
PLAIN_TEXTS = ["-", "a=b", "$0", '你好, "you"\nthere', ""]


@pytest.fixture(scope="module")
def workspace(sample_snapshot, tmp_path_factory):
    return copy_snapshot_to_workspace(sample_snapshot, tmp_path_factory.mktemp("workspace"))


def stage_chat_export(path, overwrite=False):
    return stage_export(path.parent / "workspace", ExportRequest(path, ExportFormat.chat, overwrite=overwrite))


def export_empty_file(path, name, overwrite=False):
    with stage_chat_export(path, overwrite) as staged_path:
        (staged_path / name).touch()


def list_file_names(directory):
    return sorted(path.name for path in directory.iterdir() if path.name != ".empathflow-export")


def test_csv_writers_escape_formulas_and_keep_numbers_unquoted(workspace, tmp_path):
    texts = ", ".join(f"'{text}'" for text in FORMULAS + PLAIN_TEXTS)
    workspace.export(tmp_path / "a.csv", query=f'select unnest([{texts}]) as "=text", -2 as number')
    expected = [*(f"'{text}" for text in FORMULAS), *PLAIN_TEXTS]
    assert (tmp_path / "a.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert rows == [["'=text", "number"], *([text, -2] for text in expected)]

    write_csv(
        [{"text": text, "number": -2} for text in FORMULAS + PLAIN_TEXTS], ["text", "number"], output := io.StringIO()
    )
    assert list(csv.reader(io.StringIO(output.getvalue())))[1:] == [[text, "-2"] for text in expected]


def test_query_export_handles_unusual_types_and_column_names(workspace, tmp_path):
    sql = """select 1 as a, -2.5 as a, sum(3) as "x.""y", ['é', null] as list, interval 2 day as span,
        date '2020-01-02' as day, '=x'::enum('=x') as kind, null as "^none$", true as yes"""
    workspace.export(tmp_path / "a.csv", query=sql)
    assert (tmp_path / "a.csv").read_text(encoding="utf-8-sig").splitlines() == [
        '"a","a_1","x.""y","list","span","day","kind","^none$","yes"',
        '1,-2.5,3,"[""é"",null]","2 days","2020-01-02","\'=x",,"true"',
    ]
    workspace.export(tmp_path / "a.parquet", query=sql)
    assert pl.read_parquet(tmp_path / "a.parquet").rows() == [
        (1, -2.5, 3, ["é", None], "2 days", date(2020, 1, 2), "=x", None, True)
    ]


@pytest.mark.parametrize("row_count", [0, 5000])
@pytest.mark.parametrize(("name", "read_file"), [("a.csv", pl.read_csv), ("a.parquet", pl.read_parquet)])
def test_query_export_keeps_the_header_and_row_order(workspace, tmp_path, monkeypatch, name, read_file, row_count):
    monkeypatch.setattr("empathflow.pipeline.export.query_result.ROW_GROUP_BYTES", 20_000)
    assert workspace.export(tmp_path / name, query=f"from range({row_count}) order by 1 desc").rows == {
        "query": row_count
    }
    assert read_file(tmp_path / name)["range"].to_list() == list(range(row_count))[::-1]


def test_query_export_builds_a_missing_derived_table(sample_snapshot, tmp_path):
    copy_snapshot_to_workspace(sample_snapshot, tmp_path).export(tmp_path / "a.parquet", query="from lengths")
    assert pl.read_parquet(tmp_path / "a.parquet").height


def test_query_export_keeps_the_old_file_after_a_late_failure(workspace, tmp_path):
    (path := tmp_path / "a.csv").write_text("mine")
    sql = "select if(range < 300000, range, error('late')) from range(300001)"
    with pytest.raises(EmpathflowError, match=r"(?s)late.*The tables are"):
        workspace.export(path, query=sql, overwrite=True)
    assert (path.read_text(), list_file_names(tmp_path)) == ("mine", ["a.csv"])


def test_query_export_requires_overwrite_and_preserves_the_file_mode(workspace, tmp_path):
    (path := tmp_path / "a.csv").touch(0o600)
    with pytest.raises(EmpathflowError, match="--overwrite"):
        workspace.export(path, query="select 1 as a")
    workspace.export(path, query="select 1 as a", overwrite=True)
    assert (pl.read_csv(path).rows(), stat.S_IMODE(path.stat().st_mode)) == ([(1,)], 0o600)


def test_stage_export_replaces_only_a_directory_of_exported_files(tmp_path):
    export_empty_file(path := tmp_path / "out", "first")
    with pytest.raises(EmpathflowError, match="--overwrite"):
        export_empty_file(path, "second")
    export_empty_file(path, "second", overwrite=True)
    (path / "notes.txt").touch()
    for directory in (path, tmp_path):
        with pytest.raises(EmpathflowError, match="which no export wrote"):
            export_empty_file(directory, "third", overwrite=True)
    assert (list_file_names(path), list_file_names(tmp_path)) == (["notes.txt", "second"], ["out"])


def test_stage_export_keeps_a_file_added_during_the_export(tmp_path):
    (path := tmp_path / "out").mkdir()
    with pytest.raises(EmpathflowError, match=r"notes\.txt"), stage_chat_export(path, overwrite=True):
        (path / "notes.txt").touch()
    assert list_file_names(path) == ["notes.txt"]


def test_stage_export_removes_stale_files_and_rejects_a_concurrent_export(tmp_path):
    (tmp_path / ".out.exporting" / "work" / "new" / "half").mkdir(parents=True)
    with stage_chat_export(path := tmp_path / "out") as staged_path:
        (staged_path / "first").touch()
        with pytest.raises(EmpathflowError, match="Another export"):
            export_empty_file(path, "second")
        assert not path.exists()
    assert (list_file_names(path), list_file_names(tmp_path)) == (["first"], ["out"])


def test_export_rejects_the_tables_directory_and_special_files(workspace, tmp_path):
    (tmp_path / "link").symlink_to(workspace.path / "tables")
    os.mkfifo(tmp_path / "pipe")
    for path in (workspace.tables()[0]["path"], tmp_path / "link" / "000002" / "a.parquet", tmp_path / "pipe"):
        with pytest.raises(EmpathflowError, match=r"only a build writes|not a regular file"):
            workspace.export(path, "parquet", query="select 1", overwrite=True)
    assert list_file_names(workspace.path / "tables") == ["000001"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out", {"format": "dataset"}, "Did you mean 'datasets'"),
        ("a.csv", {}, "needs a query"),
        ("a.xlsx", {"query": "select 1"}, "csv or parquet"),
        ("a.csv", {"query": "select 1", "format": "parquet"}, "wrong suffix for format=parquet"),
        ("a.csv", {"query": "drop view lexicon"}, "only reads"),
        ("a.csv", {"query": "from graphs", "intensities": False}, "its own columns"),
        ("a.jsonl", {}, "export a --format chat"),
        ("out", {"inline": True}, "--format chat"),
        (".", {}, "inside it"),
    ],
)
def test_export_rejects_an_invalid_request_and_writes_nothing(workspace, tmp_path, monkeypatch, name, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(EmpathflowError, match=message):
        workspace.export(name, **options)
    assert list_file_names(tmp_path) == []


def test_export_command_reports_and_warns_without_importing_torch_or_prefect(workspace, tmp_path):
    options = "-w", workspace.path, "--query", "from lexicon limit 3"
    result = run_cli("export", tmp_path / "a.csv", *options, env={"PYTHONPROFILEIMPORTTIME": "1"}, fresh=True)
    assert result.stdout == f"Wrote 3 rows to {tmp_path / 'a.csv'}\n"
    assert "forbids redistribution" in result.stderr
    assert {"duckdb", "torch", "prefect"} & set(result.stderr.split()) == {"duckdb"}


@pytest.mark.parametrize("url", ["s3://bucket/out", Path("gs://bucket"), "hf://datasets/user/out", "file:///out"])
def test_export_refuses_a_url(workspace, tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(EmpathflowError, match="URL scheme"):
        workspace.export(url)
    assert list_file_names(tmp_path) == []


def test_export_command_refuses_a_url(workspace, tmp_path):
    assert "URL scheme s3://" in run_cli("export", "s3://x/y", "-w", workspace.path, cwd=tmp_path, fails=True).stderr
    assert list_file_names(tmp_path) == []


@pytest.fixture
def windows_renames(monkeypatch):
    """Emulate a Windows drive under WSL: renaming fails if either path is, or contains, an open file."""
    rename = os.replace

    def rename_unless_open(source, destination):
        for file in psutil.Process().open_files():
            if Path(file.path).is_relative_to(source) or Path(file.path).is_relative_to(destination):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(source))
        rename(source, destination)

    monkeypatch.setattr(os, "rename", rename_unless_open)
    monkeypatch.setattr(os, "replace", rename_unless_open)


@pytest.mark.parametrize("export_format", list(ExportFormat))
def test_export_closes_its_files_before_renaming(workspace, tmp_path, windows_renames, export_format):
    query = "select 1" if export_format in ("csv", "parquet") else None
    for overwrite in (False, True):
        workspace.export(tmp_path / "out", export_format, query=query, overwrite=overwrite)
        assert list_file_names(tmp_path) == ["out"]


def test_export_keeps_an_earlier_export_that_has_an_open_file(tmp_path, windows_renames):
    export_empty_file(path := tmp_path / "out", "first")
    with (path / "first").open(), pytest.raises(EmpathflowError, match="Close any program"):
        export_empty_file(path, "second", overwrite=True)
    assert (list_file_names(path), list_file_names(tmp_path)) == (["first"], ["out"])
