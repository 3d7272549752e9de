"""Run the benchmarks and write docs/performance.md. Needs an idle machine; takes about an hour on two slow cores."""

import argparse
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import peers
import psutil
import serving
import tomlkit
from corpora import write_dialogue_copies
from features import SMALL_NETWORK_OVERRIDES
from interfaces import sample_test_histories, time_features
from measure import EMPATHFLOW_MODULE_ARGUMENTS, SOURCE_NAMES, measure_python_process, start_server_process
from pages import BENCHMARKS_DIRECTORY, RESULTS_DIRECTORY, load_results, write_pages

from empathflow import Workspace
from empathflow.cli.demo import SAMPLE_DIRECTORY, SAMPLE_FILE_NAMES

DATASET_NAMES = ("demo", "real", "cped", "tenfold")
BENCHMARK_NAMES = (*DATASET_NAMES, "server", "starting", "training", "replies", "serving", "mix", "dump", "million")
CPED_OVERRIDES = {
    "sources.conceptnet": "none",
    "sources.vad": "none",
    "sources.vectors": "train",
    "corpus.language": "zh",
    "corpus.train_files": ["cped-test*"],
    "corpus.test_files": ["cped-valid*"],
}


class BenchmarkRunner:
    """Runs the benchmarks in one workspace that is reset for each dataset, so that one Prefect UI serves them all."""

    def __init__(self, args: argparse.Namespace, temporary_directory: Path) -> None:
        self.args = args
        self.temporary_directory = temporary_directory
        self.workspace = Workspace(temporary_directory / "workspace")
        self.real_source_overrides = {f"sources.{name}": str(getattr(args, name).absolute()) for name in SOURCE_NAMES}

    def reset_workspace(self, overrides: dict[str, Any]) -> None:
        for directory_name in ("tables", "runs", "sweeps", "ratings"):
            shutil.rmtree(self.workspace.path / directory_name, ignore_errors=True)
        self.workspace.path.mkdir(parents=True, exist_ok=True)
        lines = (f"{key} = {tomlkit.item(value).as_string()}\n" for key, value in overrides.items())
        (self.workspace.path / "empathflow.toml").write_text("".join(lines), encoding="utf-8")

    def build_real_tables(self) -> Workspace:
        (self.workspace.path / "empathflow.toml").unlink(missing_ok=True)
        self.workspace.build(settings=self.real_source_overrides)
        return self.workspace

    def benchmark_features(self, dataset_name: str, ui_process: psutil.Process) -> dict[str, Any]:
        """Return the tables' row counts and each feature's resource usage by interface, for one dataset."""
        overrides = self.real_source_overrides
        if dataset_name == "demo":
            overrides = {f"sources.{name}": str(SAMPLE_DIRECTORY / file) for name, file in SAMPLE_FILE_NAMES.items()}
        elif dataset_name == "cped":
            overrides = CPED_OVERRIDES | {"sources.dialogues": str(self.args.cped.absolute())}
        elif dataset_name == "tenfold":
            copies_directory = self.temporary_directory / "copies"
            shutil.rmtree(copies_directory, ignore_errors=True)
            write_dialogue_copies(self.build_real_tables().table("utterances").collect(), copies_directory, 10)
            overrides = self.real_source_overrides | {"sources.dialogues": str(copies_directory)}
        self.reset_workspace(overrides | SMALL_NETWORK_OVERRIDES)
        usage_by_feature: dict[str, Any] = {}
        for title, interface, usage in time_features(self.workspace, ui_process, is_large=dataset_name == "tenfold"):
            usage_by_feature.setdefault(title, {})[interface] = usage
            print(
                f"{dataset_name}: {title}, {interface}: {usage.seconds:.3f} s, {usage.peak_memory_mib:.0f} MiB",
                flush=True,
            )
        return {"rows": {table["table"]: table["rows"] for table in self.workspace.tables()}, "costs": usage_by_feature}

    def ensure_default_run(self) -> Path:
        """Return the directory of a run with the default settings, and train it if it does not exist."""
        run_directory = self.args.run or self.temporary_directory / "run"
        if not run_directory.exists():
            measure_python_process(
                "-m", "empathflow.model.train", self.build_real_tables().path, run_directory, "--max-steps", 500
            )
        return run_directory.absolute()

    def ensure_full_size_dump(self) -> Path:
        """Return the path of the padded ConceptNet dump, and generate it if it does not exist."""
        path = self.args.dump or self.temporary_directory / "dump.csv.gz"
        if not path.exists():
            measure_python_process(BENCHMARKS_DIRECTORY / "full_size_dump.py", self.args.conceptnet, path)
        return path.absolute()

    def benchmark_mixed_requests(self) -> dict[str, Any]:
        workspace = self.build_real_tables()
        options = [f"--set={key}={value}" for key, value in SMALL_NETWORK_OVERRIDES.items()]
        shutil.rmtree(workspace.path / "runs" / "small", ignore_errors=True)
        measure_python_process(*EMPATHFLOW_MODULE_ARGUMENTS, "train", "-w", workspace.path, "--name", "small", *options)
        return serving.benchmark_mixed_requests(workspace, "small", sample_test_histories(workspace, 5000))

    def run_benchmark(self, name: str, ui_process: psutil.Process) -> Any:
        """Return the measurements of the benchmark `name`, which is one of `BENCHMARK_NAMES`."""
        if name in DATASET_NAMES:
            return self.benchmark_features(name, ui_process)
        build_tables = self.build_real_tables
        benchmarks: dict[str, Callable[[], Any]] = {
            "server": lambda: peers.benchmark_server_startup(Path(tempfile.mkdtemp(dir=self.temporary_directory))),
            "starting": lambda: peers.benchmark_cli_startup(build_tables(), self.ensure_default_run()),
            "training": lambda: peers.benchmark_training(build_tables()) | {"peer": self.args.peer_samples},
            "replies": lambda: (
                peers.benchmark_replies(build_tables(), self.ensure_default_run()) | {"peer": self.args.peer_ms}
            ),
            "serving": lambda: serving.benchmark_throughput(
                build_tables(), self.ensure_default_run(), sample_test_histories(self.workspace, 5000)
            ),
            "mix": self.benchmark_mixed_requests,
            "dump": lambda: peers.benchmark_full_dump(
                build_tables(), self.ensure_full_size_dump(), self.args.conceptnet
            ),
            "million": lambda: peers.benchmark_million_turns(build_tables(), self.temporary_directory),
        }
        return benchmarks[name]()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in SOURCE_NAMES:
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--cped", type=Path, required=True, help="a directory with cped-test.csv and cped-valid.csv")
    parser.add_argument("--run", type=Path, help="a run with the default settings. Default: train one for 500 steps")
    parser.add_argument("--dump", type=Path, help="full_size_dump.py's output for --conceptnet. Default: generate it")
    parser.add_argument(
        "--peer-samples", type=float, help="a peer's training samples per second, measured now. Default: no ratios"
    )
    parser.add_argument(
        "--peer-ms", type=float, help="a peer's milliseconds per reply, measured now. Default: no ratios"
    )
    parser.add_argument(
        "--scratch", type=Path, help="a new working directory. Pass it again to resume after an interrupt"
    )
    parser.add_argument(
        "--only",
        nargs="+",
        choices=BENCHMARK_NAMES,
        default=BENCHMARK_NAMES,
        help="run these, and keep the other results",
    )
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as temporary_directory:
        runner = BenchmarkRunner(args, (args.scratch or Path(temporary_directory)).absolute())
        checkpoint_path = runner.temporary_directory / "figures.json"
        machine = describe_machine()
        results = json.loads(checkpoint_path.read_bytes()) if checkpoint_path.exists() else {}
        with start_server_process("ui", "-w", runner.workspace.path) as (_, ui_process), runner.workspace.server():
            for name in args.only:
                if name in results:
                    continue
                measurements = runner.run_benchmark(name, ui_process)
                results[name] = {"machine": machine, "figures": measurements}
                checkpoint_path.write_text(json.dumps(results))
                print(name, "finished" if name in DATASET_NAMES else measurements, flush=True)
    rounded_results = json.loads(
        json.dumps({name: results[name] for name in args.only}), parse_float=lambda text: float(f"{float(text):.4g}")
    )
    (RESULTS_DIRECTORY / "performance.json").write_text(
        json.dumps(dict(load_results("performance")) | rounded_results) + "\n", encoding="utf-8"
    )
    write_pages()


def describe_machine() -> str:
    """Return the core count and the measured float32 matrix multiplication speed, as text."""
    import torch
    from torch.utils.benchmark import Timer

    matrix = torch.ones(1024, 1024)
    seconds = Timer("matrix @ matrix", globals={"matrix": matrix}, num_threads=torch.get_num_threads()).timeit(20).mean
    return f"{os.cpu_count()} cores, {2 * 1024**3 / seconds / 1e9:.0f} GFLOPS"


if __name__ == "__main__":
    main()
