"""Training in a child process that sends itself a signal at a chosen event."""

import multiprocessing
import os
import signal
import sys
from itertools import count

import torch

from empathflow.model.data import dataset
from empathflow.model.training.lifecycle import train_run
from empathflow.pipeline.storage.versions import TableSnapshot

SMALL_WINDOW_SAMPLE_COUNT = 16


def train_until_signal(signal_number, trigger, snapshot, run_directory, settings, resume=False):
    """Train in a child process that sends itself `signal_number` at `trigger`, and return its exit code.

    `trigger` is `("clock", n)` for the nth clock read, or `("file", n)` for the nth file rename or removal.
    """
    context = multiprocessing.get_context("forkserver")  # imports torch once, not in every child process
    context.set_forkserver_preload(["empathflow.model.train", "torch._dynamo", "pytest"])
    process = context.Process(
        target=_train_with_signal_injection,
        args=(signal_number, trigger, snapshot.directory, run_directory, settings, resume),
    )
    process.start()
    process.join(120)
    process.kill()
    return process.exitcode


def _train_with_signal_injection(signal_number, trigger, snapshot_directory, run_directory, settings, resume):
    torch.set_num_threads(1)
    dataset.WINDOW_SAMPLE_COUNT = SMALL_WINDOW_SAMPLE_COUNT
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
    event_counters = {"clock": count(1), "file": count(1)}

    def record_event(event_type):
        if (event_type, next(event_counters[event_type])) == trigger:
            os.kill(os.getpid(), signal_number)
        return 0.0

    def audit_file_event(event, arguments):
        is_rename_or_removal = event == "os.rename" or (event == "os.remove" and os.path.lexists(arguments[0]))
        if is_rename_or_removal and str(arguments[0]).startswith(str(run_directory.parent)):
            record_event("file")

    sys.addaudithook(audit_file_event)
    try:
        train_run(
            TableSnapshot.open(snapshot_directory),
            run_directory,
            settings,
            resume=resume,
            clock=lambda: record_event("clock"),
        )
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
