"""Prefect's `flow` and `task`, for functions whose exceptions may quote a source file.

Prefect stores an exception's message in states, logs and events. If it may quote a source, these decorators give
Prefect a `RedactedError` instead, and `connect_to_prefect_server` raises the original for the caller.
"""

import functools
from asyncio import CancelledError
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import prefect
from prefect.exceptions import ExternalSignal, PrefectSignal

from empathflow.data_contracts.errors import RedactedError
from empathflow.flows.redaction.messages import redact_error

P = ParamSpec("P")
R = TypeVar("R")

CONTROL_EXCEPTIONS = (KeyboardInterrupt, SystemExit, CancelledError, ExternalSignal, PrefectSignal)


def flow(**options: Any) -> Callable[[Callable[P, R]], prefect.Flow[P, R]]:
    return lambda function: prefect.Flow(_redact_exceptions(function), **options)


def task(**options: Any) -> Callable[[Callable[P, R]], prefect.Task[P, R]]:
    return lambda function: prefect.Task(_redact_exceptions(function), **options)


def _redact_exceptions(function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except (*CONTROL_EXCEPTIONS, RedactedError):
            raise
        except BaseException as error:  # a panic in Polars is not an Exception
            if (message := redact_error(error)) is None:
                raise
            redacted_error = RedactedError(message, error).with_traceback(error.__traceback__)
        raise redacted_error  # outside the handler, so that the original is not chained as __context__

    return call_function
