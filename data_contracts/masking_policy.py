"""Comparison of the masking of two table versions, from their manifests."""

from collections.abc import Mapping
from typing import Any

from empathflow.data_contracts.settings import Settings
from empathflow.data_contracts.settings.corpus import CorpusSettings

CORPUS_TABLES = ("utterances", "rejects")
"""Every other table gets the corpus's text from these."""


def is_masking_enabled(manifest: Mapping[str, Any]) -> bool:
    return _get_corpus_settings(manifest).mask


def is_less_masked(old_manifest: Mapping[str, Any] | None, new_manifest: Mapping[str, Any]) -> bool:
    """Return whether the old tables may contain text that the new ones mask. None stands for a damaged manifest."""
    new_settings = _get_corpus_settings(new_manifest)
    if not new_settings.mask or not old_manifest:
        return new_settings.mask
    old_tables = old_manifest["tables"]
    new_tables = new_manifest["tables"]
    if all(old_tables[name]["digest"] == new_tables[name]["digest"] for name in CORPUS_TABLES):
        return False
    old_settings = _get_corpus_settings(old_manifest)
    return (
        not old_settings.mask
        # A step's version has no order: it is a digest of the code, or an integer in format 1.
        or old_tables["utterances"]["made_from"]["version"] != new_tables["utterances"]["made_from"]["version"]
        or bool(_get_exempt_words(old_settings) - _get_exempt_words(new_settings))
        or bool(set(new_settings.name_columns) - set(old_settings.name_columns))
        or old_settings.speaker_column != new_settings.speaker_column
        or old_settings.role_column != new_settings.role_column
    )


def _get_corpus_settings(manifest: Mapping[str, Any]) -> CorpusSettings:
    return Settings.from_record(manifest["settings"]).corpus


def _get_exempt_words(settings: CorpusSettings) -> set[str]:
    return {*settings.unmasked_words, *settings.speaker_roles, *settings.listener_roles}
