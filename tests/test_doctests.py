"""The examples in the source's docstrings run. They see `np`, `es` and each of its names, and an empty folder."""

import doctest
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import entityspec as es
from tests.extras import skip_without_extra

ROOT = Path(__file__).parents[1]
MODULES = [
    ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    for root, package in [(ROOT, "entityspec"), (ROOT / "envs", "entityspec_envs")]
    for path in sorted((root / package).rglob("*.py"))
    if ">>>" in path.read_text("utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_of_a_module_run(name, tmp_path, monkeypatch):
    try:
        module = import_module(name)
    except ModuleNotFoundError as error:
        skip_without_extra(f"ModuleNotFoundError: {error}")
        raise
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "es": es} | {name: getattr(es, name) for name in es.__all__}
    result = doctest.testmod(module, extraglobs=names, optionflags=doctest.ELLIPSIS, verbose=False, report=False)
    assert result.attempted
    assert not result.failed
