"""Detection of compression and archive formats by magic bytes, and limits on the decompressed size."""

import bz2
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any, cast

from isal import igzip, isal_zlib

from empathflow.data_contracts.errors import EmpathflowError

MAX_COMPRESSION_RATIO = 100
"""The limit on decompressed size divided by compressed size. The ratio of the ConceptNet dump is 19."""
MIN_UNPACKED_LIMIT_BYTES = 32 << 20
MIN_DECODED_LIMIT_BYTES = 128 << 20
"""For Parquet and workbooks, which store a repeated value once and so shrink valid data more than gzip does."""


class _GzipReader(igzip.IGzipFile):
    def readinto(self, buffer: Any) -> int:
        """Inflate straight into the buffer. Before Python 3.14 the inherited method makes a copy."""
        return self._buffer.readinto(buffer)


_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": partial(_GzipReader, None, "rb", 0),
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
}
_UNSUPPORTED_FORMATS = {b"\x28\xb5\x2f\xfd": "Zstandard", b"7z\xbc\xaf": "7-Zip", b"Rar!\x1a": "RAR"}
_CORRUPTION_ERRORS: tuple[type[Exception], ...] = (
    OSError,
    EOFError,
    cast(type[Exception], isal_zlib.error),  # the type stub declares an instance
    zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
)


def check_compression_ratio(compressed_bytes: int, decompressed_bytes: int) -> None:
    """Raise if `decompressed_bytes` exceeds the limit. Call it within `translate_read_errors`."""
    if decompressed_bytes > max(MIN_UNPACKED_LIMIT_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
        raise NotImplementedError(f"its decompressed size exceeds the limit of {MAX_COMPRESSION_RATIO} times its size")


class DecodedSizeError(Exception):
    """A table's cells exceed `get_decoded_size_limit`."""


def get_decoded_size_limit(file_bytes: int) -> int:
    return max(MIN_DECODED_LIMIT_BYTES, MAX_COMPRESSION_RATIO * file_bytes)


def check_decoded_size(file_bytes: int, decoded_bytes: int) -> None:
    """Raise if `decoded_bytes` exceeds the limit for `file_bytes`. Call it within `translate_read_errors`."""
    if decoded_bytes > (limit := get_decoded_size_limit(file_bytes)):
        raise DecodedSizeError(f"its cells exceed the limit of {limit >> 20:,} MiB for a file of {file_bytes:,} bytes")


class _RatioLimitedReader(io.RawIOBase):
    """Checks the compression ratio after each read, so that a small file cannot exhaust time or memory."""

    def __init__(self, compressed_stream: IO[bytes], decompressed_stream: io.BufferedIOBase) -> None:
        self.compressed_stream = compressed_stream
        self.decompressed_stream = decompressed_stream

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self.decompressed_stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        size = self.decompressed_stream.readinto(buffer)
        check_compression_ratio(self.compressed_stream.tell(), self.decompressed_stream.tell())
        return size


def decompress_stream(stream: IO[bytes], stack: ExitStack) -> IO[bytes]:
    """Return a decompressing reader that `stack` closes, or `stream` itself if it is not compressed."""
    header = _read_file_header(stream)
    for magic, format_name in _UNSUPPORTED_FORMATS.items():
        if header.startswith(magic):
            raise NotImplementedError(f"it is a {format_name} file")
    for magic, decompress in _DECOMPRESSORS.items():
        if header.startswith(magic):
            decompressed_stream = stack.enter_context(decompress(stream))
            return stack.enter_context(io.BufferedReader(_RatioLimitedReader(stream, decompressed_stream)))
    return stream


def list_archive_members(stream: IO[bytes], stack: ExitStack) -> dict[str, Callable[[], Any]]:
    """Return an opener for each file of a zip or tar archive, in archive order. Return {} for other formats."""
    header = _read_file_header(stream)
    if header.startswith(b"PK\x03\x04"):
        zip_file = stack.enter_context(zipfile.ZipFile(stream))
        entries = zip_file.infolist()
        if any(info.flag_bits & 1 for info in entries):
            raise NotImplementedError("it is password-protected")
        check_compression_ratio(sum(info.compress_size for info in entries), sum(info.file_size for info in entries))
        return {name: partial(zip_file.open, name) for name in zip_file.namelist() if not name.endswith("/")}
    if header[257:262] == b"ustar":
        tar_file = stack.enter_context(tarfile.TarFile(fileobj=stream))
        files = [info for info in tar_file if info.isfile()]
        # Read to the end to verify the compression checksum: tarfile stops at the last member.
        while stream.read(1 << 20):
            pass
        return {info.name: partial(tar_file.extractfile, info) for info in files}
    return {}


@contextmanager
def translate_read_errors(file: object) -> Iterator[None]:
    """Convert I/O, decompression and size limit errors to an `EmpathflowError` that names `file`."""
    try:
        yield
    except PermissionError as error:
        raise EmpathflowError(f"{file} cannot be read: permission denied.") from error
    except DecodedSizeError as error:
        raise EmpathflowError(f"{file} is too large once decoded: {error}. Save the table as CSV.") from error
    except NotImplementedError as error:  # zipfile also raises it, for an unsupported compression method
        raise EmpathflowError(f"{file} cannot be unpacked ({error}). Extract it and pass that path.") from error
    except _CORRUPTION_ERRORS as error:
        raise EmpathflowError(f"{file} is truncated or damaged ({error}). Replace it with a complete copy.") from error


def _read_file_header(stream: IO[bytes]) -> bytes:
    header = stream.read(512)
    stream.seek(0)
    return header
