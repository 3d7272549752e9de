"""Redaction of error and log messages. Only source readers and the examples of checks quote source text."""

import re
import socket
from collections.abc import Iterator
from traceback import walk_tb

from empathflow.data_contracts.errors import CheckError, EmpathflowError

READER_PACKAGES = ("empathflow.pipeline.sources.", "empathflow.pipeline.corpus.")
FIRST_CLAUSE = re.compile(r"""(?: \([^()\n]*\)(?=,? [a-z])|(?!:\s| ['"(]).)*""")
"""Readers name the file and the error before any colon, quote, or parenthesis other than an archive member's."""
LINE_NUMBER = re.compile(r"""(?:(?! ['"]).)*?\b(line \d+(?:,\d{3})*)""", re.DOTALL)


def redact_error(error: BaseException) -> str | None:
    """Return the message to store instead of `error`, or None if neither it nor its causes can quote a source."""
    if isinstance(error, CheckError):
        return _append_notice(error.message_without_examples)
    causes = list(_iterate_causes(error))
    frames = [frame for cause in causes for frame, _ in walk_tb(cause.__traceback__)]
    modules = {frame: str(frame.f_globals.get("__name__")) for frame in frames}
    tables = [vars(cause)["table_name"] for cause in causes if "table_name" in vars(cause)]
    is_from_reader = any(module.startswith(READER_PACKAGES) for module in modules.values())
    may_quote_source = is_from_reader or any(isinstance(cause, CheckError) for cause in causes)
    prefix = f"Table {tables[0]}: " if tables else ""
    if isinstance(error, EmpathflowError):
        return prefix + redact_reader_message(str(error)) if may_quote_source else None
    if may_quote_source or tables:  # a library can quote a reader's rows after the reader has returned them
        return _append_notice(prefix + type(error).__name__)
    return None


def redact_reader_message(message: str) -> str:
    """Return the first clause of a reader's `message`, and the line number if it has one."""
    summary = next(FIRST_CLAUSE.finditer(message))[0]
    if summary == message:
        return message
    if (line_number := LINE_NUMBER.match(message)) and line_number[1] not in summary:
        summary = f"{summary.removesuffix('.')} ({line_number[1]})"
    return _append_notice(summary)


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and the exceptions that are chained to it, whether or not a traceback shows them."""
    visited_ids = set()
    while error is not None and id(error) not in visited_ids:
        visited_ids.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _append_notice(summary: str) -> str:
    return (
        f"{summary}\nText that may come from a source file is omitted. The full message is in the output of "
        f"`empathflow ui`, or of the command that started this run, on {socket.gethostname()}."
    )
