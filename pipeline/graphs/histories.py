"""Converting histories that a user types or sends to samples, with the corpus's tokenizer."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa

from empathflow.data_contracts.codes import LISTENER_STATE, SPEAKER_STATE
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import Settings
from empathflow.pipeline.text.tokenizer import has_tokens, tokenize_text

History = Sequence[str] | str
MAX_HISTORY_CHARACTERS = 1_000_000
SAMPLE_SCHEMA = pa.schema(
    {
        **dict.fromkeys(["sample_id", "dialogue_id", "split", "emotion"], pa.string()),
        "history_tokens": pa.list_(pa.string()),
        "history_states": pa.list_(pa.int8()),
        "history_tokens_cut": pa.int64(),
        "response_tokens": pa.list_(pa.string()),
    }
)


class ReplyRequest(NamedTuple):
    history: list[str]
    emotion: str | None
    extra_fields: dict[str, Any]  # the line's other keys, such as `id`, which are returned with its reply


def validate_history(history: object) -> list[str]:
    """Return `history` as a list of turns, or raise if it is invalid. A string is one turn."""
    turns = [history] if isinstance(history, str) else history
    if not isinstance(turns, list | tuple) or not all(isinstance(turn, str) for turn in turns):
        raise EmpathflowError('A history is a list of texts, such as ["I lost my dog today."].')
    if not turns:
        raise EmpathflowError("The history is empty. Give at least one turn to reply to.")
    if sum(len(turn) for turn in turns) > MAX_HISTORY_CHARACTERS:
        raise EmpathflowError(
            f"The history is over {MAX_HISTORY_CHARACTERS:,} characters long. Give only its latest turns."
        )
    for number, turn in enumerate(turns, 1):
        if any(0xD800 <= ord(character) <= 0xDFFF for character in set(turn)):
            raise EmpathflowError(f"Turn {number} is not valid UTF-8 text.")
        if not any(character.isalnum() for character in turn) and not pl.select(has_tokens(pl.lit(turn))).item():
            raise EmpathflowError(f"Turn {number} is empty. Give some text for it, or leave it out.")
    return list(turns)


def read_reply_requests(path: Path) -> list[ReplyRequest]:
    """Return all requests in `path`, validated: JSON Lines of `{"history": [...]}` with an optional "emotion"."""
    requests = []
    for line_number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            if text := line.decode("utf-8-sig").strip():
                fields = json.loads(text)
                history = validate_history(fields["history"])
                extra_fields = {key: value for key, value in fields.items() if key not in ("history", "emotion")}
                json.dumps(extra_fields, ensure_ascii=False).encode()  # rejects a lone surrogate before any output
                requests.append(ReplyRequest(history, fields.get("emotion") or None, extra_fields))
        except EmpathflowError as error:
            raise EmpathflowError(f"{path}, line {line_number}: {error}") from error
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise EmpathflowError(
                f'{path}, line {line_number}: expected UTF-8 JSON such as {{"history": ["I lost my dog today."]}}'
            ) from error
    if not requests:
        raise EmpathflowError(f"{path} is empty.")
    return requests


def tokenize_texts(texts: Sequence[str], language: str) -> list[list[str]]:
    return (
        pl.Series("text", texts, pl.String).to_frame().select(tokenize_text(pl.col("text"), language))["text"].to_list()
    )


def create_history_samples(histories: Sequence[History], settings: Settings) -> pl.DataFrame:
    """Return one sample per history, with its last `samples.max_history_tokens` tokens and a placeholder response."""
    conversations = [validate_history(history) for history in histories]
    tokenized_turns = iter(
        tokenize_texts([turn for turns in conversations for turn in turns], settings.corpus.language)
    )
    max_tokens = settings.samples.max_history_tokens
    history_tokens = []
    history_states = []
    cut_counts = []
    for turns in conversations:
        tokens: list[str] = []
        states: list[int] = []
        for remaining_turn_count in range(len(turns), 0, -1):
            turn_tokens = next(tokenized_turns)
            tokens += turn_tokens
            states += [SPEAKER_STATE if remaining_turn_count % 2 else LISTENER_STATE] * len(turn_tokens)
        history_tokens.append(tokens[-max_tokens:])
        history_states.append(states[-max_tokens:])
        cut_counts.append(max(len(tokens) - max_tokens, 0))
    sample_count = len(conversations)
    ids = [str(index) for index in range(sample_count)]
    columns = {
        "sample_id": ids,
        "dialogue_id": ids,
        "split": [""] * sample_count,
        "emotion": [""] * sample_count,
        "history_tokens": history_tokens,
        "history_states": history_states,
        "history_tokens_cut": cut_counts,
        "response_tokens": [["."]] * sample_count,
    }
    return pl.DataFrame(pa.Table.from_pydict(columns, schema=SAMPLE_SCHEMA))
