"""The result of a check, which is either a contract rule or a quality gate."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from empathflow.data_contracts.errors import CheckError

MAX_EXAMPLE_COUNT = 3
MAX_EXAMPLE_CHARACTERS = 80

CheckStatus = Literal["pass", "warning", "error"]


@dataclass(frozen=True)
class CheckResult:
    """The status of one check, with its measured value in `figure` (None if the check could not run).

    A contract rule is named `table.rule`, and its `figure` is the number of rows that violate it.
    """

    name: str
    status: CheckStatus
    figure: float | None
    threshold: float = 0.0
    examples: tuple[str, ...] = ()

    @property
    def is_reportable(self) -> bool:
        """Return True for every quality gate, and for a contract rule only if it failed."""
        return self.status != "pass" or "." not in self.name

    def __str__(self) -> str:
        if self.figure is None:
            summary = "the check could not run"
        else:
            summary = f"{self.figure:.6g}, which violates the threshold {self.threshold:g}"
        return "\n    ".join([f"{self.name}: {summary}", *self.examples])


def describe_rows(rows: Iterable[Mapping[str, Any]]) -> tuple[str, ...]:
    """Return each row as `column=value, ...`, with each value truncated to `MAX_EXAMPLE_CHARACTERS`."""
    return tuple(", ".join(f"{column}={_format_value(value)}" for column, value in row.items()) for row in rows)


def _format_value(value: Any) -> str:
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= MAX_EXAMPLE_CHARACTERS else f"{text[:MAX_EXAMPLE_CHARACTERS]}..."


def raise_on_errors(results: Iterable[CheckResult], header: str, footer: str) -> None:
    """Raise a `CheckError` that lists the `results` with status "error", if any, between `header` and `footer`."""
    if errors := [result for result in results if result.status == "error"]:
        message = "\n".join([header, *(f"  {result}" for result in errors), footer])
        summary = "\n".join([header, *(f"  {replace(result, examples=())}" for result in errors), footer])
        raise CheckError(message.strip(), summary.strip())
