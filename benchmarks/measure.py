"""Measure the duration and peak memory of a workload."""

import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

SOURCE_NAMES = ("dialogues", "conceptnet", "vad", "vectors")
EMPATHFLOW_MODULE_ARGUMENTS = ("-m", "empathflow")
REPEAT_THRESHOLD_SECONDS = 1.5


class ResourceUsage(NamedTuple):
    seconds: float
    peak_memory_mib: float


def measure_resource_usage(
    workload: Callable[[], float | None], list_processes: Callable[[], Iterable[psutil.Process]]
) -> ResourceUsage:
    """Run `workload`, and return its duration and the peak total RSS of `list_processes()`, sampled at 20 Hz.

    If `workload` returns a number, that is used as the duration in seconds.
    """
    finished = threading.Event()
    peak_bytes = 0

    def sample_memory() -> None:
        nonlocal peak_bytes
        while True:
            with suppress(psutil.Error):
                peak_bytes = max(peak_bytes, sum(process.memory_info().rss for process in list_processes()))
            if finished.wait(0.05):
                return

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    start_time = time.perf_counter()
    try:
        seconds = workload() or time.perf_counter() - start_time
    finally:
        finished.set()
        sampler.join()
    return ResourceUsage(seconds, peak_bytes / 2**20)


def measure_python_process(*arguments: object) -> ResourceUsage:
    """Run Python with `arguments`, and return its resource usage from process start to exit, including imports."""
    command = [sys.executable, *(str(argument) for argument in arguments)]
    with tempfile.TemporaryFile() as stderr_file:
        start_time = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=stderr_file) as process:
            child = psutil.Process(process.pid)

            def wait_for_exit() -> float:
                process.wait()
                return time.perf_counter() - start_time

            usage = measure_resource_usage(wait_for_exit, lambda: [child])
        if process.returncode:
            stderr_file.seek(0)
            sys.exit(stderr_file.read().decode())
    return usage


def measure_median_usage(measure: Callable[[], ResourceUsage]) -> ResourceUsage:
    """Return one measurement, or the median of three if it is short, because short timings are noisy."""
    usage = measure()
    return usage if usage.seconds > REPEAT_THRESHOLD_SECONDS else sorted([usage, measure(), measure()])[1]


@contextmanager
def start_server_process(*arguments: object) -> Iterator[tuple[str, psutil.Process]]:
    """Start an empathflow server command on a free port. Yield its URL and process once it prints the URL."""
    command = [sys.executable, *EMPATHFLOW_MODULE_ARGUMENTS, *(str(argument) for argument in arguments), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process.stdout.readline().split()[1], psutil.Process(process.pid)
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()
