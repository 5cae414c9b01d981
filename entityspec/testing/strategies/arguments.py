"""Checks of strategies' arguments. As in Hypothesis, whatever is impossible raises `InvalidArgument`."""

import numbers
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from hypothesis.errors import InvalidArgument

from entityspec.errors import EntitySpecError, show, suggest


@contextmanager
def as_invalid_argument(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except EntitySpecError as error:
        raise InvalidArgument(f"{prefix}{error}") from None


def check_type(value: object, kind: Any, what: str, expected: str) -> None:
    if not isinstance(value, kind):
        raise InvalidArgument(f"{what} = {show(value)}: expected {expected}")


def check_size(value: Any, what: str, least: int = 0, most: int | None = None) -> int:
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_whole or value < least or (most is not None and value > most):
        expected = f"of at least {least}" if most is None else f"in {least}..{most}"
        raise InvalidArgument(f"{what} = {show(value)}: expected an integer {expected}")
    return int(value)


def check_names(given: Iterable[str], known: Collection[str], what: str) -> list[str]:
    check_type(given, Iterable, what, "a list of names")
    names = [given] if isinstance(given, str) else list(given)
    for name in names:
        if name not in known:
            raise InvalidArgument(f"{what} has the unknown name {show(name)} ({suggest(name, known)})")
    return names


def check_overrides(given: Mapping[str, Any] | None, known: Collection[str], what: str) -> Mapping[str, Any]:
    if given is None:
        return {}
    check_type(given, Mapping, what, "a dict by name")
    check_names(given, known, what)
    return given
