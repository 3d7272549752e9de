from pathlib import Path

import pytest

from empathflow import EmpathflowError
from empathflow.pipeline.sources.catalog import locate_source
from empathflow.pipeline.sources.download.cache import get_cache_directory
from empathflow.pipeline.storage.config_writer import collect_build_overrides
from tests.support.commands import run_cli
from tests.support.source_files import write_lines


@pytest.mark.parametrize("url", ["s3://bucket/vad.txt", Path("gs://bucket/vad.txt"), "ftp://user:secret@host/vad.txt"])
def test_locate_raises_on_an_unsupported_url_scheme(tmp_path, url):
    with pytest.raises(EmpathflowError, match=r"sources\.vad starts with the URL scheme") as option_error:
        collect_build_overrides(tmp_path, {"vad": url}, {})
    with pytest.raises(EmpathflowError, match=r"sources\.vad starts with the URL scheme") as setting_error:
        locate_source("vad", str(url), tmp_path, {})
    assert "secret" not in f"{option_error.value}{setting_error.value}"


@pytest.mark.parametrize("location", ["vad-10:30.txt", "a:b/vad.txt", "./s3:/vad.txt"])
def test_source_path_may_contain_a_colon(tmp_path, location):
    path = write_lines(tmp_path / location)
    assert locate_source("vad", location, tmp_path, {}).path == path


def test_cache_directory_cannot_be_a_url(monkeypatch):
    monkeypatch.setenv("EMPATHFLOW_CACHE", "s3://bucket/cache")
    with pytest.raises(EmpathflowError, match="EMPATHFLOW_CACHE starts with the URL scheme s3://"):
        get_cache_directory()


@pytest.mark.parametrize(
    "arguments",
    [
        ["build", "-w", "s3://bucket/workspace"],
        ["demo", "-w", "s3://bucket/workspace"],
        ["explain", "Hello.", "--svg", "s3://bucket/graph.svg"],
        ["evaluate", "toned", "--details", "s3://bucket/details"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_command_refuses_a_url_as_a_local_path(dv_erg_workspace, tmp_path, arguments):
    result = run_cli(*arguments, cwd=tmp_path, env={"EMPATHFLOW_WORKSPACE": str(dv_erg_workspace)}, fails=True)
    assert "starts with the URL scheme s3://" in result.stderr
    assert list(tmp_path.iterdir()) == []
