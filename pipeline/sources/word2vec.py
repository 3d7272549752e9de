"""Streaming reader of word2vec's binary format. gensim's reader loads all vectors and cannot skip invalid ones."""

import io
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
import polars as pl
import pyarrow as pa

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sources.io.files import SourceFile

HEADER_PATTERN = re.compile(rb"(\d{1,12}) (\d{1,5}) ?\r?\n")  # vector count and dimension
MAX_WORD_BYTES = 1000
BLOCK_BYTES = 4 << 20


def is_word2vec_binary(prefix: bytes) -> bool:
    """Return whether `prefix` has a word2vec header, which the text format shares, then over 10% non-text."""
    if not (header := HEADER_PATTERN.match(prefix)):
        return False
    body = prefix[header.end() :].decode(errors="replace")
    return 10 * len(re.findall("[\0-\x08\x0e-\x1f\ufffd]", body)) > len(body)


def read_word2vec_binary(file: SourceFile) -> Iterator[pl.DataFrame]:
    """Yield frames of vectors. A vector's `line` is its line number in the equivalent text format."""
    with file.open() as stream:
        declared_count, dimension = map(int, stream.readline().split())
        entries = _iter_entries(file, stream, dimension)
        line_number = 2
        while batch := list(islice(entries, BLOCK_BYTES // (4 * dimension + 100))):
            words = [word.decode(file.encoding, "replace") for word, _ in batch]
            values = np.frombuffer(b"".join(vector for _, vector in batch), "<f4")
            vectors = pa.LargeListArray.from_arrays(np.arange(len(batch) + 1) * dimension, values)
            yield pl.DataFrame({"word": words, "raw": words, "vector": vectors}).with_columns(
                file=pl.lit(file.name),
                line=pl.int_range(line_number, line_number + len(batch)),
                reason=pl.when(pl.col("word").str.contains("\ufffd")).then(pl.lit(file.decode_error_reason)),
            )
            line_number += len(batch)
    if line_number - 2 != declared_count:
        raise _create_corruption_error(
            file, f"its header declares {declared_count:,} vectors, but it has {line_number - 2:,}"
        )


def _iter_entries(file: SourceFile, stream: io.BufferedIOBase, dimension: int) -> Iterator[tuple[bytes, bytes]]:
    """Yield the bytes of each word and vector. An entry is a word, a space, float32 values and an optional newline."""
    entry_pattern = re.compile(rb"\n?([^ \n]{1,%d}) (.{%d})" % (MAX_WORD_BYTES, 4 * dimension), re.DOTALL)
    buffer = b""
    entry_count = 0
    while len(buffer) <= MAX_WORD_BYTES + 4 * dimension + 2 and (block := stream.read(BLOCK_BYTES)):
        buffer += block
        offset = 0
        while match := entry_pattern.match(buffer, offset):
            yield match[1], match[2]
            offset = match.end()
            entry_count += 1
        buffer = buffer[offset:]
    if buffer.strip():
        raise _create_corruption_error(file, f"vector {entry_count + 1:,} is not a word and {dimension} numbers")


def _create_corruption_error(file: SourceFile, cause: str) -> EmpathflowError:
    return EmpathflowError(f"{file} is truncated or damaged: {cause}. Replace it with a complete copy.")
