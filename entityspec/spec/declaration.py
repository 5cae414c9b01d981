"""What features and actions share: their constructor's arguments give their repr and their JSON."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import TypeVar

T = TypeVar("T", bound="Declaration")

_signature: Callable[[type], inspect.Signature] = cache(inspect.signature)


def parameters_of(kind: type) -> Mapping[str, inspect.Parameter]:
    return _signature(kind).parameters


def declare_again(declaration: T, kinds: tuple[type[T], ...], **changes: object) -> T:
    """A copy with these arguments changed. A user's subclass becomes its base among `kinds`, as in its JSON."""
    kind = next(kind for kind in kinds if isinstance(declaration, kind))
    if type(declaration) is kind and not changes:
        return declaration
    return kind(**declaration.arguments(kind) | changes)


class Declaration:
    """A frozen class with an attribute for each parameter of its constructor."""

    __slots__ = ()

    def _store(self, *fields: object) -> None:
        self.__attrs_init__(*fields)  # type: ignore[attr-defined]

    def arguments(self, kind: type | None = None) -> dict[str, object]:
        """The arguments that declare this again. An infinite bound is None."""
        return {name: _finite_or_none(getattr(self, name)) for name in parameters_of(kind or type(self))}

    def __repr__(self) -> str:
        parameters, arguments = parameters_of(type(self)), self.arguments()
        given = [name for name, value in arguments.items() if value is not parameters[name].default]
        positional = [name for name, each in parameters.items() if each.kind is not each.KEYWORD_ONLY]
        while positional and positional[-1] not in given:
            positional.pop()
        parts = [repr(arguments[name]) for name in positional]
        parts += [f"{name}={arguments[name]!r}" for name in given if name not in positional]
        return f"{type(self).__name__}({', '.join(parts)})"


def _finite_or_none(value: object) -> object:
    if type(value) is tuple:
        return tuple(map(_finite_or_none, value))
    return None if isinstance(value, float) and math.isinf(value) else value
