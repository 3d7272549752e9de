"""A multithreaded block reader that yields frames of numbered lines, for large sources with a fixed format."""

import codecs
import io
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sources.io.files import SourceFile
from empathflow.pipeline.sources.io.rejects import ROW_METADATA_SCHEMA, FileReader

BLOCK_BYTES = 2 << 20
MAX_LINE_BYTES = 1 << 20
NEWLINE = ord("\n")

# Polars loads NumPy on first use, which fails if two threads do it concurrently. The import lock prevents that here.
pl.DataFrame({"": np.empty(0)})

T = TypeVar("T")
Indices = NDArray[np.intp]
LineSelector = Callable[[memoryview], tuple[Indices, Indices]]
"""Takes a block. Returns the offset of each line terminator, and the indices of the lines to parse."""


def select_all_lines(block: memoryview) -> tuple[Indices, Indices]:
    end_offsets = np.flatnonzero(np.frombuffer(block, np.uint8) == NEWLINE)
    return end_offsets, np.arange(len(end_offsets))


class LineReader(FileReader):
    """Reads the non-blank lines of a file.

    `skipped_line_count` counts the lines that `select_lines` excluded. `unterminated_text` is the end of the last line
    if that line has no terminator.
    """

    def __init__(self, file: SourceFile, select_lines: LineSelector = select_all_lines) -> None:
        super().__init__(file)
        self.select_lines = select_lines
        self.skipped_line_count = 0
        self.unterminated_text = b""

    def parse_blocks(self, parse: Callable[[pl.DataFrame], pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yield the result of `parse` for each block's lines, in file order. Blocks are parsed in a thread pool."""

        def parse_block(block: memoryview) -> tuple[pl.DataFrame | None, int, int]:
            end_offsets, selected_indices = self.select_lines(block)
            frame = _convert_block_to_frame(block, end_offsets, selected_indices) if len(selected_indices) else None
            return None if frame is None or frame.is_empty() else parse(frame), len(end_offsets), len(selected_indices)

        line_offset = 0
        for frame, line_count, selected_count in _map_in_threads(parse_block, self._iter_blocks()):
            if frame is not None:
                yield frame.with_columns(pl.col("line") + line_offset, file=pl.lit(self.file.name))
            line_offset += line_count
            self.skipped_line_count += line_count - selected_count
        if self.unterminated_line_number is not None:
            self.unterminated_line_number = line_offset

    def read_lines(self) -> pl.DataFrame:
        """Return all non-blank lines in one frame."""
        return pl.concat([ROW_METADATA_SCHEMA.to_frame(), *self.parse_blocks(lambda lines: lines)], how="diagonal")

    @contextmanager
    def _open_utf8_stream(self) -> Iterator[io.BufferedIOBase]:
        """Yield the file as a UTF-8 byte stream, positioned after any byte order mark."""
        with self.file.open() as stream:
            try:
                utf8_stream = io.BufferedReader(
                    stream if self.file.encoding == "utf-8" else _open_transcoding_stream(stream, self.file)
                )
                prefix = utf8_stream.peek()
                if b"\0" in prefix:
                    raise self.file.create_nul_bytes_error()
                if b"\r" in prefix.rstrip() and b"\n" not in prefix.rstrip():
                    raise EmpathflowError(f"{self.file} has CR line endings. Save it with LF or CRLF.")
                if prefix.startswith(codecs.BOM_UTF8):
                    utf8_stream.read(len(codecs.BOM_UTF8))
                yield utf8_stream
            except UnicodeError as error:
                raise self.file.create_encoding_error(str(error)) from error

    def _iter_blocks(self) -> Generator[memoryview]:
        """Yield blocks of complete lines. A block is valid until the same thread requests its next block."""
        buffers: dict[int, memoryview] = defaultdict(lambda: np.empty(BLOCK_BYTES + MAX_LINE_BYTES, np.uint8).data)
        with self._open_utf8_stream() as stream:
            while size := stream.readinto((block := buffers[threading.get_ident()])[:BLOCK_BYTES]):
                line_remainder = b"" if block[size - 1] == NEWLINE else stream.readline(MAX_LINE_BYTES)
                if len(line_remainder) == MAX_LINE_BYTES:
                    raise EmpathflowError(f"{self.file} has a line longer than 1 MiB. Check the source path.")
                if (line_remainder[-1] if line_remainder else block[size - 1]) != NEWLINE:
                    self.unterminated_line_number = 0  # `parse_blocks` sets it once the lines are counted
                    self.unterminated_text = bytes(block[:size][-100:]) + line_remainder
                    line_remainder += b"\n"
                block[size : size + len(line_remainder)] = line_remainder
                yield block[: size + len(line_remainder)]


def _open_transcoding_stream(stream: io.BufferedIOBase, file: SourceFile) -> Any:
    return pa.transcoding_input_stream(pa.PythonFile(stream, "r"), file.encoding, "utf-8")


def _convert_block_to_frame(block: memoryview, end_offsets: Indices, selected_indices: Indices) -> pl.DataFrame:
    """Return the selected non-blank lines of `block` as `line`, `raw` and `reason`.

    The block is viewed as alternating lines and terminators, so that only the selected lines are copied.
    """
    offsets = np.zeros(2 * len(end_offsets) + 1, np.int64)
    has_carriage_return = np.frombuffer(block, np.uint8)[end_offsets - 1] == ord("\r")
    offsets[1::2] = end_offsets - has_carriage_return
    offsets[2::2] = end_offsets + 1
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(block)]
    lines = pa.Array.from_buffers(pa.large_binary(), 2 * len(end_offsets), buffers).take(2 * selected_indices)
    try:
        raw = pl.Series(lines.cast(pa.large_string()))
        is_undecodable = pl.lit(False)
    except pa.ArrowInvalid:
        raw = pl.Series([line.decode(errors="replace") for line in lines.to_pylist()])
        is_undecodable = pl.col("raw").str.contains("\N{REPLACEMENT CHARACTER}", literal=True)
    return (
        pl.LazyFrame({"line": selected_indices + 1, "raw": raw})
        .with_columns(reason=pl.when(is_undecodable).then(pl.lit("not UTF-8")))
        .filter(pl.col("raw").str.contains(r'[^\s,;"]'))  # a spreadsheet saves an empty row as separators
        .collect()
    )


def _map_in_threads(function: Callable[[memoryview], T], blocks: Generator[memoryview]) -> Iterator[T]:
    """Yield `function(block)` for each block in order, reading at most two blocks ahead per thread.

    The threads read in sequence, so that each processes a block that is still in its core's cache.
    """

    def process_next_block(start_event: threading.Event, next_event: threading.Event) -> T | None:
        start_event.wait()
        try:
            block = next(blocks, None)
        finally:
            next_event.set()
        return None if block is None else function(block)

    thread_count = min(pl.thread_pool_size(), 8)
    read_event = threading.Event()
    read_event.set()
    pending: deque[Future[T | None]] = deque()
    with closing(blocks), ThreadPoolExecutor(thread_count) as pool:
        while True:
            while len(pending) < 2 * thread_count:
                next_event = threading.Event()
                pending.append(pool.submit(process_next_block, read_event, next_event))
                read_event = next_event
            if (result := pending.popleft().result()) is None:
                return
            yield result
