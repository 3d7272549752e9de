"""Downloads under proxy variables. Every server and proxy is on loopback."""

import os
import socketserver
import threading
from contextlib import contextmanager

import pytest

from empathflow import EmpathflowError
from empathflow.pipeline.sources.download import transfer
from empathflow.pipeline.sources.download.cache import download_to_cache
from tests.support.download_server import MockRequestHandler, MockResponse, start_mock_server


@pytest.fixture
def url(server, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    server.set_responses(MockResponse(b"direct"))
    return f"{server.url}/file"


@contextmanager
def serve_socks(greeting=b"\x05\x00"):
    """Yield the URL of a SOCKS5 server that answers the tunnelled request itself."""

    class SocksHandler(MockRequestHandler):
        timeout = 10

        def handle(self):
            self.rfile.read(3)
            self.wfile.write(greeting)
            if self.rfile.read(10):
                self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
                super().handle()

    with socketserver.TCPServer(("127.0.0.1", 0), SocksHandler) as proxy:
        proxy.responses = [MockResponse(b"through SOCKS")]
        proxy.request_headers = []
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            yield f"socks5://127.0.0.1:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()


def test_download_uses_a_socks_proxy(url, monkeypatch):
    with serve_socks() as proxy_url:
        monkeypatch.setenv("all_proxy", proxy_url)
        assert download_to_cache(url).read_bytes() == b"through SOCKS"


@pytest.mark.parametrize(("greeting", "cause"), [(b"HTTP", "Malformed"), (b"", "timed out")])
def test_download_reports_a_failed_socks_handshake(url, monkeypatch, greeting, cause):
    monkeypatch.setattr(transfer, "TIMEOUT_SECONDS", 0.2)
    with serve_socks(greeting) as proxy_url:
        monkeypatch.setenv("all_proxy", proxy_url)
        with pytest.raises(EmpathflowError, match=rf"cannot be reached \(through all_proxy: {cause}"):
            download_to_cache(url)


@pytest.mark.parametrize(
    ("no_proxy", "expected_body"),
    [
        ("::1/128", b"proxied"),
        ("[::1],fd00::/8", b"proxied"),
        ("::1/128, 127.0.0.0/8", b"direct"),
        ("::1/128,127.0.0.1", b"direct"),
        ("localhost,*", b"direct"),
    ],
)
def test_download_applies_no_proxy(url, monkeypatch, no_proxy, expected_body):
    with start_mock_server() as proxy:
        proxy.set_responses(MockResponse(b"proxied"))
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", no_proxy)
        assert download_to_cache(url).read_bytes() == expected_body


def test_download_names_an_unsupported_proxy_without_its_password(url, server, monkeypatch):
    monkeypatch.setenv("all_proxy", f"socks4://user:secret@127.0.0.1:{server.server_port}")
    with pytest.raises(EmpathflowError, match="all_proxy is not an http") as error:
        download_to_cache(url)
    assert "secret" not in str(error.value)
