"""Decoding of a text file in its declared encoding, with universal newlines."""

import codecs
import io
from collections.abc import Iterator

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sources.io.files import SourceFile
from empathflow.pipeline.sources.io.rejects import FileReader

BLOCK_CHARACTERS = 1 << 20
MAX_LINE_CHARACTERS = 16_000_000
DECODE_ERROR_MARKER = "\ufdd0"
"""Replaces undecodable bytes. It is a Unicode noncharacter, so unlike U+FFFD it does not occur in files."""

_ERROR_HANDLER_NAME = "empathflow"


class TextReader(FileReader):
    def __init__(self, file: SourceFile) -> None:
        super().__init__(file)
        self._undecodable_line_numbers: list[int] = []
        self._non_ascii_line_count = 0

    def iter_blocks(self) -> Iterator[str]:
        """Yield blocks of complete lines, each line terminated by LF."""
        codecs.register_error(_ERROR_HANDLER_NAME, lambda error: (DECODE_ERROR_MARKER, error.end))
        line_count = 0
        file = self.file
        with file.open() as stream, io.TextIOWrapper(stream, file.encoding, _ERROR_HANDLER_NAME) as text:  # type: ignore[type-var]
            try:
                while block := text.read(BLOCK_CHARACTERS):
                    block += (line_remainder := text.readline(MAX_LINE_CHARACTERS))
                    if len(line_remainder) == MAX_LINE_CHARACTERS:
                        line_number = line_count + block[:-1].count("\n") + 1
                        raise EmpathflowError(
                            f"{file}, line {line_number:,}: it is longer than the limit of "
                            f"{MAX_LINE_CHARACTERS:,} characters. Check the source path."
                        )
                    if not block.endswith("\n"):
                        block += "\n"
                        self.unterminated_line_number = line_count + block.count("\n")
                    block = block if line_count else block.removeprefix("\ufeff")
                    self._record_decode_errors(block, line_count)
                    line_count += block.count("\n")
                    yield block
            except UnicodeError as error:  # UTF-16 without a byte order mark
                raise file.create_encoding_error(str(error)) from error
        self._validate_encoding()

    def _record_decode_errors(self, block: str, line_offset: int) -> None:
        if block.isascii():
            return
        for line_number, line in enumerate(block.split("\n"), line_offset + 1):
            if DECODE_ERROR_MARKER in line:
                self._undecodable_line_numbers.append(line_number)
            else:
                self._non_ascii_line_count += not line.isascii()

    def _validate_encoding(self) -> None:
        """Raise if several lines are undecodable and they outnumber the decodable non-ASCII lines.

        A corrupt line is only rejected, but a wrong encoding would reject every line that has an accented character.
        """
        if len(self._undecodable_line_numbers) > max(self._non_ascii_line_count, 1):
            first_line_number = self._undecodable_line_numbers[0]
            other_count = len(self._undecodable_line_numbers) - 1
            raise self.file.create_encoding_error(
                f"line {first_line_number:,} and {other_count:,} more cannot be decoded"
            )


def split_lines(block: str) -> list[str]:
    """Return the lines with their terminators. `str.splitlines` would also split at form feeds and other separators."""
    return io.StringIO(block).readlines()
