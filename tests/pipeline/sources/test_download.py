import errno
import gzip
import hashlib
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sources.download import transfer
from empathflow.pipeline.sources.download.cache import download_to_cache
from tests.support.download_server import MockResponse

BODY = b"calm\t0.9\t0.1\t0.6\n" * 100
COMPLETE_RESPONSE = MockResponse(BODY)
TRUNCATED_RESPONSE = MockResponse(BODY, cutoff_offset=100)


def create_checksum_url(server, body=BODY, name="vad.txt"):
    return f"{server.url}/{name}#sha256={hashlib.sha256(body).hexdigest()}"


def list_cache_files(cache_directory):
    """Return the cache's files, except lock files and stored response headers."""
    return sorted(path for path in cache_directory.iterdir() if path.suffix not in (".lock", ".json"))


def wait_for_partial_file(cache_directory):
    for _ in range(2000):
        if partial_files := [path for path in cache_directory.glob(".*.partial") if path.stat().st_size]:
            return partial_files[0]
        time.sleep(0.01)
    pytest.fail("The download never started.")


def test_download_requests_a_file_with_a_checksum_once(server, cache_directory):
    server.set_responses(COMPLETE_RESPONSE)
    first = download_to_cache(create_checksum_url(server))
    second = download_to_cache(create_checksum_url(server))
    assert first.read_bytes() == BODY
    assert list_cache_files(cache_directory) == [first] == [second]
    assert len(server.request_headers) == 1


def test_download_accepts_an_upper_case_checksum(server):
    server.set_responses(COMPLETE_RESPONSE)
    url = f"{server.url}/vad.txt#sha256={hashlib.sha256(BODY).hexdigest().upper()}"
    assert download_to_cache(url).read_bytes() == BODY


def test_download_follows_a_redirect(server):
    server.set_responses(MockResponse(status=302, headers={"Location": "/moved.txt"}), COMPLETE_RESPONSE)
    assert download_to_cache(create_checksum_url(server)).read_bytes() == BODY


def test_download_does_not_decode_a_gzip_content_encoding(server):
    compressed_body = gzip.compress(BODY)
    server.set_responses(MockResponse(compressed_body, headers={"Content-Encoding": "gzip"}))
    assert download_to_cache(create_checksum_url(server, compressed_body, "vad.txt.gz")).read_bytes() == compressed_body


@pytest.mark.parametrize(
    "failed_response",
    [
        TRUNCATED_RESPONSE,
        MockResponse(BODY, has_content_length=False, cutoff_offset=100),
        *(MockResponse(status=code) for code in (408, 429, 500, 503)),
    ],
    ids=["truncated", "truncated without Content-Length", "408", "429", "500", "503"],
)
def test_download_retries_a_transient_error_with_backoff(server, retry_delays, failed_response):
    server.set_responses(failed_response, failed_response, COMPLETE_RESPONSE)
    assert download_to_cache(create_checksum_url(server)).read_bytes() == BODY
    assert retry_delays == [1, 2]


def test_download_retries_after_a_timeout(server, monkeypatch, caplog):
    monkeypatch.setattr(transfer, "TIMEOUT_SECONDS", 0.3)
    server.set_responses(
        MockResponse(BODY, cutoff_offset=100, resume_event=(resume_event := threading.Event())), COMPLETE_RESPONSE
    )
    assert download_to_cache(create_checksum_url(server)).read_bytes() == BODY
    resume_event.set()
    assert "the request timed out" in caplog.text


def test_download_applies_retry_after_up_to_the_maximum_delay(server, retry_delays):
    header_values = ("7", "3600", "Fri, 31 Dec 1999 23:59:59 GMT")
    server.set_responses(
        *(MockResponse(status=429, headers={"Retry-After": value}) for value in header_values), COMPLETE_RESPONSE
    )
    download_to_cache(create_checksum_url(server))
    assert retry_delays == [7, 30, 4]


@pytest.mark.parametrize("has_checksum", [True, False])
def test_download_stops_after_four_attempts_without_progress(server, cache_directory, has_checksum):
    server.set_responses(TRUNCATED_RESPONSE)
    with pytest.raises(EmpathflowError, match=r"vad\.txt: the connection was interrupted"):
        download_to_cache(create_checksum_url(server) if has_checksum else f"{server.url}/vad.txt")
    assert len(server.request_headers) == 4
    assert [path.suffix for path in list_cache_files(cache_directory)] == [".partial"]


def test_download_reports_an_unreachable_server(server, retry_delays):
    server.stop_listening()
    with pytest.raises(EmpathflowError, match=rf"{server.url}/vad\.txt: the server cannot be reached"):
        download_to_cache(create_checksum_url(server))
    assert retry_delays == [1, 2, 4]


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (MockResponse(b"other"), f"checksum is {hashlib.sha256(b'other').hexdigest()}, not "),
        (MockResponse(status=404), "404 Not Found"),
        (MockResponse(status=403), "403 Forbidden"),
    ],
    ids=["wrong checksum", "404", "403"],
)
def test_download_does_not_retry_or_cache_after_a_permanent_error(server, cache_directory, response, cause):
    server.set_responses(response)
    with pytest.raises(EmpathflowError, match=rf"vad\.txt: .*{cause}"):
        download_to_cache(create_checksum_url(server))
    assert len(server.request_headers) == 1
    assert list_cache_files(cache_directory) == []


@pytest.mark.parametrize(
    ("name", "body", "cause"),
    [
        ("vad.txt", b"\n<!DOCTYPE html><title>Sign in</title>", "an HTML page"),
        ("vad.txt", b"", "an empty file"),
        ("vad.zip", b"PK\x03\x04 and no more", "not a complete zip"),
    ],
)
def test_download_does_not_cache_invalid_content(server, cache_directory, name, body, cause):
    server.set_responses(MockResponse(body))
    with pytest.raises(EmpathflowError, match=cause):
        download_to_cache(f"{server.url}/{name}")
    assert list_cache_files(cache_directory) == []


def test_download_raises_on_a_malformed_checksum_before_any_request(server):
    with pytest.raises(EmpathflowError, match="64 hexadecimal digits"):
        download_to_cache(f"{server.url}/vad.txt#md5=abc")
    assert server.request_headers == []


def test_download_reports_a_malformed_url(server):
    with pytest.raises(EmpathflowError, match=r"port/vad\.txt: the URL or its response is invalid"):
        download_to_cache(f"{server.url}port/vad.txt")


def test_download_reports_a_full_disk_without_retrying(server, cache_directory, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    server.set_responses(COMPLETE_RESPONSE)
    with pytest.raises(EmpathflowError, match=r"(?s)disk that is full.*EMPATHFLOW_CACHE"):
        download_to_cache(create_checksum_url(server))
    assert len(server.request_headers) == 1
    assert list_cache_files(cache_directory) == []


def test_download_reports_an_unwritable_cache_directory(server, cache_directory):
    cache_directory.write_text("not a directory")
    with pytest.raises(EmpathflowError, match=f"the cache {cache_directory} cannot be written to"):
        download_to_cache(create_checksum_url(server))


def test_download_keeps_a_locked_partial_file_and_resumes_it_after_a_kill(server, cache_directory):
    server.set_responses(
        MockResponse(BODY, cutoff_offset=100, resume_event=(resume_event := threading.Event())), COMPLETE_RESPONSE
    )
    script = f"import sys; from {download_to_cache.__module__} import download_to_cache; download_to_cache(sys.argv[1])"
    with subprocess.Popen([sys.executable, "-c", script, create_checksum_url(server)]) as process:
        try:
            partial = wait_for_partial_file(cache_directory)
            os.utime(partial, (0, 0))
            second = download_to_cache(create_checksum_url(server, name="second.txt"))
            assert partial.exists()
        finally:
            process.kill()
    resume_event.set()
    os.utime(partial)
    server.set_responses(MockResponse(BODY[100:], 206, {"Content-Range": f"bytes 100-{len(BODY) - 1}/{len(BODY)}"}))
    resumed = download_to_cache(create_checksum_url(server))
    assert (resumed.read_bytes(), server.request_headers[-1]["Range"]) == (BODY, "bytes=100-")
    assert list_cache_files(cache_directory) == sorted([second, resumed])


def test_download_shares_one_transfer_between_concurrent_calls(server, cache_directory):
    server.set_responses(MockResponse(BODY, cutoff_offset=100, resume_event=(resume_event := threading.Event())))
    with ThreadPoolExecutor() as pool:
        paths = pool.map(download_to_cache, [create_checksum_url(server)] * 2)
        wait_for_partial_file(cache_directory)
        resume_event.set()
    assert [path.read_bytes() for path in paths] == [BODY, BODY]
    assert len(server.request_headers) == 1
