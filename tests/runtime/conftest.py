import pytest

from tests.cli.conftest import run  # noqa: F401


@pytest.fixture(autouse=True)
def needs_onnx_runtime():
    pytest.importorskip("entityspec.runtime", reason="onnxruntime is not installed")
