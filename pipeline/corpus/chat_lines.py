"""Reading JSON Lines with one dialogue's `messages` per line into one row per message."""

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import polars as pl
import xxhash

from empathflow.data_contracts.counters import COUNTER_TEXTS
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings.corpus import NO_COLUMN, CorpusSettings
from empathflow.pipeline.corpus.columns import DEFAULT_COLUMN_PATTERNS, NAME_COLUMN_PATTERN, create_chat_schemas
from empathflow.pipeline.corpus.splits import DUPLICATE_ID_MARKER
from empathflow.pipeline.sources.io.decoding import DECODE_ERROR_MARKER, TextReader, split_lines
from empathflow.pipeline.sources.io.files import SourceFile
from empathflow.pipeline.sources.io.rejects import MAX_RAW_CHARACTERS, ROW_METADATA_SCHEMA
from empathflow.pipeline.sources.tabular.column_schema import ColumnSchema, normalize_column_name

log = logging.getLogger(__name__)

FORMAT_DESCRIPTION = 'JSON Lines such as {"messages": [{"role": "user", "content": "Hello"}]}'
IGNORED_ROLES = ("system", "developer", "tool", "function")
_DIALOGUE_COLUMNS = ("dialogue", "dialogue_emotion", "situation", "split")
_MESSAGE_COLUMNS = ("text", "speaker", "role", "turn_emotion", "names")
SCHEMA = (
    ROW_METADATA_SCHEMA
    | dict.fromkeys((*_DIALOGUE_COLUMNS, *_MESSAGE_COLUMNS), pl.String())
    | {"id_is_text_hash": pl.Boolean()}
)

JsonObject = dict[str, Any]


class InvalidLineError(Exception):
    """A line cannot be parsed. The message is its reject reason."""


def is_chat_file(file: SourceFile) -> bool:
    return bool(re.search(r"\.(jsonl?|ndjson)\b", file.name.lower()) or re.match(rb'\W{0,3}\s*\{\s*"', file.read(99)))


class ChatReader(TextReader):
    def __init__(self, file: SourceFile, settings: CorpusSettings, counters: Counter[str]) -> None:
        super().__init__(file)
        if re.match(rb'\W{0,3}\[\s*\{\s*"(?!role"|content"|from")', file.read(99)):
            raise EmpathflowError(
                f"{file} is one JSON array, not JSON Lines. Convert it to one dialogue per line with jq -c '.[]'."
            )
        self.counters = counters
        self._id_counts = Counter[str]()
        self._settings = settings
        self._column_by_key: dict[str, str] = {}
        dialogue_schema, message_schema = create_chat_schemas(settings)
        self._map_dialogue_keys = _create_key_mapper(dialogue_schema, self._column_by_key)
        self._map_message_keys = _create_key_mapper(message_schema, self._column_by_key)

    def iter_frames(self) -> Iterator[pl.DataFrame]:
        yield pl.DataFrame(schema=SCHEMA)
        line_count = 0
        for lines in map(split_lines, self.iter_blocks()):
            rows: list[tuple[Any, ...]] = []
            for line_number, line in enumerate(lines, line_count + 1):
                if not line.strip():
                    continue
                raw_text = line[:MAX_RAW_CHARACTERS].rstrip().replace(DECODE_ERROR_MARKER, "\ufffd")
                metadata = (self.file.name, line_number, raw_text)
                try:
                    rows += [(*metadata, None, *cells) for cells in self._parse_dialogue_rows(line)]
                except InvalidLineError as error:
                    rows.append((*metadata, str(error), *[None] * (len(SCHEMA) - len(ROW_METADATA_SCHEMA))))
            line_count += len(lines)
            yield pl.DataFrame(rows, SCHEMA, orient="row")
        if self._column_by_key:
            self._validate_and_log_keys()

    def _validate_and_log_keys(self) -> None:
        """Raise if a setting names a key that no line has, and log the mapping. Lines may differ in their keys."""
        key_settings = [f"{column}_column" for column in DEFAULT_COLUMN_PATTERNS if column != "order"]
        configured_keys = [(setting, getattr(self._settings, setting)) for setting in key_settings]
        configured_keys += [("name_columns", key) for key in self._settings.name_columns]
        valid_keys = {"", NO_COLUMN, *map(normalize_column_name, self._column_by_key)}
        for setting, key in configured_keys:
            if normalize_column_name(key) not in valid_keys:
                raise EmpathflowError(
                    f"{self.file} has no key {key!r}, which corpus.{setting} specifies. Set it to a key of the file."
                )
        mapping = ", ".join(f"{column.split()[0]} from {key!r}" for key, column in self._column_by_key.items())
        log.info("%s: reading %s", self.file.name, mapping)

    def _parse_dialogue_rows(self, line: str) -> list[tuple[str | bool | None, ...]]:
        dialogue = self._map_dialogue_keys(self._parse_json_line(line))
        records = dialogue.get("messages")
        if not isinstance(records, list) or not records or not all(isinstance(message, dict) for message in records):
            raise InvalidLineError("it has no list of messages, each with a role and content")
        messages = [cells for message in records if (cells := self._extract_message_cells(message))]
        if not messages:
            raise InvalidLineError("it has only system and tool messages")
        self.counters[COUNTER_TEXTS["skipped_system_messages"]] += len(records) - len(messages)
        dialogue["dialogue_emotion"] = dialogue.get("dialogue_emotion") or dialogue.get("emotion")
        messages[0][-1] = f"{_extract_names(dialogue)} {messages[0][-1]}"
        id_is_text_hash = not _convert_to_text(dialogue.get("dialogue"))
        dialogue["dialogue"] = self._assign_dialogue_id(dialogue.get("dialogue"), messages)
        dialogue_cells = [_convert_to_text(dialogue.get(column)) for column in _DIALOGUE_COLUMNS]
        return [(*dialogue_cells, *cells, id_is_text_hash) for cells in messages]

    def _parse_json_line(self, line: str) -> JsonObject:
        if DECODE_ERROR_MARKER in line:
            raise InvalidLineError(self.file.decode_error_reason)
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InvalidLineError("not JSON on one line") from error
        return record if isinstance(record, dict) else {"messages": record}

    def _extract_message_cells(self, record: JsonObject) -> list[str | None] | None:
        """Return the values of `_MESSAGE_COLUMNS`, or None for a system or tool message."""
        message = self._map_message_keys(record)
        text = message.get("text")
        role = _convert_to_text(message.get("role") or message.get("speaker")) or ""
        if role.lower() in IGNORED_ROLES or (not text and record.get("tool_calls")):
            return None
        if "text" not in message:
            raise InvalidLineError("a message has no content; if its key is another, give that as corpus.text_column")
        if isinstance(text, list):  # content parts, which may include images
            parts = (part.get("text") if isinstance(part, dict) else part for part in text)
            message["text"] = " ".join(part for part in parts if isinstance(part, str))
        message["turn_emotion"] = message.get("turn_emotion", message.get("emotion"))
        message["names"] = _extract_names(message)
        return [_convert_to_text(message.get(column)) for column in _MESSAGE_COLUMNS]

    def _assign_dialogue_id(self, raw_id: object, messages: list[list[str | None]]) -> str:
        """Return a unique ID. The default is a hash of the texts, which is stable when lines are added or moved."""
        dialogue_id = _convert_to_text(raw_id) or xxhash.xxh3_64_hexdigest(
            repr([text for text, *_ in messages]).encode()
        )
        self._id_counts[dialogue_id] += 1
        if self._id_counts[dialogue_id] == 1:
            return dialogue_id
        self.counters[COUNTER_TEXTS["duplicate_id_lines"]] += 1
        return f"{dialogue_id}{DUPLICATE_ID_MARKER}{self._id_counts[dialogue_id]}"


def _create_key_mapper(schema: ColumnSchema, column_by_key: dict[str, str]) -> Callable[[JsonObject], JsonObject]:
    """Return a function that renames a record's keys to `schema`'s columns, and adds them to `column_by_key`."""

    @lru_cache(maxsize=256)
    def match_keys(keys: tuple[str, ...]) -> list[tuple[str, str]]:
        matches = []
        for column, indices in schema.find_column_indices(keys).items():
            for index in indices:
                column_by_key.setdefault(keys[index], column)
            # Reversed, so that the first matching key overwrites the others.
            matches += [(f"names {index}" if column == "names" else column, keys[index]) for index in indices[::-1]]
        return matches

    return lambda record: {column: record[key] for column, key in match_keys(tuple(record))}


def _extract_names(record: JsonObject) -> str:
    """Return the names in `record`, joined by spaces. A value is a string, an object with a name, or a list of them."""
    values = [value for key, value in record.items() if key.startswith("names")]
    people = [person for value in values for person in (value if isinstance(value, list) else [value])]
    nested_names = [
        value
        for person in people
        if isinstance(person, dict)
        for key, value in person.items()
        if re.fullmatch(NAME_COLUMN_PATTERN, normalize_column_name(key))
    ]
    return " ".join(_convert_to_text(name) or "" for name in (*people, *nested_names))


def _convert_to_text(value: object) -> str | None:
    if isinstance(value, dict | list) or value is None:
        return None
    try:
        (text := str(value).strip()).encode()
    except UnicodeEncodeError as error:
        raise InvalidLineError("it holds half of a surrogate pair") from error
    return text
