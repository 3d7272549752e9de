import json
import logging
import re
import shutil
import subprocess
import sys
from importlib.metadata import packages_distributions, requires

import pytest

from empathflow.model import train as train_module
from empathflow.model.runs.record import RunRecord
from tests.support.synthetic import TINY_OVERRIDES, drop_unused_overrides, write_synthetic_snapshot

SET_OPTIONS = [f"--set={key}={value}" for key, value in drop_unused_overrides(TINY_OVERRIDES).items()]
HIDE_MODULES_SCRIPT = """
import runpy, sys

hidden_modules = set(sys.argv.pop(1).split(","))

class FilteringFinder:
    def __init__(self, finder):
        self.finder = finder
    def __getattr__(self, name):
        return getattr(self.finder, name)
    def find_spec(self, name, *arguments):
        return None if name.partition(".")[0] in hidden_modules else self.finder.find_spec(name, *arguments)

sys.meta_path[:] = map(FilteringFinder, sys.meta_path)
runpy.run_module("empathflow.model.train", run_name="__main__", alter_sys=True)
"""


def list_optional_modules():
    def normalize_name(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    distributions_by_module = {
        module: set(map(normalize_name, names)) for module, names in packages_distributions().items()
    }
    required = {"empathflow"}
    pending = {"torch", "numpy", "pyarrow", "safetensors"}
    while pending := (pending - required) & set().union(*distributions_by_module.values()):
        required |= pending
        pending = {
            normalize_name(requirement)
            for name in pending
            for requirement in requires(name) or []
            if "extra ==" not in requirement
        }
    return {
        module for module, names in distributions_by_module.items() if not names & required
    } - sys.stdlib_module_names


@pytest.fixture
def run_train_command(monkeypatch):
    """Return a function that runs `python -m empathflow.model.train` in this process."""
    monkeypatch.setattr(train_module, "log", logging.Logger("isolated"))

    def run_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["train", *map(str, arguments)])
        train_module.main()

    return run_main


def test_main_trains_usable_run_with_minimal_dependencies(sample_snapshot, tmp_path):
    hidden_modules = list_optional_modules()
    assert {"polars", "pydantic", "prefect", "rich", "tomlkit", "typer", "duckdb", "simplemma"} <= hidden_modules
    snapshot_directory = shutil.copytree(sample_snapshot.directory, tmp_path / "copied")
    arguments = [",".join(hidden_modules), snapshot_directory, tmp_path / "run", "--max-steps=10", *SET_OPTIONS]
    result = subprocess.run([sys.executable, "-c", HIDE_MODULES_SCRIPT, *arguments], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert re.search(r"Step 10: loss .*validation accuracy .*Finished at step 10", result.stderr, re.DOTALL)

    assert "NRC VAD" in (tmp_path / "run" / "LICENCES.md").read_text()

    shutil.rmtree(snapshot_directory)
    reply_arguments = ["reply", tmp_path / "run", "I am scared of the storm.", "--format", "json"]
    reply = json.loads(subprocess.check_output([sys.executable, "-m", "empathflow", *reply_arguments], cwd=tmp_path))
    assert reply["reply"]
    assert "fear" in reply["concepts"]


@pytest.mark.parametrize("working_directory", [".", "tables", "tables/000001"])
def test_main_applies_config_file_then_preset_then_options(run_train_command, tmp_path, monkeypatch, working_directory):
    write_synthetic_snapshot(tmp_path)
    config_text = (
        "[train]\nseed = 5\ncheckpoint_minutes = 7\nlabel_smoothing = 0.3\n[decoding]\n[knowledge]\nper_word = 1\n"
    )
    (tmp_path / "empathflow.toml").write_text(config_text)
    monkeypatch.chdir(tmp_path / working_directory)
    run_train_command(
        ".", tmp_path / "run", "--preset=paper", "--seed=6", "--max-steps=1", "--max-minutes=9", *SET_OPTIONS
    )
    record = RunRecord.read(tmp_path / "run")
    settings = record.settings.train
    assert settings.checkpoint_minutes == 7
    assert settings.label_smoothing == 0.1
    assert (settings.seed, settings.max_minutes) == (6, 9)
    assert (record.preset, record.progress.step) == ("paper", 1)


def test_main_resume_keeps_settings_and_changes_budget(run_train_command, synthetic_snapshot, tmp_path):
    run_train_command(
        synthetic_snapshot.directory, tmp_path, "--max-steps=1", *SET_OPTIONS
    )  # an existing empty directory is accepted
    with pytest.raises(SystemExit, match=r"started with train\.seed = 0"):
        run_train_command(synthetic_snapshot.directory, tmp_path, "--resume", "--max-steps=2", "--seed=1")
    run_train_command(synthetic_snapshot.directory, tmp_path, "--resume", "--set", "train.epochs=1")
    assert RunRecord.read(tmp_path).progress.step == 6


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--max-steps=0", "train.max_steps is '0': it must be at least 1."),
        ("--max-minutes=soon", "train.max_minutes is 'soon': it must be a number."),
        ("--set=train.epoch=2", "Did you mean 'train.epochs'?"),
        ("--set=width=2", "network.width"),
        ("--set=train.epochs", "has no value"),
        ("--set=knowledge.per_word=3", "Give it to `empathflow build`."),
        ("--preset=papre", "Did you mean 'paper'?"),
        ("--model=mk-egd", "Did you mean 'mk-edg'?"),
        ("--resume", "holds no run to resume"),
    ],
)
def test_main_reports_invalid_arguments_and_creates_no_run(
    run_train_command, synthetic_snapshot, tmp_path, option, message
):
    with pytest.raises(SystemExit, match=f"^Error: .*{re.escape(message)}"):
        run_train_command(synthetic_snapshot.directory, tmp_path / "run", option)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("text", ["[train", "[train]\nepochs = 0", "train = 3"])
def test_main_names_invalid_config_file(run_train_command, tmp_path, text):
    write_synthetic_snapshot(tmp_path)
    (tmp_path / "empathflow.toml").write_text(text)
    with pytest.raises(SystemExit, match=r"empathflow\.toml: "):
        run_train_command(tmp_path, tmp_path / "run")


def test_main_names_missing_tables(run_train_command, tmp_path):
    with pytest.raises(SystemExit, match="nowhere is not a directory"):
        run_train_command(tmp_path / "nowhere", tmp_path / "run")
