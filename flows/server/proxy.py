"""The proxy of Prefect's clients. Importing this module does not import Prefect.

httpx parses every proxy variable when a client is created, and fails on some even if none applies to the server.
So Prefect's clients get only the server's proxy, and the variables stay as they are for downloads.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")
SAVED_PROXIES_VARIABLE = "EMPATHFLOW_SAVED_PROXY_VARIABLES"


def get_proxy_url(api_url: str) -> str | None:
    """Return the environment's proxy for `api_url`. A loopback server has none, as a proxy could not reach it."""
    import httpx  # slow to import

    from empathflow.pipeline.sources.download.proxies import select_proxy

    try:
        url = httpx.URL(api_url)
    except httpx.InvalidURL:
        return None  # creating the client reports it
    return None if url.host in LOOPBACK_HOSTS else select_proxy(url)[1]


@contextmanager
def configure_prefect_proxy(api_url: str) -> Iterator[None]:
    """Make new Prefect clients use the proxy for `api_url` and ignore the environment.

    Prefect has no such setting, and replacing the variables would affect every thread of the calling program.
    """
    from prefect.client import orchestration
    from prefect.events import clients

    proxy_url = get_proxy_url(api_url)
    websocket_options: dict[str, object] = {"proxy": proxy_url}
    httpx_options = websocket_options | {"trust_env": False}
    with ExitStack() as stack:
        for module, name, options in (
            (orchestration, "PrefectHttpxAsyncClient", httpx_options),
            (orchestration, "PrefectHttpxSyncClient", httpx_options),
            (clients, "websocket_connect", websocket_options),
        ):
            factory = getattr(module, name)
            stack.callback(setattr, module, name, factory)
            setattr(module, name, partial(factory, **options))
        yield


def save_proxy_variables(api_url: str) -> None:
    """Leave only the proxy for `api_url` in the environment: a run's process connects before it imports its flow."""
    proxy_url = get_proxy_url(api_url)
    variables = {"https_proxy": proxy_url, "http_proxy": proxy_url} if proxy_url else {"no_proxy": "*"}
    os.environ[SAVED_PROXIES_VARIABLE] = json.dumps(_replace_proxy_variables(variables))


@contextmanager
def restore_proxy_variables(api_url: str) -> Iterator[None]:
    """Give a run's downloads the variables that `save_proxy_variables` removed in the serving process."""
    with configure_prefect_proxy(api_url):
        inherited_variables = _replace_proxy_variables(json.loads(os.environ[SAVED_PROXIES_VARIABLE]))
        try:
            yield
        finally:
            _replace_proxy_variables(inherited_variables)


def _replace_proxy_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Replace all `*_proxy` variables with `variables`, and return the previous ones."""
    previous_variables = {name: os.environ.pop(name) for name in list(os.environ) if name.lower().endswith("_proxy")}
    os.environ.update(variables)
    return previous_variables
