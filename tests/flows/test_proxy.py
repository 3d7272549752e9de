import os

import pytest

from empathflow.flows.server.proxy import get_proxy_url

PROXY_URL = "http://proxy.invalid:3128"


@pytest.mark.parametrize(
    ("api_url", "no_proxy", "expected"),
    [
        ("http://192.0.2.7:4200/api", "192.0.2.0/24", None),
        ("http://prefect.invalid/api", "localhost,*", None),
        ("http://user:password@prefect.invalid/api", "prefect.invalid", None),
        ("http://[::1]:4200/api", "", None),
        ("http://198.51.100.7:4200/api", "192.0.2.0/24", PROXY_URL),
        ("http://prefect.invalid:port/api", "", None),
    ],
)
def test_get_proxy_url_applies_no_proxy(monkeypatch, api_url, no_proxy, expected):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("http_proxy", PROXY_URL)
    monkeypatch.setenv("no_proxy", no_proxy)
    assert get_proxy_url(api_url) == expected
