"""Settings for reading a custom corpus."""

from dataclasses import dataclass

from empathflow.data_contracts.settings.section import SettingsSection, create_setting

NO_COLUMN = "none"
LANGUAGE_KEY = "corpus.language"


@dataclass(frozen=True)
class CorpusSettings(SettingsSection):
    """Parsing of a custom corpus. An empty column setting detects the column by name; `none` disables the column."""

    language: str = create_setting(
        "en", "ISO 639-1 code, which selects ConceptNet's edges, the tokeniser, stop words and lemmas."
    )
    dialogue_column: str = create_setting("", "Column of dialogue IDs.")
    text_column: str = create_setting("", "Column of message texts.")
    speaker_column: str = create_setting("", "Column of authors: a name, an ID or a role.")
    role_column: str = create_setting("", "Column of authors' roles, such as customer or agent.")
    order_column: str = create_setting("", "Column of numbers or times to sort by. Without one, file order is kept.")
    emotion_column: str = create_setting(
        "", "Column of emotion labels: per turn if they vary within any dialogue, otherwise per dialogue."
    )
    turn_emotion_column: str = create_setting("", "Column of per-turn labels, whether or not they vary.")
    dialogue_emotion_column: str = create_setting(
        "", "Column of per-dialogue labels. A dialogue's first label is used."
    )
    situation_column: str = create_setting("", "Column that describes each dialogue's situation.")
    split_column: str = create_setting("", "Column of split names: train, valid or test.")
    speaker_roles: tuple[str, ...] = create_setting(
        (), "Additional roles or names that identify the speaker, to whom the model replies."
    )
    listener_roles: tuple[str, ...] = create_setting(
        (), "Additional roles or names that identify a listener, on whose replies the model is trained."
    )
    neutral_labels: tuple[str, ...] = create_setting(
        ("neutral", "no emotion", "no_emotion", "none", "中性"),
        "Labels that any other label overrides when rows merge into a turn.",
    )
    train_files: tuple[str, ...] = create_setting(
        (), "Glob patterns of training files, such as `2024-*.csv`. If set, files in no split are skipped."
    )
    valid_files: tuple[str, ...] = create_setting((), "Glob patterns of validation files.")
    test_files: tuple[str, ...] = create_setting((), "Glob patterns of test files.")
    valid_share: float = create_setting(
        0.1, "Fraction of training dialogues used for validation if that split is empty.", ge=0, le=0.45
    )
    test_share: float = create_setting(
        0.1, "Fraction of training dialogues used for testing if that split is empty.", ge=0, le=0.45
    )
    ids_per_file: bool | None = create_setting(
        None, "Whether dialogue IDs restart in each file. Required if the files are ambiguous."
    )
    mask: bool = create_setting(
        True, "Mask e-mail addresses, phone and card numbers, URLs and the participants' names."
    )
    name_columns: tuple[str, ...] = create_setting((), "Additional columns that contain names to mask.")
    unmasked_words: tuple[str, ...] = create_setting(
        (), "Words that are never masked, even if they are a participant's name."
    )
    labelled_by: str = create_setting("", "Name or path of a finished cnn run that labels an unlabelled corpus.")
