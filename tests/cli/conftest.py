import sys

import pytest
from click.testing import CliRunner

from entityspec.cli import main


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
