"""Running the JavaScript example under Node."""

import shutil
import subprocess
from pathlib import Path

import pytest

WEB = Path(__file__).parents[2] / "docs/examples/web"


def node(*arguments, folder=WEB, typed=None):
    if (program := shutil.which("node")) is None:
        pytest.skip("needs node on PATH")
    return subprocess.run([program, *arguments], cwd=folder, input=typed, capture_output=True, encoding="utf-8")


def need_onnxruntime_web():
    if not (WEB / "node_modules/onnxruntime-web").exists():
        pytest.skip("needs onnxruntime-web (make install-all)")
