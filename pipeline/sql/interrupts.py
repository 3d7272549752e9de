"""SIGINT handling for native calls, during which Python's own handler cannot run."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

INTERRUPTED_STATUS = 128 + signal.SIGINT
CANCEL_INTERVAL_SECONDS = 0.02
CLEANUP_TIMEOUT_SECONDS = 2.0


@contextmanager
def cancel_on_interrupt(cancel: Callable[[], object], delay_seconds: float = 0) -> Iterator[None]:
    """Call `cancel` from another thread, repeatedly, from `delay_seconds` after a SIGINT until the block exits.

    The block then raises KeyboardInterrupt, even if a library has replaced or suppressed that exception.
    Do nothing where SIGINT does not raise it: outside the main thread, or under another handler.
    """
    if threading.current_thread() is not threading.main_thread() or not _has_default_handler():
        yield
        return
    interrupted = threading.Event()
    exited = threading.Event()
    previous_handler = signal.getsignal(signal.SIGINT)
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(write_descriptor, False)
    previous_descriptor = signal.set_wakeup_fd(write_descriptor)

    def watch_signals() -> None:
        with os.fdopen(read_descriptor, "rb", buffering=0) as pipe:
            while signal_numbers := pipe.read(64):
                with suppress(OSError):  # previous_descriptor is -1, an event loop's or an enclosing block's
                    os.write(previous_descriptor, signal_numbers)
                if signal.SIGINT in signal_numbers:
                    interrupted.set()
                    exited.wait(delay_seconds)
                    while not exited.is_set():
                        cancel()
                        exited.wait(CANCEL_INTERVAL_SECONDS)

    watcher = threading.Thread(target=watch_signals, daemon=True)
    try:
        signal.signal(signal.SIGINT, _raise_unless_unwinding)
        watcher.start()
        yield
    finally:
        signal.set_wakeup_fd(previous_descriptor)
        os.close(write_descriptor)
        exited.set()
        signal.signal(signal.SIGINT, previous_handler)
        with suppress(RuntimeError):  # SIGINT arrived before the thread had started
            watcher.join()
        if interrupted.is_set():
            raise KeyboardInterrupt from None


@contextmanager
def exit_on_interrupt() -> Iterator[None]:
    """Exit the process silently on SIGINT: when the block has unwound, or after `CLEANUP_TIMEOUT_SECONDS`."""

    def exit_process(*_: object) -> None:
        os._exit(INTERRUPTED_STATUS)  # sys.exit would wait for native threads, and for a blocked stdout

    def report_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
        if unraisable.exc_type is not KeyboardInterrupt:
            sys.__unraisablehook__(unraisable)

    sys.unraisablehook = report_unraisable
    try:
        try:
            with cancel_on_interrupt(exit_process, CLEANUP_TIMEOUT_SECONDS):
                yield
        finally:
            if _has_default_handler():
                signal.signal(signal.SIGINT, exit_process)  # covers the interpreter's shutdown
    except KeyboardInterrupt:
        exit_process()


def _raise_unless_unwinding(*_: object) -> None:
    """A cancelled native call fails before this handler runs, so raising would abort the `__exit__` that follows."""
    if sys.exception() is None:
        raise KeyboardInterrupt


def _has_default_handler() -> bool:
    return signal.getsignal(signal.SIGINT) in (signal.default_int_handler, _raise_unless_unwinding)
