"""Declare the entities of a reinforcement-learning world once; encode, step, record and test from that."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from entityspec.errors import ActionError, EncodeError, EntitySpecError, RecordingError, SpecError

if TYPE_CHECKING:
    pass

# Layers load on first use, so that a program which only encodes never imports Gymnasium.
_LAYERS = ("spec", "encoding", "env", "recording")


def __getattr__(name: str) -> Any:
    if not name.startswith("_") and name not in _LAYERS:
        for layer in _LAYERS:
            module = import_module(f"entityspec.{layer}")
            if name in getattr(module, "__all__", ()):
                globals()[name] = getattr(module, name)
                return globals()[name]
    raise AttributeError(f"module 'entityspec' has no attribute {name!r}")
