"""Interpreter configuration for processes that empathflow starts. Importing the package does not apply it."""

import atexit
import gc
import io
import sys


def configure_garbage_collector() -> None:
    """Reduce garbage collection, to shorten the start-up and exit of a command that loads torch or Prefect."""
    gc.set_threshold(200_000)  # imports allocate millions of long-lived objects
    atexit.register(gc.freeze)  # excludes them from the final collection


def configure_stdout_encoding() -> None:
    """Write UTF-8 to a file or pipe in every locale, as JSON requires. A terminal keeps its own encoding."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8" and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
