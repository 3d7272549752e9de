"""Resolves a sweep request to its runs. Imports no Prefect, so errors are reported at once."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from empathflow.data_contracts.codes import SPLITS
from empathflow.data_contracts.errors import EmpathflowError, create_unknown_name_error
from empathflow.data_contracts.settings import BUILD_SECTIONS, DEFAULT_SETTING_VALUES, Settings
from empathflow.data_contracts.settings.training import DecodingSettings
from empathflow.data_contracts.settings.validation import apply_overrides, create_unknown_setting_error
from empathflow.model.data.emotion_pairs import find_current_mapping
from empathflow.model.networks.registry import get_model_spec
from empathflow.model.runs import record as runs
from empathflow.model.runs.settings import load_training_settings
from empathflow.pipeline.build.plan import is_up_to_date
from empathflow.pipeline.storage.config_file import load_config, redact_url_credentials
from empathflow.pipeline.storage.config_writer import collect_build_overrides
from empathflow.pipeline.storage.versions import TableSnapshot, open_current_snapshot

MAX_RUNS = 1000
RUN_CONFLICT_HINT = "Give the sweep another --name, or delete that run."
IGNORED_SETTING_PREFIXES = ("sources.", "decoding.", "train.device", "train.checkpoint_minutes")


@dataclass(frozen=True)
class SweepPoint:
    """One value of the swept setting. `runs` has each seed's run directory and settings."""

    value: str
    build_overrides: dict[str, Any]
    runs: list[tuple[Path, Settings]]
    decoding: DecodingSettings


@dataclass(frozen=True)
class SweepJob:
    directory: Path
    setting_key: str
    points: list[SweepPoint]
    preset: str
    split: str


def create_sweep_job(
    workspace: Path,
    key: str,
    values: Sequence[object],
    name: str | None,
    seeds: int,
    preset: str | None,
    training_overrides: Mapping[str, Any],
    split: str,
) -> SweepJob:
    snapshot = open_current_snapshot(workspace)
    if key not in DEFAULT_SETTING_VALUES:
        raise create_unknown_setting_error(key, DEFAULT_SETTING_VALUES)
    if split not in SPLITS:
        raise create_unknown_name_error("split", split, SPLITS)
    if key in training_overrides or (key == "train.seed" and seeds > 1):
        raise EmpathflowError(f"{key} is what the sweep varies. Remove the other option that sets it.")
    if not 0 < len(values) * seeds <= MAX_RUNS:
        raise EmpathflowError(
            f"The sweep has {len(values)} values and {seeds} seeds. "
            f"Pass at least one value and one seed, for at most {MAX_RUNS:,} runs in total."
        )
    section = key.split(".")[0]
    name = runs.validate_name(name or key.split(".")[1])
    config = load_config(workspace)
    points = []
    if section in BUILD_SECTIONS and not is_up_to_date(workspace, config):
        raise EmpathflowError("A source or setting has changed since the last build. Run `empathflow build` first.")

    for raw_value in values:
        value = ",".join(raw_value) if isinstance(raw_value, list | tuple) else str(raw_value)
        redacted_value = redact_url_credentials(value)
        build_overrides = collect_build_overrides(workspace, {}, {key: value}) if section in BUILD_SECTIONS else {}
        build_settings = apply_overrides(snapshot.settings, build_overrides)
        overrides = (
            _select_model_overrides(value, values, training_overrides) if key == "train.model" else training_overrides
        )
        value_override = {} if build_overrides else {key: value}
        point_settings = load_training_settings(workspace, preset, {**overrides, **value_override})
        build_sections = {section_name: getattr(build_settings, section_name) for section_name in BUILD_SECTIONS}
        point_settings = replace(point_settings, **build_sections)
        training_settings = point_settings
        stem = f"{name}-{re.sub(r'[^A-Za-z0-9.-]+', '_', redacted_value)[-40:]}"
        if section == "decoding":  # every value can use the same weights
            default_decoding = load_training_settings(workspace, preset, training_overrides).decoding
            training_settings = replace(point_settings, decoding=default_decoding)
            stem = name
        first_seed = training_settings.train.seed
        seed_runs = []
        for seed in range(first_seed, first_seed + seeds):
            run_name = runs.validate_name(f"{stem}-seed{seed}" if seed > first_seed else stem)
            seed_runs.append((workspace / "runs" / run_name, apply_overrides(training_settings, {"train.seed": seed})))
        points.append(SweepPoint(redacted_value, build_overrides, seed_runs, point_settings.decoding))
    if len({(point.runs[0][0], point.decoding) for point in points}) < len(points):
        raise EmpathflowError(f"Two values of {key} are equal, or would give their runs the same name. Remove one.")
    for point in points:
        for run_directory, settings in point.runs:
            _validate_existing_run(run_directory, settings, snapshot)
    return SweepJob(workspace / "sweeps" / name, key, points, preset or "default", split)


def _select_model_overrides(model: str, swept_models: Sequence[object], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `overrides` without the keys that only other swept models use.

    A key that no swept model uses is kept, so that validation reports it.
    """
    used_keys = {key for name in swept_models for key in get_model_spec(str(name)).accepted_settings}
    skipped_keys = used_keys - get_model_spec(model).accepted_settings
    return {key: value for key, value in overrides.items() if key not in skipped_keys}


def _validate_existing_run(run_directory: Path, settings: Settings, snapshot: TableSnapshot) -> None:
    """Raise EmpathflowError if `run_directory` holds a run that differs from the one that the sweep would train."""
    if not run_directory.exists():
        return
    record = runs.RunRecord.read(run_directory)
    recorded_settings = record.settings
    if record.mapping:
        current_mapping = find_current_mapping(run_directory.parents[1], snapshot, record.emotions)
        if current_mapping not in (None, record.mapping):
            raise EmpathflowError(
                f"The run {run_directory.name} exists with another emotion mapping.\n{RUN_CONFLICT_HINT}"
            )
    for key in ("train.model", *DEFAULT_SETTING_VALUES):
        if not key.startswith(IGNORED_SETTING_PREFIXES) and recorded_settings.get_value(key) != settings.get_value(key):
            raise EmpathflowError(
                f"The run {run_directory.name} exists with {key} = {recorded_settings.get_value(key)!r}, "
                f"not {settings.get_value(key)!r}.\n{RUN_CONFLICT_HINT}"
            )
