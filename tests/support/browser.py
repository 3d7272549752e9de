"""A Chromium launcher with background network traffic disabled."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

NO_BACKGROUND_NETWORK_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@contextmanager
def launch_chromium():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on the PATH")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=NO_BACKGROUND_NETWORK_FLAGS) as browser,
    ):
        yield browser
