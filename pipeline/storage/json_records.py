"""Format and type validation of stored JSON records. Needs no third-party library."""

import json
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints, is_typeddict

from empathflow.data_contracts.errors import EmpathflowError


def read_versioned_json(path: Path, supported_format: int) -> Any:
    """Return the JSON record in `path`. Raise EmpathflowError if it is damaged or newer than `supported_format`."""
    try:
        record = json.loads(path.read_bytes())
        stored_format = int(record["format"])
    except (FileNotFoundError, ValueError, KeyError, TypeError, OverflowError) as error:
        raise EmpathflowError(
            f"{path} is missing or damaged. Restore it, or delete its directory and create that again."
        ) from error
    if stored_format > supported_format:
        raise create_newer_format_error(path, stored_format)
    return record


def create_newer_format_error(path: Path, stored_format: int) -> EmpathflowError:
    return EmpathflowError(f"{path} was written by a newer empathflow (format {stored_format}). Upgrade to read it.")


def validate_fields(record: dict[str, Any], record_class: Any, prefix: str = "") -> None:
    """Raise ValueError if a value of `record` does not have the type of its field in the dataclass `record_class`."""
    for field in fields(record_class):
        if field.name not in record:
            continue
        value = record[field.name]
        if is_dataclass(field.type) and isinstance(value, dict):
            validate_fields(value, field.type, f"{prefix}{field.name}.")
        elif not matches_type(value, field.type):
            raise ValueError(f"{prefix}{field.name} has the wrong type")


def matches_type(value: Any, annotation: Any) -> bool:
    """Return whether the decoded JSON `value` has the type `annotation`. An int also matches float."""
    if is_typeddict(annotation):
        field_types = get_type_hints(annotation)
        return (
            isinstance(value, dict)
            and annotation.__required_keys__ <= value.keys() <= field_types.keys()
            and all(matches_type(item, field_types[key]) for key, item in value.items())
        )
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Literal:
        return value in arguments
    if origin is UnionType:
        return any(matches_type(value, argument) for argument in arguments)
    if origin in (list, tuple):
        return isinstance(value, list) and all(matches_type(item, arguments[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(matches_type(item, arguments[1]) for item in value.values())
    return annotation is Any or type(value) is annotation or (annotation is float and type(value) is int)
