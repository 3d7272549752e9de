"""Declarations of all settings, with their defaults, limits and descriptions."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from operator import attrgetter
from typing import Any

from empathflow.data_contracts.settings.build import (
    EncodingSettings,
    KnowledgeSettings,
    SampleSettings,
    SourceSettings,
    VocabularySettings,
)
from empathflow.data_contracts.settings.corpus import CorpusSettings
from empathflow.data_contracts.settings.section import SettingsSection
from empathflow.data_contracts.settings.training import DecodingSettings, NetworkSettings, TrainSettings

CONFIG_FILE_NAME = "empathflow.toml"


@dataclass(frozen=True)
class Settings(SettingsSection):
    sources: SourceSettings = field(default_factory=SourceSettings)
    encodings: EncodingSettings = field(default_factory=EncodingSettings)
    corpus: CorpusSettings = field(default_factory=CorpusSettings)
    knowledge: KnowledgeSettings = field(default_factory=KnowledgeSettings)
    samples: SampleSettings = field(default_factory=SampleSettings)
    vocabulary: VocabularySettings = field(default_factory=VocabularySettings)
    network: NetworkSettings = field(default_factory=NetworkSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    decoding: DecodingSettings = field(default_factory=DecodingSettings)

    @classmethod
    def from_record(cls, record: dict[str, dict[str, Any]]) -> "Settings":
        """Return the settings in `record`, which were validated when stored. A missing key has its default."""
        defaults = cls()
        sections = {
            name: type(getattr(defaults, name))(
                **{key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}
            )
            for name, values in record.items()
        }
        return cls(**sections)

    def get_value(self, key: str) -> Any:
        """Return the value of a dotted key, such as `knowledge.per_word`, or a whole section."""
        return attrgetter(key)(self)


def flatten_mapping(sections: Mapping[str, Any]) -> dict[str, Any]:
    """Return `sections` with dotted keys: `{"a": {"b": 1}}` becomes `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for name, value in sections.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{key}": item for key, item in flatten_mapping(value).items()}
        else:
            flat[name] = value
    return flat


DEFAULT_SETTING_VALUES = flatten_mapping(asdict(Settings()))
BUILD_SECTIONS = ("sources", "encodings", "corpus", "knowledge", "samples", "vocabulary")
RUN_SECTIONS = ("network", "train", "decoding")
