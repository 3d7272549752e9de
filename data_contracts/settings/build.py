"""Settings that determine the contents of the tables."""

from dataclasses import dataclass

from empathflow.data_contracts.settings.section import SettingsSection, create_setting

OFFICIAL_SOURCE = "official"
BUNDLED_SOURCE = "bundled"
NO_SOURCE = "none"
TRAINED_SOURCE = "train"

EXCLUDED_RELATIONS = (
    "Antonym",
    "AtLocation",
    "CreatedBy",
    "DerivedFrom",
    "DistinctFrom",
    "EtymologicallyDerivedFrom",
    "EtymologicallyRelatedTo",
    "ExternalURL",
    "FormOf",
    "MadeOf",
    "NotCapableOf",
    "NotDesires",
    "NotHasProperty",
    "SymbolOf",
    "Synonym",
    "dbpedia",
)


@dataclass(frozen=True)
class SourceSettings(SettingsSection):
    """Locations of the input data. Each is a file, a directory, an archive or a URL."""

    dialogues: str = create_setting(
        OFFICIAL_SOURCE, "The dialogue corpus. `official` is EmpatheticDialogues.", min_length=1
    )
    conceptnet: str = create_setting(OFFICIAL_SOURCE, "The ConceptNet assertions dump, or `none`.", min_length=1)
    vad: str = create_setting(OFFICIAL_SOURCE, "The NRC VAD lexicon, or `none`.", min_length=1)
    vectors: str = create_setting(
        OFFICIAL_SOURCE,
        "Pretrained word vectors. `official` is GloVe 6B; `train` trains them on the corpus.",
        min_length=1,
    )
    block_list: str = create_setting(
        BUNDLED_SOURCE, "A list of words to exclude from concepts and replies, one per line.", min_length=1
    )


@dataclass(frozen=True)
class EncodingSettings(SettingsSection):
    """Text encoding of each source, as a Python codec name such as cp1252, utf-16 or gb18030."""

    dialogues: str = create_setting("utf-8", "Encoding of the corpus's text files.")
    conceptnet: str = create_setting("utf-8", "Encoding of the ConceptNet dump.")
    vad: str = create_setting("utf-8", "Encoding of the VAD lexicon.")
    vectors: str = create_setting("utf-8", "Encoding of the word vectors file.")
    block_list: str = create_setting("utf-8", "Encoding of the block list.")


@dataclass(frozen=True)
class KnowledgeSettings(SettingsSection):
    """Selection of the concepts that are added to a context graph."""

    min_confidence: float = create_setting(0.1, "Confidence that a ConceptNet edge must exceed to be kept.", ge=0, lt=1)
    excluded_relations: tuple[str, ...] = create_setting(
        EXCLUDED_RELATIONS, "ConceptNet relations to exclude, including their sub-relations."
    )
    per_word: int = create_setting(5, "Maximum number of concepts per word (the paper's K').", ge=0, le=1000)
    per_dialogue: int = create_setting(10, "Maximum number of concepts per context graph.", ge=0, le=1000)


@dataclass(frozen=True)
class SampleSettings(SettingsSection):
    """Length limits of the samples that are built from dialogues."""

    max_history_tokens: int = create_setting(
        512, "Maximum history length in tokens. The oldest tokens are removed.", ge=1, le=4096
    )
    max_response_tokens: int = create_setting(
        256, "Maximum response length in tokens. The last tokens are removed.", ge=1, le=4096
    )


@dataclass(frozen=True)
class VocabularySettings(SettingsSection):
    """Selection of the tokens in the vocabulary."""

    min_count: int = create_setting(2, "Minimum count of a token in the training split, unless it is a concept.", ge=1)
