"""Interrupted downloads continue from the bytes on disk."""

import hashlib
import os
import random

import pytest

from empathflow import EmpathflowError
from empathflow.pipeline.sources.download.cache import download_to_cache
from tests.support.download_server import MockResponse

BODY = random.Random(0).randbytes(1000)
NEW_BODY = random.Random(1).randbytes(1000)
CHECKSUM = f"#sha256={hashlib.sha256(BODY).hexdigest()}"
PAST_DATE = "Mon, 01 Jan 2024 00:00:00 GMT"
FUTURE_DATE = "Fri, 01 Jan 2100 00:00:00 GMT"
ETAG = {"ETag": '"1"'}
NEW_ETAG = {"ETag": '"2"'}


def create_range_response(start, headers=ETAG, body=BODY, end=1000, **options):
    return MockResponse(body[start:end], 206, {"Content-Range": f"bytes {start}-{end - 1}/1000", **headers}, **options)


def get_ranges(server):
    return [request["Range"] for request in server.request_headers]


@pytest.mark.parametrize(
    ("headers", "fragment", "expected_if_range"),
    [(ETAG, "", '"1"'), ({"Last-Modified": PAST_DATE}, "", PAST_DATE), ({}, CHECKSUM, None)],
    ids=["ETag", "Last-Modified", "checksum"],
)
@pytest.mark.parametrize("is_second_command", [False, True])
def test_download_resumes_at_the_last_byte(
    server, cache_directory, headers, fragment, expected_if_range, is_second_command
):
    url = f"{server.url}/file{fragment}"
    truncated = MockResponse(BODY, headers=headers, cutoff_offset=300)
    server.set_responses(truncated, create_range_response(300, headers))
    if is_second_command:
        server.set_responses(truncated, MockResponse(status=503))
        with pytest.raises(EmpathflowError, match="503"):
            download_to_cache(url)
        server.set_responses(create_range_response(300, headers))
    assert download_to_cache(url).read_bytes() == BODY
    assert (server.request_headers[-1]["Range"], server.request_headers[-1]["If-Range"]) == (
        "bytes=300-",
        expected_if_range,
    )
    assert not {".partial", ".validator"} & {path.suffix for path in cache_directory.iterdir()}


def test_download_retries_for_as_long_as_it_progresses(server, retry_delays):
    range_responses = [create_range_response(start, cutoff_offset=100) for start in range(100, 1000, 100)]
    server.set_responses(MockResponse(BODY, headers=ETAG, cutoff_offset=100), *range_responses)
    assert download_to_cache(f"{server.url}/file").read_bytes() == BODY
    assert retry_delays == [1] * 9


def test_download_continues_after_a_range_that_ends_early(server):
    truncated = MockResponse(BODY, headers=ETAG, cutoff_offset=300)
    server.set_responses(truncated, create_range_response(300, end=600), create_range_response(600))
    assert download_to_cache(f"{server.url}/file").read_bytes() == BODY
    assert get_ranges(server) == [None, "bytes=300-", "bytes=600-"]


@pytest.mark.parametrize(
    "responses",
    [
        [],
        [create_range_response(300, NEW_ETAG, NEW_BODY)],
        [create_range_response(200)],
        [MockResponse(status=416, headers={"Content-Range": "bytes */10"})],
    ],
    ids=["200", "If-Range is ignored", "wrong offset", "416"],
)
def test_download_never_joins_two_versions(server, responses):
    server.set_responses(
        MockResponse(BODY, headers=ETAG, cutoff_offset=300), *responses, MockResponse(NEW_BODY, headers=NEW_ETAG)
    )
    assert download_to_cache(f"{server.url}/file").read_bytes() == NEW_BODY
    assert get_ranges(server) == [None, "bytes=300-", *[None] * len(responses)]


@pytest.mark.parametrize("headers", [{}, {"ETag": 'W/"1"'}, {"Last-Modified": FUTURE_DATE}], ids=str)
def test_download_restarts_without_a_strong_validator(server, headers):
    server.set_responses(MockResponse(BODY, headers=headers, cutoff_offset=300), MockResponse(NEW_BODY))
    assert download_to_cache(f"{server.url}/file").read_bytes() == NEW_BODY
    assert get_ranges(server) == [None, None]


def test_download_restarts_when_the_resumed_file_has_the_wrong_checksum(server):
    server.set_responses(MockResponse(NEW_BODY, cutoff_offset=300), create_range_response(300), MockResponse(BODY))
    assert download_to_cache(f"{server.url}/file{CHECKSUM}").read_bytes() == BODY
    assert get_ranges(server) == [None, "bytes=300-", None]


def test_download_deletes_only_expired_partial_files(server, cache_directory):
    server.set_responses(MockResponse(BODY, headers=ETAG, cutoff_offset=300))
    for name in ("expired", "recent"):
        with pytest.raises(EmpathflowError, match="connection was interrupted"):
            download_to_cache(f"{server.url}/{name}")
    os.utime(next(cache_directory.glob(".*-expired.partial")), (0, 0))
    server.set_responses(MockResponse(BODY))
    download_to_cache(f"{server.url}/other")
    remaining = [
        path.name.partition("-")[2] for path in cache_directory.iterdir() if path.suffix in (".partial", ".validator")
    ]
    assert sorted(remaining) == ["recent.partial", "recent.validator"]
