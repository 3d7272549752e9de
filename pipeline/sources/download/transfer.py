"""HTTP transfer of one file, resumed after a transient error."""

import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import sleep

import httpx
from rich.progress import DownloadColumn

from empathflow.pipeline.progress import create_progress_bar
from empathflow.pipeline.sources.download.partial_file import PartialDownload
from empathflow.pipeline.sources.download.proxies import EnvironmentProxyTransport, ProxyConfigurationError
from empathflow.pipeline.storage.checksums import compute_sha256
from empathflow.pipeline.storage.config_file import redact_url_credentials

log = logging.getLogger(__name__)

RETRY_DELAYS_SECONDS = (1, 2, 4)
"""The delay before each retry. An attempt that extends the partial file beyond its maximum resets the sequence."""
MAX_RETRY_DELAY_SECONDS = 30
TIMEOUT_SECONDS = 30
"""The timeout of each network operation, not of the whole transfer."""

_CONDITIONAL_HEADERS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
_RANGE_STATUSES = (httpx.codes.PARTIAL_CONTENT, httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE)


class DownloadError(Exception):
    """A permanent failure, which is not retried."""


class RetryableDownloadError(Exception):
    """A transient failure. `retry_after` is the server's Retry-After value in seconds."""

    def __init__(self, cause: str, retry_after: int = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class _ResumeError(Exception):
    """The partial file and the server's response are not parts of the same file."""


def download_with_retries(
    url: str, partial: PartialDownload, sha256: str | None, conditional_headers: Mapping[str, str]
) -> dict[str, str] | None:
    """Complete `partial` from `url`, and return the headers of a later conditional request.

    Return None, and write nothing, if the server responds to `conditional_headers` with 304.
    """
    retry_count = 0
    max_size = partial.size
    while True:
        try:
            return _try_download(url, partial, sha256, conditional_headers)
        except _ResumeError:  # Raised only for a non-empty partial file, so not twice in a row.
            partial.delete()
        except RetryableDownloadError as error:
            if partial.size > max_size:
                max_size = partial.size
                retry_count = 0
            if retry_count == len(RETRY_DELAYS_SECONDS):
                raise
            delay_seconds = min(max(RETRY_DELAYS_SECONDS[retry_count], error.retry_after), MAX_RETRY_DELAY_SECONDS)
            log.warning("%s: %s. Retrying in %d s", redact_url_credentials(url), error, delay_seconds)
            sleep(delay_seconds)
            retry_count += 1


def _try_download(
    url: str, partial: PartialDownload, sha256: str | None, conditional_headers: Mapping[str, str]
) -> dict[str, str] | None:
    headers = {"User-Agent": "empathflow", "Accept-Encoding": "identity", **conditional_headers}
    validator = "" if sha256 else partial.read_validator()  # Mirrors share a checksum, but not always an ETag.
    offset = partial.size if sha256 or validator else 0
    if offset:
        headers["Range"] = f"bytes={offset}-"
        if validator:
            headers["If-Range"] = validator
    try:
        with (
            httpx.Client(
                transport=EnvironmentProxyTransport(), timeout=TIMEOUT_SECONDS, follow_redirects=True
            ) as client,
            client.stream("GET", url, headers=headers) as response,
        ):
            if conditional_headers and response.status_code == httpx.codes.NOT_MODIFIED:
                return None
            is_resumed = offset > 0 and response.status_code in _RANGE_STATUSES
            total_size = (
                _validate_range(response, offset, validator)
                if is_resumed
                else _reset_partial_download(response, partial)
            )
            _append_body(response, partial, total_size)
    except ProxyConfigurationError as error:
        raise DownloadError(str(error)) from error
    except httpx.TimeoutException as error:
        raise RetryableDownloadError(f"the request timed out after {TIMEOUT_SECONDS} s without data") from error
    except (httpx.ConnectError, httpx.ProxyError) as error:
        raise RetryableDownloadError(f"the server cannot be reached ({error})") from error
    except (httpx.NetworkError, httpx.RemoteProtocolError) as error:
        raise RetryableDownloadError(f"the connection was interrupted ({error})") from error
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise DownloadError(f"the URL or its response is invalid ({error})") from error
    if total_size is not None and partial.size < total_size:
        raise RetryableDownloadError(f"the server sent {partial.size:,} of {total_size:,} bytes")
    if sha256 and (digest := compute_sha256(partial.path)) != sha256:
        if is_resumed:
            raise _ResumeError
        cause = f"its sha256 checksum is {digest}, not {sha256}"
        if total_size is None and "Transfer-Encoding" not in response.headers:
            raise RetryableDownloadError(cause)  # A close-delimited body may be truncated.
        partial.delete()
        raise DownloadError(cause)
    values = {name: response.headers.get(header, "") for header, name in _CONDITIONAL_HEADERS.items()}
    return {name: value for name, value in values.items() if value and value.isascii()}


def _check_status(response: httpx.Response) -> None:
    cause = f"the server returned {response.status_code} {response.reason_phrase}"
    if response.is_server_error or response.status_code in (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS):
        retry_after = response.headers.get("Retry-After", "")
        raise RetryableDownloadError(cause, int(retry_after) if retry_after.isdecimal() else 0)
    if response.status_code != httpx.codes.OK:
        raise DownloadError(cause)


def _reset_partial_download(response: httpx.Response, partial: PartialDownload) -> int | None:
    """Empty `partial` for a response that has the whole file, and return the file's size if it is known."""
    _check_status(response)
    partial.reset_content(_get_strong_validator(response.headers))
    content_length = response.headers.get("Content-Length", "")
    return int(content_length) if content_length.isdecimal() else None


def _get_strong_validator(headers: httpx.Headers) -> str:
    """Return the value that RFC 9110 allows in `If-Range`, or "" if there is none."""
    validator = ""
    if "ETag" in headers:
        validator = "" if headers["ETag"].startswith("W/") else headers["ETag"]
    else:
        with suppress(KeyError, ValueError, TypeError):  # A file can change again within its Last-Modified second.
            if parsedate_to_datetime(headers["Last-Modified"]) < parsedate_to_datetime(headers["Date"]):
                validator = headers["Last-Modified"]
    return validator if validator.isascii() else ""


def _validate_range(response: httpx.Response, offset: int, validator: str) -> int:
    """Return the file's size. Raise unless `response` continues at `offset` in the version that `validator` names."""
    content_range = re.fullmatch(rf"bytes {offset}-\d+/(\d+)", response.headers.get("Content-Range", ""))
    response_validators = [response.headers.get(header) for header in _CONDITIONAL_HEADERS]
    # Some servers honour Range and ignore If-Range.
    if not content_range or (validator and validator not in response_validators):
        raise _ResumeError
    return int(content_range[1])


def _append_body(response: httpx.Response, partial: PartialDownload, total_size: int | None) -> None:
    with create_progress_bar(DownloadColumn()) as progress, partial.path.open("ab") as file:
        task = progress.add_task(response.url.path.rpartition("/")[2], total=total_size, completed=partial.size)
        # Do not decode: some servers send a .gz file with Content-Encoding: gzip, and the checksum is of the .gz.
        for chunk in response.iter_raw():
            file.write(chunk)
            file.flush()
            progress.advance(task, len(chunk))
        os.fsync(file.fileno())
