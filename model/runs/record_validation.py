"""Damage detection for `run.json`: a checksum, or in format 1, which has none, its keys, types and limits."""

import hashlib
import json
from typing import Any

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import Settings
from empathflow.data_contracts.settings.validation import apply_overrides

FORMAT_1_SETTING_COUNTS = {
    "encodings": 5,
    "corpus": 24,
    "knowledge": 4,
    "samples": 2,
    "vocabulary": 1,
    "network": 18,
    "train": 23,
    "decoding": 11,
}
"""The number of keys that format 1 stored in each section. A missing key would silently take its default."""


def compute_record_checksum(stored: dict[str, Any]) -> str:
    """Return the SHA-256 of a record's content, independent of key order and indentation."""
    return hashlib.sha256(json.dumps(stored, sort_keys=True).encode()).hexdigest()


def validate_format_1_settings(sections: dict[str, dict[str, Any]]) -> None:
    """Raise ValueError if a setting is missing or outside its limits."""
    for section, key_count in FORMAT_1_SETTING_COUNTS.items():
        if len(sections.get(section, ())) < key_count:
            raise ValueError(f"settings.{section} lacks a key")
    try:
        apply_overrides(Settings(), sections)
    except EmpathflowError as error:
        raise ValueError(str(error).removesuffix(".")) from error
