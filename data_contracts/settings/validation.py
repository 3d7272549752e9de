"""Validates overrides against the settings' declarations, without pydantic, which a training machine may lack."""

import math
import operator
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields, replace
from types import NoneType
from typing import Any, Literal, TypeVar, get_args, get_origin

from empathflow.data_contracts.errors import EmpathflowError, create_unknown_name_error
from empathflow.data_contracts.settings import DEFAULT_SETTING_VALUES, Settings, flatten_mapping
from empathflow.data_contracts.settings.operations import NAMED_SECTIONS

SettingsT = TypeVar("SettingsT", bound=Settings)

CONSTRAINTS = {
    "ge": (operator.ge, "at least {}"),
    "gt": (operator.gt, "above {}"),
    "le": (operator.le, "at most {}"),
    "lt": (operator.lt, "below {}"),
    "min_length": (lambda text, min_length: len(text) >= min_length, "a non-empty string"),
}
BOOLEAN_STRINGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def parse_overrides(overrides: Iterable[str] | None) -> dict[str, str]:
    """Return the value for each key of the `KEY=VALUE` arguments of `--set`."""
    pairs = [override.partition("=") for override in overrides or []]
    for key, equals, _ in pairs:
        if not equals:
            raise EmpathflowError(f"--set {key} has no value. Use --set section.key=value.")
    return {key.strip(): value.strip() for key, _, value in pairs}


def apply_overrides(settings: SettingsT, overrides: Mapping[str, Any]) -> SettingsT:
    """Return `settings` with `overrides`, whose keys are dotted or nested. A value may be a string, as in `--set`."""
    for key, raw_value in flatten_mapping(overrides).items():
        section, *path = key.split(".")
        old_section = vars(settings).get(section)
        if isinstance(old_section, dict):
            name = (path or ["NAME"])[0]
            section_class = NAMED_SECTIONS[section]
            if key not in (known_keys := [f"{section}.{name}.{field.name}" for field in fields(section_class)]):
                raise create_unknown_name_error("setting", key, known_keys)
            new_section: Any = old_section | {
                name: _replace_field(old_section.get(name, section_class()), key, raw_value)
            }
        elif old_section and len(path) == 1 and path[0] in vars(old_section):
            new_section = _replace_field(old_section, key, raw_value)
        elif (
            path and old_section is None and not any(path[-1] == name.split(".")[1] for name in DEFAULT_SETTING_VALUES)
        ):
            raise create_unknown_name_error("settings section", section, vars(settings))
        else:
            raise create_unknown_setting_error(key, flatten_mapping(asdict(settings)))
        settings = replace(settings, **{section: new_section})
    return settings


def create_unknown_setting_error(key: str, known_keys: Iterable[str]) -> EmpathflowError:
    """Return the error for `key`. It suggests the same name in another section first, which is the usual mistake."""
    return create_unknown_name_error(
        "setting", key, [other for other in known_keys if other.split(".")[-1] == key.split(".")[-1]] or known_keys
    )


def _replace_field(section: Any, key: str, raw_value: Any) -> Any:
    (field,) = (field for field in fields(section) if field.name == key.split(".")[-1])
    try:
        value = _convert_value(raw_value, field.type)
        for name, (predicate, requirement) in CONSTRAINTS.items():
            if value is not None and name in field.metadata and not predicate(value, field.metadata[name]):
                raise ValueError(requirement.format(field.metadata[name]))
    except ValueError as error:
        raise EmpathflowError(f"{key} is {raw_value!r}: it must be {error}.") from error
    return replace(section, **{field.name: value})


def _convert_value(raw_value: Any, value_type: Any) -> Any:
    """Return `raw_value` as `value_type`, or raise a ValueError that describes the expected value."""
    options = get_args(value_type)
    if get_origin(value_type) is Literal:
        if raw_value not in options:
            raise ValueError(f"one of {', '.join(options)}")
        return raw_value
    if get_origin(value_type) is tuple:
        if isinstance(raw_value, str):
            return tuple(name for part in raw_value.split(",") if (name := part.strip(" []\"'")))
        if not isinstance(raw_value, list | tuple) or not all(isinstance(item, str) for item in raw_value):
            raise ValueError("a list of strings")
        return tuple(raw_value)
    if NoneType in options:
        return None if str(raw_value).lower() == "none" else _convert_value(raw_value, options[0])
    if value_type is bool:
        if str(raw_value).lower() not in BOOLEAN_STRINGS:
            raise ValueError("true or false")
        return BOOLEAN_STRINGS[str(raw_value).lower()]
    if value_type is str:
        text = raw_value.get_secret_value() if hasattr(raw_value, "get_secret_value") else raw_value
        if not isinstance(text, str):
            raise ValueError("a string")
        return text
    try:
        number = math.nan if isinstance(raw_value, bool) else float(raw_value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number) or (value_type is int and not number.is_integer()):
        raise ValueError("an integer" if value_type is int else "a number")
    return value_type(number)
