"""The package, its command and its changelog name one version."""

import re
from pathlib import Path

from click.testing import CliRunner

import entityspec as es
from entityspec.cli import main


def test_the_command_prints_the_version():
    assert CliRunner().invoke(main, ["--version"]).output == f"entityspec, version {es.__version__}\n"


def test_the_changelog_starts_with_the_version():
    changelog = (Path(__file__).parents[1] / "CHANGELOG.md").read_text("utf-8")
    assert re.findall(r"^## (\d.*)", changelog, re.MULTILINE)[0] == es.__version__
