"""Saving of command-line overrides to `empathflow.toml`, so that later commands use them."""

import os
from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from empathflow.data_contracts.settings import CONFIG_FILE_NAME, Settings, flatten_mapping
from empathflow.data_contracts.settings.build import BUNDLED_SOURCE, NO_SOURCE, OFFICIAL_SOURCE, TRAINED_SOURCE
from empathflow.pipeline.storage.config_file import is_url, read_config_text, redact_url_credentials
from empathflow.pipeline.storage.filesystem import write_file_atomically
from empathflow.pipeline.storage.local_paths import parse_local_path
from empathflow.pipeline.storage.locks import acquire_file_lock

LABELED_BY_KEY = "corpus.labelled_by"


def collect_build_overrides(workspace: Path, sources: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `sources` and `settings` of `build` by dotted key, with paths normalized for storage."""
    overrides = flatten_mapping(settings) | {
        f"sources.{name}": location for name, location in sources.items() if location is not None
    }
    if "/" in str(overrides.get(LABELED_BY_KEY, "")):  # a run directory, not a run name
        overrides[LABELED_BY_KEY] = normalize_source_path(str(overrides[LABELED_BY_KEY]), workspace, LABELED_BY_KEY)
    return {
        key: normalize_source_path(str(value), workspace, key) if key.startswith("sources.") else value
        for key, value in overrides.items()
    }


def normalize_source_path(location: str, workspace: Path, argument_name: str = "The path") -> object:
    """Return `location` as it is stored: relative if it is in `workspace`, which can then be moved, else absolute."""
    if redact_url_credentials(location) != location:
        from pydantic import SecretStr

        return SecretStr(location)  # which Prefect masks among a flow's parameters
    if location in (OFFICIAL_SOURCE, BUNDLED_SOURCE, NO_SOURCE, TRAINED_SOURCE, "") or is_url(location):
        return location
    path = Path(os.path.normpath(parse_local_path(location, argument_name).absolute()))
    return f"./{path.relative_to(workspace)}" if path.is_relative_to(workspace) else str(path)


def save_overrides(workspace: Path, settings: Settings, keys: Collection[str]) -> None:
    """Write the values of `keys`, preserving the file's other lines, comments and permissions.

    If a value is a URL with credentials, the file's mode becomes 0o600.
    """
    if not keys:
        return
    path = workspace / CONFIG_FILE_NAME
    values = flatten_mapping(asdict(settings))
    new_values = {key: values[key] for key in keys}
    has_secret = any(redact_url_credentials(str(value)) != str(value) for value in new_values.values())
    with acquire_file_lock(workspace / "tables" / ".settings.lock"):
        old_text = read_config_text(workspace)
        new_text = _update_toml(old_text, new_values)
        if new_text != old_text:
            with write_file_atomically(path) as temporary_path:
                temporary_path.touch(0o600 if has_secret or path.exists() else 0o666)
                if path.exists() and not has_secret:
                    temporary_path.chmod(path.stat().st_mode)
                temporary_path.write_text(new_text, encoding="utf-8")


def _update_toml(text: str, values: Mapping[str, Any]) -> str:
    import tomlkit

    document = tomlkit.parse(text)
    for key, value in values.items():
        *sections, name = key.split(".")
        table: Any = document
        for depth, section in enumerate(sections, 1):
            table = table.setdefault(section, tomlkit.table(is_super_table=depth < len(sections)))
        table[name] = "none" if value is None else value  # an absent key would get the default of the model
    return tomlkit.dumps(document)
