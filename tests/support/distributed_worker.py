"""The script that each torchrun rank executes. One launch records the outcomes for all of test_torchrun.py."""

import json
import os
import signal
import sys
from dataclasses import asdict
from itertools import count
from pathlib import Path
from unittest.mock import patch

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.model.runs.record import RunRecord
from empathflow.model.training.lifecycle import train_run
from empathflow.model.training.optimizer import Optimizer
from empathflow.pipeline.storage.versions import TableSnapshot
from tests.support import synthetic
from tests.support.synthetic import create_tiny_settings

NO_DROPOUT_SETTINGS = create_tiny_settings(overrides=synthetic.NO_DROPOUT_OVERRIDES, max_steps=12)


def main(snapshot, directory, rank):
    rename_events = []
    reported_steps = []
    step_states = []
    sys.addaudithook(
        lambda event, paths: event == "os.rename" and str(directory) in str(paths[0]) and rename_events.append(1)
    )
    train_run(
        snapshot,
        directory / "uninterrupted",
        NO_DROPOUT_SETTINGS,
        report=lambda progress_fraction, step, loss: reported_steps.append(step),
    )
    outcomes = {"renames": len(rename_events), "reported": reported_steps}

    original_step = Optimizer.step

    def step_and_record(optimizer):
        original_step(optimizer)
        weight_sum = sum(parameter.sum().item() for parameter in optimizer.parameters.values())
        step_states.append([optimizer.learning_rate.item(), weight_sum])

    seconds = count(step=0.1 + 0.9 * rank)
    with patch.object(Optimizer, "step", step_and_record):
        timed_record = train_run(
            snapshot,
            directory / "timed",
            create_tiny_settings(max_minutes=0.5, patience=9),
            clock=lambda: next(seconds),
        )
    outcomes["timed"] = {"progress": asdict(timed_record.progress), "steps": step_states}

    def read_clock_and_interrupt():
        if next(clock_reads) == 5 and rank == 1:
            signal.raise_signal(signal.SIGINT)
        return 0.0

    clock_reads = count(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        train_run(snapshot, directory / "interrupted", NO_DROPOUT_SETTINGS, clock=read_clock_and_interrupt)
    except KeyboardInterrupt:
        outcomes["interrupted_at"] = RunRecord.read(directory / "interrupted").progress.step
    train_run(snapshot, directory / "interrupted", NO_DROPOUT_SETTINGS, resume=True)

    try:
        train_run(snapshot, directory / "uninterrupted" / "run.json" / "under-a-file", NO_DROPOUT_SETTINGS)
    except EmpathflowError as error:
        outcomes["error"] = str(error)
    (directory / f"rank-{rank}.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(TableSnapshot.open(Path(sys.argv[1])), Path(sys.argv[2]), int(os.environ["RANK"]))
