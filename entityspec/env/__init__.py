"""Gymnasium environments, spaces, wrappers and vector envs that follow from a spec."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from entityspec.env.public import *  # noqa: F403
else:
    # They load on first use, so that an exported policy can read its actions without Gymnasium.
    def __getattr__(name: str) -> Any:
        if name == "__all__" or (not name.startswith("_") and name in __getattr__("__all__")):
            return getattr(import_module("entityspec.env.public"), name)
        raise AttributeError(f"module 'entityspec.env' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
