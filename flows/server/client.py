"""Configuration of Prefect's client for one server. Importing this module does not import Prefect."""

import logging
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.flows.server.proxy import configure_prefect_proxy
from empathflow.pipeline.storage.config_file import redact_url_credentials


def check_external_server(url: str) -> None:
    """Raise unless the server at `url` responds and accepts the credentials, which its health check would not test."""
    from httpx import HTTPError, HTTPStatusError, InvalidURL, codes
    from prefect import get_client

    prefix = f"PREFECT_API_URL is {redact_url_credentials(url)}"
    try:
        with get_client(sync_client=True) as client:
            client.hello()
    except HTTPError as error:
        cause = str(error)
        if isinstance(error, HTTPStatusError):
            cause = f"HTTP {error.response.status_code}"
            if error.response.status_code in (codes.UNAUTHORIZED, codes.FORBIDDEN):
                raise EmpathflowError(
                    f"{prefix}, which refused the credentials ({cause}).\n"
                    "Set PREFECT_API_AUTH_STRING to its USER:PASSWORD, or PREFECT_API_KEY to a valid API key."
                ) from error
        raise EmpathflowError(
            f"{prefix}, which does not answer ({cause}).\n"
            "Start that server, or unset PREFECT_API_URL to use the workspace's server."
        ) from error
    except (ImportError, InvalidURL, ValueError) as error:
        raise EmpathflowError(
            f"{prefix}, and no client can be created for it ({error}).\n"
            "Check that URL, the credentials and the proxy variables, or add the server's host to no_proxy."
        ) from error


@contextmanager
def _override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    previous_variables = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - previous_variables.keys():
            os.environ.pop(name, None)
        os.environ.update(previous_variables)


@contextmanager
def configure_prefect_client(environment: Mapping[str, str], settings: Mapping[str, str]) -> Iterator[None]:
    """Apply Prefect's `settings` within the block, and flush its logs and events on exit.

    Prefect reads `environment` once, on import, so those variables are set only during the import.
    """
    with _override_environment(environment):
        import prefect.main
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker
        from prefect.settings import temporary_settings

    logger = logging.getLogger("prefect")
    null_handler = logging.NullHandler()
    previous_propagate = logger.propagate
    logger.addHandler(null_handler)
    logger.propagate = False  # the server gets the tracebacks; the caller gets the error
    try:
        with (
            configure_prefect_proxy(settings["PREFECT_API_URL"]),
            temporary_settings({getattr(prefect.settings, name): value for name, value in settings.items()}),
        ):
            try:
                yield
            finally:
                # Task history is sent in the background, and must arrive before the server stops.
                # Under an event loop, as in a notebook, `drain_all` blocks only if it is called from another thread.
                with ThreadPoolExecutor() as executor:
                    for worker in (APILogWorker, EventsWorker):
                        executor.submit(worker.drain_all, timeout=10)
    finally:
        logger.propagate = previous_propagate
        logger.removeHandler(null_handler)
