"""`ModelSpec`, the description of a model for code outside this package. Imports no torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import DEFAULT_SETTING_VALUES, RUN_SECTIONS, Settings
from empathflow.data_contracts.settings.training import PRESETS, NetworkSettings
from empathflow.model.interfaces import EmotionClassifier

if TYPE_CHECKING:
    from empathflow.model.data.graph_batches import GraphDataset
    from empathflow.model.data.text_batches import PromptEncoder
    from empathflow.model.networks.network import Network
    from empathflow.pipeline.graphs.knowledge import Knowledge


def create_setting_keys(**names_by_section: str) -> frozenset[str]:
    """Return the dotted keys for each section's space-separated setting names."""
    return frozenset(f"{section}.{name}" for section, names in names_by_section.items() for name in names.split())


RUN_SETTING_KEYS = tuple(key for key in DEFAULT_SETTING_VALUES if key.split(".")[0] in RUN_SECTIONS)
BASE_SETTINGS = create_setting_keys(
    network="width common_words dropout word_dropout",
    train="model device precision seed epochs max_steps max_minutes batch_size schedule learning_rate warmup_steps "
    "weight_decay max_gradient_norm plain_epochs patience checkpoint_minutes",
)
EMOTION_SETTINGS = create_setting_keys(network="ngrams", train="emotion_smoothing situations emotion_weight")


class InputFormat(NamedTuple):
    """The classes that collate a model family's batches, as `module:class` paths in `model/data/`."""

    dataset_path: str  # from the stored graphs
    encoder_path: str  # from prompts


GRAPH_INPUTS = InputFormat("graph_batches:GraphDataset", "text_batches:GraphEncoder")
QUESTION_INPUTS = InputFormat("question_batches:QuestionDataset", "text_batches:QuestionEncoder")


@dataclass(frozen=True)
class ModelSpec:
    """A model's description, with a classifier's defaults. Its network defines the loss, stages and optimizers."""

    network_path: str  # `module:class` in this package, imported on first use
    protocol: type = EmotionClassifier  # the interface that a loaded run's `model` implements
    accepted_settings: frozenset[str] = BASE_SETTINGS | EMOTION_SETTINGS
    default_settings: Mapping[str, Any] = field(default_factory=dict)  # where they differ from the global defaults
    presets: tuple[str, ...] = tuple(PRESETS)
    required_tables: tuple[str, ...] = ()  # derived tables
    requires_labels: bool = True  # in the `graphs` table
    inputs: InputFormat = GRAPH_INPUTS
    default_judges: tuple[str, ...] = ()  # the models whose best runs judge its replies

    @property
    def unused_settings(self) -> list[str]:
        return [key for key in RUN_SETTING_KEYS if key not in self.accepted_settings]

    def get_network_class(self) -> type[Network]:
        return cast("type[Network]", resolve_name(f"{__package__}.{self.network_path}"))

    def get_dataset_class(self) -> type[GraphDataset]:
        return cast("type[GraphDataset]", resolve_name(f"empathflow.model.data.{self.inputs.dataset_path}"))

    def create_network(self, settings: NetworkSettings, vocabulary_size: int, emotion_count: int) -> Network:
        return self.get_network_class()(settings, vocabulary_size, emotion_count)

    def create_prompt_encoder(self, settings: Settings, knowledge: Knowledge, emotions: list[str]) -> PromptEncoder:
        encoder_class = resolve_name(f"empathflow.model.data.{self.inputs.encoder_path}")
        return cast("PromptEncoder", encoder_class(settings.samples, knowledge, emotions))

    def validate_labels(self, model: str, load_emotions: Callable[[], list[str]]) -> None:
        """Raise EmpathflowError if the model trains on emotion labels and `load_emotions` returns none."""
        if self.requires_labels and not load_emotions():
            raise EmpathflowError(
                f"{model} learns from emotion labels, and the training split has none.\n"
                "Build with labels or a labeller, or train a model that needs none: transformer or s2sa."
            )
