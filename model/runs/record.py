"""Reads and writes `run.json`, and finds and lists runs. Imports no torch."""

import json
import logging
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, fields
from itertools import count
from pathlib import Path
from typing import Any

from empathflow.data_contracts.errors import EmpathflowError, create_unknown_name_error
from empathflow.data_contracts.settings import Settings
from empathflow.model.runs.record_validation import compute_record_checksum, validate_format_1_settings
from empathflow.pipeline.storage.filesystem import write_file_atomically
from empathflow.pipeline.storage.json_records import read_versioned_json, validate_fields
from empathflow.pipeline.storage.locks import acquire_file_lock, is_locked

log = logging.getLogger(__name__)

RUN_FORMAT_VERSION = 2
RUN_RECORD_FILE = "run.json"
WEIGHTS_FILE = "model.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"
RUN_LOCK_FILE = ".lock"
RUN_LICENSES_FILE = "LICENCES.md"
GRAPHS_FILE = "graphs.parquet"
SITUATION_GRAPHS_FILE = "situation_graphs.parquet"
TRAINING_DATA_FILES = (GRAPHS_FILE, SITUATION_GRAPHS_FILE)
"""The data files that an unfinished run links into its directory, so that it can resume after any rebuild."""
MAX_LOSS_POINTS = 400
LOCK_ATTEMPTS = 10
BUILD_ID_LENGTH = 8
PERPLEXITY_METRICS = ("perplexity", "perplexity_per_response")


@dataclass
class Progress:
    """The state of training. `--resume` uses the copy in the checkpoint, not the one in `run.json`."""

    step: int = 0
    seconds: float = 0.0
    validations: list[dict[str, float]] = field(default_factory=list)
    stage: int = 0
    stage_first_step: int = 0
    stage_first_second: float = 0.0
    stopped_by: str | None = None
    hardware: str = ""  # on which the latest steps ran
    recent_loss: float = 0.0
    losses: list[list[float]] = field(default_factory=list)  # evenly spaced [step, recent training loss]

    @classmethod
    def from_format_1(cls, stored: dict[str, Any], *, has_mapping: bool) -> "Progress":
        """Validate and migrate format-1 progress, in which DV-ERG's perplexity was given the true response emotion."""
        validate_fields(stored, cls, "progress.")
        progress = cls(**{record_field.name: stored[record_field.name] for record_field in fields(cls)})
        if progress.stopped_by not in (None, "epochs", "max_steps", "max_minutes", "patience"):
            raise ValueError(f"progress.stopped_by is {progress.stopped_by!r}")
        if not all(validation.keys() >= {"stage", "step", "loss"} for validation in progress.validations):
            raise ValueError("an entry of progress.validations lacks its stage, step or loss")
        if has_mapping:
            progress.validations = [
                {name: value for name, value in validation.items() if name not in PERPLEXITY_METRICS}
                for validation in progress.validations
            ]
        return progress

    @property
    def best_validation(self) -> dict[str, float] | None:
        """The current stage's validation with the lowest loss. Losses of different stages are not comparable."""
        stage_validations = (validation for validation in self.validations if validation["stage"] == self.stage)
        return min(stage_validations, key=lambda validation: validation["loss"], default=None)

    @property
    def is_at_best_step(self) -> bool:
        """Whether the latest weights are the best so far."""
        return bool(self.step) and (not self.best_validation or self.best_validation["step"] == self.step)

    def start_next_stage(self, seconds: float) -> None:
        self.stage += 1
        self.stopped_by = None
        self.stage_first_step = self.step
        self.stage_first_second = seconds

    def record_loss(self) -> None:
        """Add a point to the curve. The first point's step is the spacing, which doubles when the curve is full."""
        if not self.losses or self.step % self.losses[0][0] == 0:
            self.losses.append([self.step, round(self.recent_loss, 4)])
        if len(self.losses) > MAX_LOSS_POINTS:
            self.losses = self.losses[1::2]


@dataclass
class RunRecord:
    settings: Settings
    preset: str
    created: str
    graphs_digest: str
    vocabulary_size: int
    emotions: list[str]
    unknown_intensity: float
    progress: Progress
    mapping: dict[str, list[str]] = field(default_factory=dict)  # DV-ERG's emotion mapping
    pairs_dropped: int = 0  # the number of training pairs that `mapping` excludes
    pairs_digest: str | None = None
    digests: dict[str, str] = field(default_factory=dict)  # SHA-256 of each Parquet file; empty in format 1

    @classmethod
    def read(cls, run_directory: Path) -> "RunRecord":
        stored = read_versioned_json(run_directory / RUN_RECORD_FILE, RUN_FORMAT_VERSION)
        with translate_record_errors(run_directory / RUN_RECORD_FILE):
            checksum = stored.pop("checksum", None)
            if stored["format"] == 1 and checksum is None:
                return cls._parse_format_1(stored)
            if checksum != compute_record_checksum(stored):
                raise ValueError("its checksum does not match")
            del stored["format"]
            settings = _parse_settings(stored.pop("settings"))
            progress = Progress(**stored.pop("progress"))
            return cls(settings=settings, progress=progress, **stored)

    @classmethod
    def _parse_format_1(cls, stored: dict[str, Any]) -> "RunRecord":
        validate_fields(stored, cls)
        values = {
            record_field.name: stored[record_field.name]
            for record_field in fields(cls)
            if record_field.name != "digests"
        }
        validate_format_1_settings(values["settings"])
        values["settings"] = _parse_settings(values["settings"])
        values["progress"] = Progress.from_format_1(values["progress"], has_mapping=bool(values["mapping"]))
        return cls(**values)

    def write(self, run_directory: Path) -> None:
        from empathflow.model.runs.settings import serialize_settings

        stored = {"format": RUN_FORMAT_VERSION, **asdict(self), "settings": serialize_settings(self.settings)}
        stored["checksum"] = compute_record_checksum(stored)
        with write_file_atomically(run_directory / RUN_RECORD_FILE) as temporary_path:
            temporary_path.write_text(json.dumps(stored, indent=2), encoding="utf-8")


def create_corrupt_file_error(path: Path, reason: object, hint: str = "Restore it from a copy") -> EmpathflowError:
    return EmpathflowError(f"{path} is missing or damaged ({reason}). {hint}.")


@contextmanager
def translate_record_errors(path: Path) -> Iterator[None]:
    """Translate errors in parsing the JSON stored in `path` to EmpathflowError."""
    try:
        yield
    except KeyError as error:
        raise create_corrupt_file_error(path, f"the key {error} is missing") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise create_corrupt_file_error(path, error) from error


def acquire_run_lock(run_directory: Path, exit_stack: ExitStack) -> None:
    """Lock the run until `exit_stack` closes. Retry, because listing or cleaning up runs takes the lock briefly."""
    for _ in range(LOCK_ATTEMPTS):
        try:
            exit_stack.enter_context(acquire_file_lock(run_directory / RUN_LOCK_FILE, wait=False))
        except BlockingIOError:
            time.sleep(0.05)
        else:
            return
    raise EmpathflowError(f"The run {run_directory} is being trained by another process.")


def choose_run_directory(workspace: Path, name: str | None, model: str) -> Path:
    """Return a new run's directory: `name`, or else the first unused one of `model`, `model-2`, ..."""
    runs_directory = workspace / "runs"
    if name is None:
        names = (model if number == 1 else f"{model}-{number}" for number in count(1))
        return next(runs_directory / name for name in names if not (runs_directory / name).exists())
    if (runs_directory / validate_name(name)).exists():
        raise create_run_exists_error(runs_directory / name)
    return runs_directory / name


def validate_name(name: str, kind: str = "run") -> str:
    if not re.fullmatch(r"\w[\w.-]{0,79}", name):
        raise EmpathflowError(
            f"{name!r} cannot name a {kind}. Use up to 80 letters, digits, dots, dashes and underscores."
        )
    return name


def create_run_exists_error(run_directory: Path) -> EmpathflowError:
    return EmpathflowError(
        f"The run {run_directory} already exists. Continue it with --resume, choose another --name, or delete it."
    )


def list_run_directories(workspace: Path) -> list[Path]:
    return sorted(record.parent for record in (workspace / "runs").glob(f"[!.]*/{RUN_RECORD_FILE}"))


def find_run(workspace: Path, run: str | Path) -> Path:
    """Return the directory of `run`, which is a name in `workspace` or a path."""
    for run_directory in (workspace / "runs" / run, Path(run).expanduser()):
        if (run_directory / RUN_RECORD_FILE).is_file():
            return run_directory.absolute()
    if "/" in str(run):
        raise create_not_a_run_error(Path(run))
    if not (run_directories := list_run_directories(workspace)):
        raise EmpathflowError(
            f"{workspace} has no runs yet. Run `empathflow train`, or select another workspace with -w."
        )
    raise create_unknown_name_error(
        f"run in {workspace}:", str(run), (run_directory.name for run_directory in run_directories)
    )


def create_not_a_run_error(run_directory: Path) -> EmpathflowError:
    return EmpathflowError(f"{run_directory} is not a run directory: it has no {RUN_RECORD_FILE}.")


def find_latest_run(workspace: Path) -> Path:
    if not (run_directories := list_run_directories(workspace)):
        raise EmpathflowError(f"{workspace} has no run to resume. Omit --resume to start one.")
    return max(run_directories, key=lambda run_directory: (run_directory / RUN_RECORD_FILE).stat().st_mtime_ns)


def summarize_run(run_directory: Path) -> dict[str, Any]:
    """Return a row of `empathflow runs`, with the validation metrics of the best weights."""
    try:
        record = RunRecord.read(run_directory)
    except EmpathflowError as error:
        log.warning("%s", error)
        return {"run": run_directory.name, "status": "unreadable", "error": str(error)}
    progress = record.progress
    best_validation = progress.best_validation or {}
    unfinished_status = "training" if is_locked(run_directory / RUN_LOCK_FILE) else "interrupted"
    return {
        "run": run_directory.name,
        "model": record.settings.train.model,
        "status": "finished" if progress.stopped_by else unfinished_status,
        "steps": progress.step,
        "minutes": progress.seconds / 60,
        "valid_accuracy": best_validation.get("accuracy"),
        "valid_perplexity": best_validation.get("perplexity"),
        "build": record.graphs_digest[:BUILD_ID_LENGTH],
        "created": record.created,
    }


def _parse_settings(stored_settings: dict[str, Any]) -> Settings:
    from empathflow.model.runs.settings import reset_unused_settings  # imports the model registry

    return reset_unused_settings(Settings.from_record(stored_settings))
