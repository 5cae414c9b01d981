"""Telling an optional package that is absent from an import that is wrong."""

import re

import pytest

# Only these may be absent, so a misspelt import fails.
_OPTIONAL = (
    "choix|dm_env|duckdb|fsspec|minari|minigrid|mpe2|pettingzoo|polars|pyarrow|ray|safetensors|sb3_contrib|stable_baselines3"
    "|onnxruntime|onnxscript|supersuit|tensorboard|torch"
)
ABSENT = re.compile(rf"ModuleNotFoundError: (No module named '({_OPTIONAL})'$|({_OPTIONAL}) is not installed)")


def skip_without_extra(error_line):
    """Skip the test if this last line of a traceback says that an optional package is not installed."""
    if ABSENT.match(error_line):
        pytest.skip(error_line)
