"""The training examples run from end to end. Their full runs take minutes, and docs/training.md has the results."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.mark.parametrize(
    ("script", "needs", "arguments"),
    [
        ("train_ppo.py", "sb3_contrib", ["--steps", "1024"]),
        ("clone_behaviour.py", "torch", ["--recorded", "10", "--epochs", "2"]),
    ],
)
def test_a_short_run_reports_all_three_policies(script, needs, arguments, monkeypatch, capsys):
    pytest.importorskip(needs)
    monkeypatch.setattr(sys, "argv", [script, "--episodes", "5", *arguments])
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    returns = dict(re.findall(r"^(\w+): mean return (-?[\d.]+)", capsys.readouterr().out, re.MULTILINE))
    assert list(returns) == ["random", "trained", "scripted"]
    assert float(returns["scripted"]) > float(returns["random"])
