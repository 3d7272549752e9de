"""Measure training throughput on a CPU or GPU. Has the same dependencies as `python -m empathflow.model.train`."""

import argparse
import tempfile
import time
from pathlib import Path

from empathflow.data_contracts.settings import Settings
from empathflow.data_contracts.settings.training import PRESETS
from empathflow.model.runs.settings import resolve_training_settings
from empathflow.model.training.lifecycle import train_run
from empathflow.pipeline.storage.versions import TableSnapshot, resolve_snapshot


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="a workspace, or one version of its tables")
    parser.add_argument("--steps", type=int, default=400, help="the second half is timed; a GPU needs thousands")
    parser.add_argument("--peer-samples", type=float, help="another program's samples per second at the paper's sizes")
    args = parser.parse_args()
    for preset in PRESETS:
        rate, hardware = measure_samples_per_second(resolve_snapshot(args.tables), preset, args.steps)
        ratio = f", {rate / args.peer_samples:.1f} times the peer" if args.peer_samples else ""
        print(f"{preset}: {rate:,.0f} samples per second on {hardware}{ratio}", flush=True)


def measure_samples_per_second(snapshot: TableSnapshot, preset: str, step_count: int) -> tuple[float, str]:
    """Return the sample rate over the second half of `step_count` steps, and a description of the hardware.

    The time includes batching, and any validations and checkpoints within those steps.
    """
    overrides = {"train.max_steps": step_count, "train.plain_epochs": 0, "train.patience": step_count}
    settings = resolve_training_settings(Settings(), preset, overrides)
    step_times = []

    def record_step_time(_progress: float, step: int, _loss: float) -> None:
        step_times.append((step, time.monotonic()))

    with tempfile.TemporaryDirectory() as temporary_directory:
        record = train_run(snapshot, Path(temporary_directory) / "run", settings, report=record_step_time)
    first_step, start_time = step_times[len(step_times) // 2]
    last_step, end_time = step_times[-1]
    return (last_step - first_step) * settings.train.batch_size / (end_time - start_time), record.progress.hardware


if __name__ == "__main__":
    main()
