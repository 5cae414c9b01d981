"""Hypothesis strategies for any spec, and checkers for specs and envs. These need the `testing` extra.

They load at their first use, because `collect` shares this package's policies and env ids, and needs no extra.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from entityspec.errors import needs_extra

if TYPE_CHECKING:
    from entityspec.testing.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        if name == "__all__" or not name.startswith("_"):
            with needs_extra("testing"):
                import_module("hypothesis")
            public = import_module("entityspec.testing.public")
            if name == "__all__" or name in public.__all__:
                return getattr(public, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
