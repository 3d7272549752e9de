"""The settings sections of the deployments' forms.

No field has a default, so a run's parameters hold exactly the keys that were set, and each acts like `--set`.
"""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import TypeAdapter, WithJsonSchema

from empathflow.data_contracts.settings.build import KnowledgeSettings, SampleSettings, VocabularySettings
from empathflow.data_contracts.settings.corpus import CorpusSettings
from empathflow.data_contracts.settings.section import SettingsSection
from empathflow.data_contracts.settings.training import DecodingSettings, NetworkSettings, TrainSettings


def create_form_schema(section: type[SettingsSection]) -> WithJsonSchema:
    """Return the JSON schema of `section`, with its descriptions and limits but without its defaults."""
    schema = TypeAdapter(section).json_schema()
    schema["description"] += " An empty field follows empathflow.toml, or else the default."
    for field in schema["properties"].values():
        default = field.pop("default")
        if field.get("type") == "array" and default:
            field["description"] += f" Items replace the whole list, whose default is: {', '.join(default)}."
        for variant in field.get("anyOf", [field]):
            if variant["type"] == "boolean":
                variant["enum"] = [True, False]  # a toggle would show an unset value as false
    return WithJsonSchema(schema)


EMPTY_FORM: Mapping[str, Any] = {}

CorpusForm = Annotated[Mapping[str, Any], create_form_schema(CorpusSettings)]
KnowledgeForm = Annotated[Mapping[str, Any], create_form_schema(KnowledgeSettings)]
SampleForm = Annotated[Mapping[str, Any], create_form_schema(SampleSettings)]
VocabularyForm = Annotated[Mapping[str, Any], create_form_schema(VocabularySettings)]
TrainForm = Annotated[Mapping[str, Any], create_form_schema(TrainSettings)]
NetworkForm = Annotated[Mapping[str, Any], create_form_schema(NetworkSettings)]
DecodingForm = Annotated[Mapping[str, Any], create_form_schema(DecodingSettings)]
