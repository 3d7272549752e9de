"""Runs `serve` and `rate serve` in subprocesses, and opens their pages in a browser."""

import signal
from contextlib import contextmanager

import httpx

from tests.support.commands import CliProcess

API_KEY = "a-key-of-sixteen-or-more"
HTML_INJECTION_TEXT = "<img src=x onerror=\"document.title='run'\"> <b>bold</b>"


@contextmanager
def start_server(*command, port=0, key=""):
    """Yield an HTTP client and the server process. Assert that the server prints only its address."""
    with CliProcess(*command, "--port", port, env={"EMPATHFLOW_API_KEY": key}, errors=True) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Address: http://127.0.0.1:"), line
            with httpx.Client(base_url=line.split()[1], timeout=60, trust_env=False) as client:
                yield client, process
        finally:
            process.kill(signal.SIGINT)
            remaining_output = process.stdout.read()
    assert remaining_output == ""


@contextmanager
def open_page(browser, client, width):
    """Yield the server's page. Assert that it has no script errors, external requests or horizontal overflow."""
    page = browser.new_page(viewport={"width": width, "height": 800})
    address = str(client.base_url)
    errors = []
    page.on("pageerror", errors.append)
    page.on("request", lambda request: request.url.startswith((address, "data:")) or errors.append(request.url))
    page.goto(address)
    yield page
    assert page.evaluate("() => document.documentElement.scrollWidth") <= width
    assert errors == []
    page.close()
