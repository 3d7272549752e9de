"""Log forwarding and artifact helpers. A failure to report to Prefect must never fail the flow."""

import base64
import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from prefect.artifacts import create_image_artifact
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run

from empathflow.data_contracts.check_result import CheckResult
from empathflow.flows.redaction.messages import READER_PACKAGES, redact_error, redact_reader_message

log = logging.getLogger("empathflow")


class RedactingLogHandler(APILogHandler):
    """Sends Prefect a copy of each record, without text that may come from a source file."""

    def prepare(self, record: logging.LogRecord) -> dict[str, Any]:
        record = copy.copy(record)
        if record.exc_info and record.exc_info[1] and redact_error(record.exc_info[1]):
            record.exc_info = record.exc_text = None
        if record.name.startswith(READER_PACKAGES):
            record.msg = redact_reader_message(record.getMessage())
            record.args = None
        elif isinstance(record.args, tuple):
            record.args = tuple(_redact_argument(argument) for argument in record.args)
        return super().prepare(record)


def _redact_argument(argument: object) -> object:
    if isinstance(argument, CheckResult):
        return replace(argument, examples=())
    if isinstance(argument, BaseException):
        return redact_error(argument) or argument
    return argument


@contextmanager
def send_logs_to_prefect() -> Iterator[None]:
    """Forward the `empathflow` logger's records to the current flow run's page."""
    if any(isinstance(handler, APILogHandler) for handler in log.handlers):
        yield
        return
    flow_run_id = flow_run.id

    def attach_flow_run_id(record: logging.LogRecord) -> bool:
        record.flow_run_id = flow_run_id
        return True

    previous_level = log.level
    handler = RedactingLogHandler()
    handler.addFilter(attach_flow_run_id)
    log.addHandler(handler)
    log.setLevel(min(log.getEffectiveLevel(), logging.INFO))
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(previous_level)


def create_png_artifact(png: bytes, key: str, description: str) -> None:
    create_image_artifact(f"data:image/png;base64,{base64.b64encode(png).decode()}", key, description)


@contextmanager
def suppress_artifact_errors(subject: str) -> Iterator[None]:
    """Log any exception in the block as a warning that starts with `subject`."""
    try:
        yield
    except Exception as error:
        log.warning("%s could not be sent to Prefect: %s", subject, error)
