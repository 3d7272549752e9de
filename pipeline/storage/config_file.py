"""Loading of a workspace's settings. `--set` overrides `empathflow.toml`, which overrides the defaults."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import CONFIG_FILE_NAME, flatten_mapping
from empathflow.data_contracts.settings.operations import Config
from empathflow.data_contracts.settings.validation import apply_overrides


def load_config(workspace: Path, overrides: Mapping[str, Any] | None = None) -> Config:
    return apply_overrides(apply_overrides(Config(), load_overrides(workspace)), overrides or {})


def load_overrides(workspace: Path) -> dict[str, Any]:
    """Return the validated values that `empathflow.toml` sets, by dotted key, even those that equal a default."""
    try:
        overrides = flatten_mapping(tomllib.loads(read_config_text(workspace)))
        apply_overrides(Config(), overrides)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise EmpathflowError(f"{workspace / CONFIG_FILE_NAME}: not valid TOML: {error}") from error
    except EmpathflowError as error:
        raise EmpathflowError(f"{workspace / CONFIG_FILE_NAME}: {error}") from error
    return overrides


def read_config_text(workspace: Path) -> str:
    return path.read_text(encoding="utf-8-sig") if (path := workspace / CONFIG_FILE_NAME).exists() else ""


def is_url(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def redact_url_credentials(location: str) -> str:
    """Return `location` in a form that is safe to display: a URL without its user, password and query."""
    return re.sub(r"(?<=://)[^/?#]*@|\?[^#]*", "", location) if is_url(location) else location
