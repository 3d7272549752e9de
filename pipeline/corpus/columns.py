"""Column schemas of a user's corpus, from the default name patterns and the `corpus.*_column` settings."""

import json
import re
from dataclasses import replace

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import CONFIG_FILE_NAME
from empathflow.data_contracts.settings.corpus import NO_COLUMN, CorpusSettings
from empathflow.pipeline.corpus.masking.identifiers import mask_identifiers
from empathflow.pipeline.sources.io.files import SourceFile
from empathflow.pipeline.sources.tabular.column_schema import ColumnSchema, normalize_column_name
from empathflow.pipeline.sources.tabular.reader import ColumnError

_DIALOGUE_PATTERN = "(dialog(ue)?|dia|conv(ersation|o)?|chat|session|thread|ticket|case)"
_ID_PATTERN = "(id|idx|index|no|nr|num|number|key)"
_PERSON_PATTERN = "(speaker|author|sender|participant|character|person)"
DEFAULT_COLUMN_PATTERNS = {  # in order of preference
    "dialogue": (
        f"(dialog(ue)?|dia|conv(ersation|o)?){_ID_PATTERN}",
        _DIALOGUE_PATTERN + _ID_PATTERN,
        _DIALOGUE_PATTERN,
    ),
    "text": ("text|utterance", "(message|msg|utterance|turn)(text|body|content)?|content|body", "sentence|value"),
    "speaker": (
        f"{_PERSON_PATTERN}(name)?",
        f"from|who|user(name)?|name|{_PERSON_PATTERN}{_ID_PATTERN}|user{_ID_PATTERN}",
    ),
    "role": ("role", f"({_PERSON_PATTERN}|user|from)(role|type)|side|party|direction"),
    "order": (
        f"turn{_ID_PATTERN}?|(message|msg|utterance)(idx|index|no|nr|num|number|order)",
        "timestamp|datetime|ts|(created|sent)(at|on|time|date)?|(message|msg)(time|timestamp|date)",
        "order|position|seq(uence)?",
        "time",
        "date",
    ),
    "emotion": ("emotion(label)?", "mood|feeling", "label", "sentiment"),
    "turn_emotion": ("(turn|utterance|message)(emotion|label)",),
    "dialogue_emotion": (f"{_DIALOGUE_PATTERN}(emotion|label)",),
    "situation": ("situation",),
    "split": ("split", "subset|partition|set"),
}
_PARTICIPANT_PATTERN = (
    f"({_PERSON_PATTERN}|user|customer|client|caller|contact|requester|patient|agent|assignee|owner|recipient|from|to)"
)
NAME_COLUMN_PATTERN = (
    f"{_PARTICIPANT_PATTERN}?(first|last|full|given|family|sur|display|nick|user)?name"
    f"|{_PARTICIPANT_PATTERN}s?|assignedto"
)
REQUIRED_COLUMN_DESCRIPTIONS = {"dialogue": "dialogue ID", "text": "message text"}
MAX_DISPLAYED_COLUMNS = 40


def create_corpus_schema(settings: CorpusSettings) -> ColumnSchema:
    """Return the schema of a table. A column that a setting names is required, and matches no other column."""
    configured = {
        column: normalize_column_name(name)
        for column in DEFAULT_COLUMN_PATTERNS
        if (name := getattr(settings, f"{column}_column"))
    }
    exclusion_pattern = "".join(f"(?!{re.escape(name)}$)" for name in configured.values())
    default_patterns = {
        column: tuple(f"{exclusion_pattern}({pattern})" for pattern in DEFAULT_COLUMN_PATTERNS[column])
        for column in DEFAULT_COLUMN_PATTERNS
    }
    required = {column: default_patterns[column] for column in REQUIRED_COLUMN_DESCRIPTIONS}
    required |= {column: (re.escape(name),) for column, name in configured.items() if name != NO_COLUMN}
    optional = {
        column: patterns for column, patterns in default_patterns.items() if column not in (*configured, *required)
    }
    if settings.name_columns:
        required |= {f"names {name}": (re.escape(normalize_column_name(name)),) for name in settings.name_columns}
    return ColumnSchema(
        "a table of dialogues", required, optional | {"names": (NAME_COLUMN_PATTERN,)}, concatenated_columns=("names",)
    )


def create_chat_schemas(settings: CorpusSettings) -> tuple[ColumnSchema, ColumnSchema]:
    """Return the schemas of a dialogue's keys and of a message's keys. Messages need no order key."""
    schema = create_corpus_schema(settings)
    patterns = {**schema.required, **schema.optional}

    def select_patterns(*columns: str) -> dict[str, tuple[str, ...]]:
        return {column: patterns[column] for column in patterns if column in columns or column.startswith("names")}

    dialogue_patterns = select_patterns("dialogue", "emotion", "dialogue_emotion", "situation", "split")
    # The third default pattern is omitted, because a key named `dialogue` holds the messages.
    dialogue_patterns["dialogue"] = (patterns["dialogue"][0], "id", *patterns["dialogue"][1:2])
    dialogue_patterns["messages"] = ("messages", "conversations?|dialog(ue)?|turns|utterances|chat")
    message_patterns = select_patterns("text", "speaker", "role", "emotion", "turn_emotion")
    return (
        replace(schema, required={}, optional=dialogue_patterns),
        replace(schema, required={}, optional=message_patterns),
    )


def create_column_mapping_error(file: SourceFile, error: ColumnError, settings: CorpusSettings) -> EmpathflowError:
    """Return an error that lists the file's columns and the settings that map them.

    The columns are masked, because in a file without a header they are a row of data.
    """
    schema = create_corpus_schema(settings)
    header_cells = [(mask_identifiers(cell) if settings.mask else cell).strip()[:40] for cell in error.header_cells]
    column_indices = schema.find_column_indices(error.header_cells)
    problems = []
    suggested_settings = {}
    for column in error.ambiguous_columns:
        candidates = [header_cells[index] for index in column_indices[column]]
        problems.append(f"several columns that could be the {column} ({', '.join(candidates)})")
        suggested_settings[f"{column}_column"] = json.dumps(candidates[0], ensure_ascii=False)
    for column in (column for column in schema.required if column not in column_indices):
        if column.startswith("names "):
            problems.append(f"no column {column.removeprefix('names ')!r}, which corpus.name_columns specifies")
            suggested_settings["name_columns"] = '["COLUMN"]'
            continue
        configured_name = getattr(settings, f"{column}_column")
        problems.append(
            f"no column {configured_name!r}"
            if configured_name
            else f"no recognised column for the {REQUIRED_COLUMN_DESCRIPTIONS[column]}"
        )
        suggested_settings[f"{column}_column"] = '"COLUMN"'
    if not error.ambiguous_columns and not column_indices.keys() & {"speaker", "role"}:
        suggested_settings.setdefault("speaker_column", '"COLUMN"')
    column_list = ", ".join(repr(cell) for cell in header_cells[:MAX_DISPLAYED_COLUMNS] if cell)
    return EmpathflowError(
        f"{file} does not look like {schema.title}: it has {', and '.join(problems)}.\n"
        f"Its columns are: {column_list}\n"
        f"Set the columns in the workspace's {CONFIG_FILE_NAME}, or with --set corpus.KEY=COLUMN:\n\n[corpus]\n"
        + "\n".join(f"{key} = {value}" for key, value in suggested_settings.items())
    )
