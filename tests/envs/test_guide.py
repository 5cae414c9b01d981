"""The guide's first page builds the real TreasureHunt."""

import ast
import inspect
import re
from pathlib import Path

from entityspec_envs import treasure_hunt

PAGE = Path(__file__).parents[2] / "docs" / "guide" / "describe.md"


def statements(source):
    """Each top-level statement, and each one in the body of a class, as normalised source."""
    found = set()
    for node in ast.parse(source).body:
        found.update(map(ast.unparse, node.body if isinstance(node, ast.ClassDef) else [node]))
    return found


def test_the_guide_holds_every_statement_of_the_real_file():
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    real = statements(inspect.getsource(treasure_hunt)) - {ast.unparse(ast.Constant(treasure_hunt.__doc__))}
    assert len(real) > 10
    assert real - statements("\n".join(blocks)) == set()
