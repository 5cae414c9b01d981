"""Imports point one way, and each layer loads only what it needs."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import entityspec as es

ROOT = Path(__file__).parents[1]
LAYERS = [
    "errors",
    "spec",
    "encoding",
    "observer",
    "tree",
    "env",
    "manifest",
    "runtime",
    "recording",
    "collect",
    "export",
    "testing",
    "nn",
    "interop",
    "cli",
    "notebook",
]


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.slow
def test_imports_point_to_earlier_layers():
    against = set()
    for position, layer in enumerate(LAYERS):
        for path in [*(ROOT / "entityspec" / layer).rglob("*.py"), *(ROOT / "entityspec").glob(f"{layer}.py")]:
            for name in imported_by(path):
                package, _, rest = name.partition(".")
                used = rest.partition(".")[0]
                used = used if used in LAYERS else "recording"  # the package itself has names up to that layer
                if package == "entityspec" and used not in LAYERS[: position + 1]:
                    against.add((path.relative_to(ROOT).as_posix(), ".".join(name.split(".")[:2])))
    # `Spec.compile()` and `Dataset.tables()` are the exceptions, and they import only when called.
    assert against == {
        ("entityspec/spec/spec.py", "entityspec.encoding"),
        ("entityspec/recording/reading/dataset.py", "entityspec.export"),
    }


def test_sample_envs_use_the_public_api_only():
    names = {name for path in (ROOT / "envs").rglob("*.py") for name in imported_by(path)}
    assert {name for name in names if name.partition(".")[0] == "entityspec"} == {"entityspec"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("use", "absent"),
    [
        ("es", "numpy"),
        ("es.Spec({'a': es.Entity('x')}).compile().encode({})", "gymnasium"),
        ("es.Observer(es.Spec({'a': es.Entity('x')}), {'a': ''})([])", "gymnasium"),
        ("es.EntityEnv", "zstandard"),
        ("[getattr(es, name) for name in es.__all__]", "hypothesis"),
    ],
)
def test_a_layer_loads_only_when_used(use, absent):
    program = f"import sys, entityspec as es; {use}; print({absent!r} in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_an_unknown_name_is_an_attribute_error():
    assert "Spec" in dir(es)
    assert not hasattr(es, "Sepc")
