"""Declare the entities of a reinforcement-learning world once; encode, step, record and test from that."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from entityspec.errors import ActionError as ActionError
from entityspec.errors import EncodeError as EncodeError
from entityspec.errors import EntitySpecError as EntitySpecError
from entityspec.errors import RecordingError as RecordingError
from entityspec.errors import SpecError as SpecError

__version__ = "0.2.0"

if TYPE_CHECKING:
    from entityspec import tree as tree
    from entityspec.encoding import *  # noqa: F403
    from entityspec.env import *  # noqa: F403
    from entityspec.observer import *  # noqa: F403
    from entityspec.recording import *  # noqa: F403
    from entityspec.spec import *  # noqa: F403
else:
    # Layers load on first use, so that a program which only encodes never imports Gymnasium.
    _LAYERS = ("spec", "encoding", "observer", "env", "recording")

    def __getattr__(name: str) -> Any:
        if name == "__all__":
            errors = [name for name in globals() if name.endswith("Error")]
            return errors + [name for layer in _LAYERS for name in import_module(f"entityspec.{layer}").__all__]
        if name in (*_LAYERS, "tree"):
            return import_module(f"entityspec.{name}")
        for layer in () if name.startswith("_") else _LAYERS:
            module = import_module(f"entityspec.{layer}")
            if name in module.__all__:
                globals()[name] = getattr(module, name)
                return globals()[name]
        raise AttributeError(f"module 'entityspec' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
