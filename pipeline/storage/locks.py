"""Inter-process file locks. The kernel releases a lock when its process exits, even on SIGKILL."""

import fcntl
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def acquire_file_lock(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[int]:
    """Lock `path` and yield its descriptor. Without `wait`, raise BlockingIOError if a conflicting lock is held.

    NFS grants a shared lock only on a descriptor that is open for reading, and an exclusive one only on a descriptor
    that is open for writing.
    """
    descriptor = os.open(path, os.O_CREAT | (os.O_RDONLY if shared else os.O_WRONLY), 0o666)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        yield descriptor
    finally:
        os.close(descriptor)


class SharedLock:
    """A shared lock on an existing file, held until `release()`, garbage collection or exit."""

    def __init__(self, path: Path, on_release: Callable[[], None]) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        self.release = weakref.finalize(self, _close_descriptor, descriptor, on_release)
        fcntl.flock(descriptor, fcntl.LOCK_SH)


def _close_descriptor(descriptor: int, on_close: Callable[[], None]) -> None:
    os.close(descriptor)
    on_close()


def is_locked(path: Path) -> bool:
    """Return whether any process holds an exclusive lock on `path`."""
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
