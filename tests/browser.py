"""A real browser, for the tests of web pages."""

import shutil
from contextlib import contextmanager

import pytest

OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@contextmanager
def chromium():
    """A Playwright context. Without Playwright or Chromium, the test is skipped."""
    api = pytest.importorskip("playwright.sync_api")
    if (path := shutil.which("chromium")) is None:
        pytest.skip("needs chromium on PATH")
    with api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path, args=[*OFFLINE.split(), "--disable-sync"])
        context = launched.new_context(viewport={"width": 1280, "height": 900})
        context.set_default_timeout(20_000)
        yield context
