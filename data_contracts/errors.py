"""Exceptions whose messages are written for users."""

from collections.abc import Iterable
from difflib import get_close_matches


class EmpathflowError(Exception):
    """A problem that the user can fix. Its message names the cause and the remedy."""


class CheckError(EmpathflowError):
    """Failed checks. The message lists their examples, which may quote a source file."""

    def __init__(self, message: str, message_without_examples: str = "") -> None:
        super().__init__(message)
        self.message_without_examples = message_without_examples


class RedactedError(Exception):
    """The exception that Prefect receives instead of `original`, whose message may quote a source file."""

    def __init__(self, message: str, original: BaseException) -> None:
        super().__init__(message)
        self.original = original


def create_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> EmpathflowError:
    """Return an error for the unknown `name` that suggests the closest of `valid_names`, or else lists them."""
    choices = sorted(valid_names)
    if close_matches := get_close_matches(name, choices, n=1):
        hint = f"Did you mean '{close_matches[0]}'?"
    else:
        hint = f"Choose from: {', '.join(choices)}." if choices else "There are none yet."
    return EmpathflowError(f"Unknown {kind} '{name}'. {hint}")
