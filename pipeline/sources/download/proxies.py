"""Proxy selection for downloads and Prefect. httpx's own fails on valid `no_proxy` entries and on unused proxies."""

from contextlib import ExitStack, suppress
from functools import partial
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx


class ProxyConfigurationError(Exception):
    """The environment's proxy or certificate settings are invalid."""


class EnvironmentProxyTransport(httpx.BaseTransport):
    """Selects the proxy for each request, because a redirect can change the scheme and the host."""

    def __init__(self) -> None:
        self._transports = ExitStack()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        variable, proxy_url = select_proxy(request.url)
        try:
            transport = self._transports.enter_context(httpx.HTTPTransport(proxy=proxy_url))
        except (ValueError, httpx.InvalidURL) as error:  # The message can contain the proxy's credentials.
            raise ProxyConfigurationError(f"{variable} is not an http, https, socks5 or socks5h URL") from error
        except OSError as error:
            raise ProxyConfigurationError(f"SSL_CERT_FILE or SSL_CERT_DIR cannot be loaded ({error})") from error
        request.extensions["trace"] = partial(self._configure_socks_stream, request.extensions["timeout"]["read"])
        try:
            return transport.handle_request(request)
        except Exception as error:  # httpx does not translate the errors of a SOCKS handshake.
            if proxy_url is None:
                raise
            raise httpx.ProxyError(f"through {variable}: {error}") from error

    def _configure_socks_stream(self, read_timeout: float, event_name: str, event: dict[str, Any]) -> None:
        """httpcore 1.0 reads a SOCKS handshake without a timeout, and leaves the socket open if it fails."""
        if event_name == "socks.connect_tcp.complete":
            stream = event["return_value"]
            stream.read = partial(stream.read, timeout=read_timeout)
            self._transports.callback(stream.close)

    def close(self) -> None:
        self._transports.close()


def select_proxy(url: httpx.URL) -> tuple[str, str | None]:
    """Return the name of the variable that applies to `url`, and its proxy URL or None for a direct connection."""
    proxies = getproxies()
    scheme = url.scheme if url.scheme in proxies else "all"
    if scheme not in proxies or _is_excluded(url, proxies.get("no", "")):
        return "no_proxy", None
    return f"{scheme}_proxy", proxies[scheme] if "://" in proxies[scheme] else f"http://{proxies[scheme]}"


def _is_excluded(url: httpx.URL, no_proxy: str) -> bool:
    """Return whether `no_proxy` matches `url`. urllib matches names, but not CIDR ranges or a `*` in a list."""
    for entry in map(str.strip, no_proxy.split(",")):
        with suppress(ValueError):
            if entry in ("*", f"{url.scheme}://{url.host}") or ip_address(url.host) in ip_network(entry, strict=False):
                return True
    return bool(proxy_bypass(url.netloc.decode()))
