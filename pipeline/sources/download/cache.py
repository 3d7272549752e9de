"""The download cache for sources that are URLs. A file enters the cache atomically."""

import errno
import hashlib
import json
import logging
import os
import re
import time
import zipfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

import platformdirs

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sources.download.partial_file import PartialDownload
from empathflow.pipeline.storage.checksums import compute_sha256
from empathflow.pipeline.storage.config_file import redact_url_credentials
from empathflow.pipeline.storage.local_paths import parse_local_path
from empathflow.pipeline.storage.locks import acquire_file_lock, is_locked

log = logging.getLogger(__name__)

IMMUTABLE_URL_PREFIXES = ("https://saifmohammad.com/WebDocs/Lexicons/",)
"""Official URLs without a checksum whose releases never change, so a cached copy is not revalidated."""
USE_CACHED_VARIABLE = "EMPATHFLOW_USE_CACHED"
PARTIAL_RETENTION_SECONDS = 7 * 24 * 3600


def get_cache_directory() -> Path:
    location = os.environ.get("EMPATHFLOW_CACHE") or platformdirs.user_cache_path("empathflow")
    return parse_local_path(location, "EMPATHFLOW_CACHE")


def get_cache_path(url: str) -> Path:
    name = PurePosixPath(re.split("[?#]", url)[0]).name[-50:]  # short enough for any file system
    return get_cache_directory() / f"{hashlib.sha256(url.encode()).hexdigest()[:12]}-{name}"


def download_to_cache(url: str) -> Path:
    """Return the path of the cached copy of `url`. A `#sha256=...` suffix verifies the content.

    A copy with a checksum is never revalidated. Any other is revalidated with the server on each call, and a failed
    request is an error.
    """
    cache_path = get_cache_path(url)
    base_url, _, fragment = url.partition("#")
    if fragment and not re.fullmatch("sha256=[0-9a-fA-F]{64}", fragment):
        raise EmpathflowError(
            f"{redact_url_credentials(url)} has an invalid checksum: expected #sha256= and 64 hexadecimal digits."
        )
    sha256 = fragment.removeprefix("sha256=").lower() or None
    is_immutable = bool(sha256) or base_url.startswith(IMMUTABLE_URL_PREFIXES)
    try:
        if is_immutable and cache_path.exists():
            return cache_path
        if os.environ.get(USE_CACHED_VARIABLE) == "1" and cache_path.exists():
            log.warning("%s=1: using the cached copy of %s", USE_CACHED_VARIABLE, redact_url_credentials(base_url))
            return cache_path
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        _remove_expired_partial_files(cache_path.parent)
        if is_locked(lock_path := _get_sidecar_path(cache_path, "lock")):
            log.info("Waiting for another download of %s to finish", redact_url_credentials(base_url))
        with acquire_file_lock(lock_path):
            if not (is_immutable and cache_path.exists()):
                _refresh_cached_file(base_url, cache_path, sha256)
    except OSError as error:
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cause = "is on a disk that is full" if is_disk_full else f"cannot be written to ({error.strerror})"
        raise EmpathflowError(
            f"Could not download {redact_url_credentials(base_url)}: the cache {cache_path.parent} {cause}.\n"
            f"{'Free some space, or set' if is_disk_full else 'Set'} EMPATHFLOW_CACHE to another directory."
        ) from error
    return cache_path


def _refresh_cached_file(base_url: str, cache_path: Path, sha256: str | None) -> None:
    # httpx is slow to import, and most builds download nothing.
    from empathflow.pipeline.sources.download.transfer import (
        DownloadError,
        RetryableDownloadError,
        download_with_retries,
    )

    partial = PartialDownload(_get_sidecar_path(cache_path, "partial"))
    headers_path = _get_sidecar_path(cache_path, "json")
    is_cached = cache_path.exists()
    redacted_url = redact_url_credentials(base_url)
    conditional_headers = {}
    if is_cached:
        with suppress(FileNotFoundError, ValueError):  # without these headers, the file is transferred again
            conditional_headers = json.loads(headers_path.read_bytes())
    else:
        log.info("Downloading %s to %s", redacted_url, cache_path.parent)
    try:
        if (new_headers := download_with_retries(base_url, partial, sha256, conditional_headers)) is not None:
            if not sha256 and (cause := _detect_invalid_content(partial.path, cache_path.suffix)):
                partial.delete()
                raise DownloadError(cause)
            if not is_cached:
                partial.path.replace(cache_path)
            elif compute_sha256(partial.path) != compute_sha256(cache_path):
                log.info("%s has changed", redacted_url)
                partial.path.replace(cache_path)
            headers_path.write_text(json.dumps(new_headers), encoding="utf-8")
    except (RetryableDownloadError, DownloadError) as error:
        hint = "Try again later" if isinstance(error, RetryableDownloadError) else "Check the URL"
        alternative = "download the file manually and pass its path."
        if is_cached:
            alternative = f"set {USE_CACHED_VARIABLE}=1 to use the cached copy, which may be out of date: {cache_path}"
        raise EmpathflowError(f"Could not download {redacted_url}: {error}.\n{hint}, or {alternative}") from error
    except OSError:
        partial.delete()  # It may have filled the disk.
        raise
    partial.delete()


def _detect_invalid_content(path: Path, suffix: str) -> str | None:
    """Return why a file without a checksum must not be cached (such as an error or login page), or None."""
    with path.open("rb") as file:
        prefix = file.read(512)
    if not prefix:
        return "the server sent an empty file"
    if prefix.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "the server sent an HTML page instead of the file"
    if suffix == ".zip" and not zipfile.is_zipfile(path):
        return "the response is not a complete zip archive"
    return None


def _get_sidecar_path(cache_path: Path, suffix: str) -> Path:
    return cache_path.with_name(f".{cache_path.name}.{suffix}")


def _remove_expired_partial_files(cache_directory: Path) -> None:
    """Delete the partial files that are older than `PARTIAL_RETENTION_SECONDS` and that no download has locked."""
    for path in cache_directory.glob(f".{'[0-9a-f]' * 12}-*.partial"):
        with suppress(OSError), acquire_file_lock(path.with_suffix(".lock"), wait=False):
            if time.time() - path.stat().st_mtime > PARTIAL_RETENTION_SECONDS:
                PartialDownload(path).delete()
