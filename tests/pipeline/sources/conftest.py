import pytest

from empathflow.pipeline.sources.download import transfer
from tests.support.download_server import start_mock_server


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("EMPATHFLOW_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def retry_delays(monkeypatch):
    """Replace `sleep` in downloads, and return the list of requested delays in seconds."""
    delays = []
    monkeypatch.setattr(transfer, "sleep", delays.append)
    return delays


@pytest.fixture
def server(cache_directory, retry_delays, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with start_mock_server() as mock_server:
        yield mock_server
