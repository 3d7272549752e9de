"""Resolves a run's settings: the model's defaults, the stored settings, a preset, then the caller's overrides."""

from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from empathflow.data_contracts.errors import EmpathflowError, create_unknown_name_error
from empathflow.data_contracts.settings import BUILD_SECTIONS, DEFAULT_SETTING_VALUES, Settings, flatten_mapping
from empathflow.data_contracts.settings.operations import Config
from empathflow.data_contracts.settings.training import PRESETS
from empathflow.data_contracts.settings.validation import apply_overrides
from empathflow.model.networks.registry import MODELS, get_model_spec

RESUME_OVERRIDABLE_KEYS = tuple(
    f"train.{name}"
    for name in ("epochs", "max_steps", "max_minutes", "patience", "device", "precision", "checkpoint_minutes")
)


def load_training_settings(workspace: Path, preset: str | None, overrides: Mapping[str, Any]) -> Settings:
    """Return the model's defaults, overridden by `empathflow.toml`, then by `preset`, then by `overrides`."""
    from empathflow.pipeline.storage.config_file import load_overrides  # not needed to read a run's record

    file_overrides = load_overrides(workspace)
    stored = apply_overrides(Config(), file_overrides).to_run_settings()
    return resolve_training_settings(stored, preset, overrides, explicit_keys=file_overrides)


def resolve_training_settings(
    stored: Settings, preset: str | None, overrides: Mapping[str, Any], *, explicit_keys: Collection[str] = ()
) -> Settings:
    """Return `stored` with the model's defaults applied to all but `explicit_keys`, then `preset`, then `overrides`."""
    model = _apply_preset_and_overrides(stored, preset, overrides).train.model
    spec = get_model_spec(model)
    if preset is not None and preset not in spec.presets:
        raise EmpathflowError(
            f"The {preset} preset is MK-EDG's, and does not apply to {model}, whose defaults are its paper's sizes. "
            "Omit --preset."
        )
    validate_setting_keys(model, flatten_mapping(overrides))
    defaults = {key: value for key, value in spec.default_settings.items() if key not in explicit_keys}
    return reset_unused_settings(_apply_preset_and_overrides(apply_overrides(stored, defaults), preset, overrides))


def validate_setting_keys(model: str, keys: Collection[str]) -> None:
    """Raise EmpathflowError if `model` does not use one of the settings in `keys`."""
    for key in get_model_spec(model).unused_settings:
        if key in keys:
            accepting_models = [name for name, spec in MODELS.items() if key in spec.accepted_settings]
            raise EmpathflowError(
                f"The model {model} does not use {key}. Omit it, or train one of: {', '.join(accepting_models)}."
            )


def reset_unused_settings(settings: Settings) -> Settings:
    """Return `settings` with each unused setting reset to the model's default, so that equivalent runs are equal."""
    if (spec := MODELS.get(settings.train.model)) is None:  # a run of an unregistered model can still be listed
        return settings
    defaults = {key: spec.default_settings.get(key, DEFAULT_SETTING_VALUES[key]) for key in spec.unused_settings}
    return apply_overrides(
        settings, {key: value for key, value in defaults.items() if settings.get_value(key) != value}
    )


def serialize_settings(settings: Settings) -> dict[str, dict[str, Any]]:
    """Return the sections to store in `run.json`: only the settings that the model uses, and no source paths."""
    sections = asdict(settings)
    del sections["sources"]
    for key in get_model_spec(settings.train.model).unused_settings:
        section, name = key.split(".")
        del sections[section][name]
    return sections


def _apply_preset_and_overrides(stored: Settings, preset: str | None, overrides: Mapping[str, Any]) -> Settings:
    if preset is not None and preset not in PRESETS:
        raise create_unknown_name_error("preset", preset, PRESETS)
    for key in overrides:
        if key.split(".")[0] in BUILD_SECTIONS:
            raise EmpathflowError(f"{key} is a build setting, not a training setting. Give it to `empathflow build`.")
    settings = apply_overrides(stored, {**PRESETS[preset or "default"], **overrides})
    if "train.epochs" in overrides and "train.max_steps" not in overrides:
        return apply_overrides(settings, {"train.max_steps": None})
    return settings


def resolve_resume_settings(recorded: Settings, preset: str | None, overrides: Mapping[str, Any]) -> Settings:
    """Return `recorded` with `overrides`, which may only change `RESUME_OVERRIDABLE_KEYS` or add fine-tuning."""
    settings = reset_unused_settings(_apply_preset_and_overrides(recorded, preset, overrides))
    validate_setting_keys(recorded.train.model, flatten_mapping(overrides))
    overridable_keys = (
        (*RESUME_OVERRIDABLE_KEYS, "train.fine_tuning")
        if recorded.train.fine_tuning == "none"
        else RESUME_OVERRIDABLE_KEYS
    )
    for key in ("train.model", *DEFAULT_SETTING_VALUES):
        if key not in overridable_keys and settings.get_value(key) != recorded.get_value(key):
            raise EmpathflowError(
                f"The run was started with {key} = {recorded.get_value(key)!r}, "
                f"and cannot resume with {settings.get_value(key)!r}. "
                f"Only these can change: {', '.join(RESUME_OVERRIDABLE_KEYS)}."
            )
    return settings
