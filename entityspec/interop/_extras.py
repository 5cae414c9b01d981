"""The message for an optional dependency that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Goes around the imports that the extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed, and this needs it: install entityspec with its {extra!r} extra "
            f'(in a clone, pip install ".[{extra}]")',
            name=error.name,
        ) from error
