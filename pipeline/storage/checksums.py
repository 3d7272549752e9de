"""Checksums of stored files. Importable without xxhash, which is not a dependency of training."""

import hashlib
import zlib
from functools import partial
from pathlib import Path

CHUNK_BYTES = 1 << 20


def compute_crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        for chunk in iter(partial(file.read, CHUNK_BYTES), b""):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def compute_sha256(path: Path) -> str:
    """Return the file's SHA-256 in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_digest(path: Path) -> str:
    """Return the file's XXH3-128, which is several times faster than CRC-32. Raise ImportError without xxhash."""
    import xxhash

    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
