"""Revalidation of cached downloads whose URL has no checksum."""

import pytest

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sources.catalog import SOURCE_SPECS, locate_source
from empathflow.pipeline.sources.download import cache
from empathflow.pipeline.sources.download.cache import download_to_cache
from tests.support.download_server import MockResponse

LAST_MODIFIED = "Mon, 01 Jan 2024 00:00:00 GMT"


@pytest.fixture
def url(server):
    return f"{server.url}/blocked.txt"


@pytest.mark.parametrize(
    ("header", "value", "condition"),
    [("ETag", '"1"', "If-None-Match"), ("Last-Modified", LAST_MODIFIED, "If-Modified-Since")],
)
def test_download_revalidates_with_one_conditional_request(server, url, header, value, condition):
    server.set_responses(MockResponse(b"old", headers={header: value}), MockResponse(status=304))
    download_to_cache(url)
    assert download_to_cache(url).read_bytes() == b"old"
    assert [request[condition] for request in server.request_headers] == [None, value]


def test_source_fingerprint_changes_with_the_remote_file(server, url, tmp_path):
    old_response = MockResponse(b"old", headers={"ETag": '"1"'})
    new_response = MockResponse(b"new", headers={"ETag": '"2"'})
    server.set_responses(old_response, new_response, MockResponse(status=304))
    first, second, third = (locate_source("block_list", url, tmp_path, {}).fingerprint for _ in range(3))
    assert first != second == third
    assert [request["If-None-Match"] for request in server.request_headers] == [None, '"1"', '"2"']


def test_download_compares_content_without_a_validator(server, url):
    server.set_responses(MockResponse(b"old"), MockResponse(b"old"), MockResponse(b"new"))
    assert download_to_cache(url).stat().st_ino == download_to_cache(url).stat().st_ino
    assert download_to_cache(url).read_bytes() == b"new"


def test_download_sends_no_conditional_header_after_the_copy_is_deleted(server, url):
    server.set_responses(MockResponse(b"old", headers={"ETag": '"1"'}))
    download_to_cache(url).unlink()
    assert download_to_cache(url).read_bytes() == b"old"
    assert server.request_headers[1]["If-None-Match"] is None


def test_download_fails_on_an_unreachable_server_unless_the_cached_copy_is_requested(server, url, monkeypatch, caplog):
    server.set_responses(MockResponse(b"old"))
    download_to_cache(url)
    server.stop_listening()
    with pytest.raises(EmpathflowError, match=r"(?s)cannot be reached.*EMPATHFLOW_USE_CACHED=1"):
        download_to_cache(url)
    monkeypatch.setenv("EMPATHFLOW_USE_CACHED", "1")
    assert download_to_cache(url).read_bytes() == b"old"
    assert "using the cached copy" in caplog.messages[-1]


@pytest.mark.parametrize(
    ("response", "cause"),
    [(MockResponse(b"newer", cutoff_offset=2), "was interrupted"), (MockResponse(status=503), "503")],
)
def test_download_fails_on_a_failed_update_and_keeps_the_cached_copy(server, url, response, cause):
    server.set_responses(MockResponse(b"old"), response)
    path = download_to_cache(url)
    with pytest.raises(EmpathflowError, match=cause):
        download_to_cache(url)
    assert path.read_bytes() == b"old"


def test_download_fails_on_404_and_names_the_cached_copy(server, url):
    server.set_responses(MockResponse(b"old"), MockResponse(status=404))
    path = download_to_cache(url)
    with pytest.raises(EmpathflowError, match=f"(?s)404.*{path.name}"):
        download_to_cache(url)
    assert path.read_bytes() == b"old"


def test_download_does_not_revalidate_an_immutable_url(server, url, monkeypatch):
    monkeypatch.setattr(cache, "IMMUTABLE_URL_PREFIXES", (server.url,))
    server.set_responses(MockResponse(b"old"), MockResponse(b"new"))
    download_to_cache(url)
    assert download_to_cache(url).read_bytes() == b"old"
    assert len(server.request_headers) == 1


@pytest.mark.parametrize("name", ["dialogues", "conceptnet", "vad", "vectors"])
def test_official_url_has_a_checksum_or_is_immutable(name):
    default_url = SOURCE_SPECS[name].default_location
    assert "#sha256=" in default_url or default_url.startswith(cache.IMMUTABLE_URL_PREFIXES)
