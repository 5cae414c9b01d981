"""The example in docs/examples/geese, in Kaggle's own runner on this machine."""

import re
import runpy
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.runtime.exports import python_with

EXAMPLE = Path(__file__).parents[2] / "docs/examples/geese"


def test_a_goose_sees_across_the_edges_and_from_its_own_heading():
    view = runpy.run_path(str(EXAMPLE / "main.py"))["view"]
    geese, food = [[0, 11], [10]], [66]  # it is in the top left corner, with a rival to the west and food to the north
    seen = [view(geese, food, 0, heading, 0) for heading in range(4)]
    assert [each["food"] for each in seen] == [[(0, 1)], [(-1, 0)], [(0, -1)], [(1, 0)]]
    assert (seen[0]["me"], seen[0]["rival"], seen[0]["body"]) == ([(0, 0, 2)], [(-1, 0, 1)], [(0, -1, 1, True)])


@pytest.mark.slow
def test_a_trained_goose_beats_random_ones_in_a_python_without_pytorch(tmp_path):
    pytest.importorskip("entityspec.nn.export")
    if not find_spec("kaggle_environments"):
        pytest.skip("kaggle_environments is not installed")
    folder = shutil.copytree(EXAMPLE, tmp_path / "geese", ignore=shutil.ignore_patterns("bot"))
    subprocess.run([sys.executable, folder / "train.py", "100000"], check=True)
    needs = "attrs", "jsonschema", "onnxruntime", "requests"
    python = python_with(tmp_path / "python", *needs, alone=["kaggle-environments"])
    assert python("-c", "from importlib.util import find_spec; print(find_spec('torch'))") == "None\n"
    wins = dict(re.findall(r"Against (\w+): won (\d+) of 12", python(folder / "play.py", "12")))
    assert wins.keys() == {"random", "greedy"}
    assert int(wins["random"]) >= 9
