"""Playing an exported policy with ONNX Runtime, without PyTorch or Gymnasium. It needs the `runtime` extra."""

from entityspec.runtime.agent import Agent

__all__ = ["Agent"]
