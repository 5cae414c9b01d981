import sys

import pytest
from click.testing import CliRunner

from entityspec.cli import main
from tests.browser import chromium
from tests.cli.viewer_page import Viewer


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def invoke(command, status=0, typed=None):
        result = CliRunner().invoke(main, command, typed, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture(scope="module")
def browser():
    with chromium() as context:
        yield context


@pytest.fixture
def view(browser, run, tmp_path):
    """Opens the page of the dataset in "d". It may log no error, and load nothing but itself."""
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))

    def open_page(options="", address="", width=None, height=640, folder="d", file="d.html"):
        run(f"view {folder} {options}")
        if width:
            page.set_viewport_size({"width": width, "height": height})
        page.goto("about:blank")
        page.goto((tmp_path / file).as_uri() + address)
        return Viewer(page).ready()

    yield open_page
    page.close()
    assert problems == []
