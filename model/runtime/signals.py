"""Defers SIGINT and SIGTERM until the checkpoint of a complete step is written."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from empathflow.model.runtime.distributed import DistributedContext


@contextmanager
def defer_interrupts(distributed_context: DistributedContext) -> Iterator[Callable[[], bool]]:
    """Yield a function that returns whether any process received a signal. Raise that signal on exit."""
    received_signals = [0]

    def is_interrupted() -> bool:
        if signal_number := int(distributed_context.all_reduce_max(received_signals[-1])):
            received_signals.append(signal_number)
        return bool(signal_number)

    deferred_signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {
        signal_number: signal.signal(signal_number, lambda signal_number, _: received_signals.append(signal_number))
        for signal_number in deferred_signals
        if signal.getsignal(signal_number) != signal.SIG_IGN
    }
    try:
        yield is_interrupted
    finally:
        for signal_number, handler in handlers.items():
            signal.signal(signal_number, handler)
    if received_signals[-1]:
        signal.raise_signal(received_signals[-1])
