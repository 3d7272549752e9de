"""The base class of settings sections, and the function that declares a setting.

Sections are standard dataclasses, so that training does not need pydantic. Prefect's forms and the HTTP API still
validate them with pydantic, which reads a field's description and limits from its metadata.
"""

from dataclasses import field
from typing import Any, ClassVar, TypeVar

T = TypeVar("T")


def create_setting(default: T, description: str, **limits: float) -> T:
    return field(default=default, metadata={"description": description, **limits})


class SettingsSection:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}
