"""Features derived from the fields of a class: their types, their bounds and their defaults."""

import dataclasses
import enum
import inspect
import math
import sys
import types
import typing
from collections.abc import Iterable, Iterator, MutableSet, Set
from contextlib import suppress
from typing import Annotated, Any, Literal, get_args, get_origin

import attrs
import numpy as np

from entityspec.errors import SpecError, show, suggest
from entityspec.spec.arrays import components
from entityspec.spec.checks import MAX_FEATURES
from entityspec.spec.declaration import declare_again
from entityspec.spec.features import FEATURE_KINDS, Categorical, Flag, Scalar, Tags, Vector
from entityspec.spec.features.base import NO_DEFAULT, Feature

_SETS = (set, frozenset, Set, MutableSet)
_UNIONS = (typing.Union, types.UnionType)
_UNKNOWN = object()  # a default that only running the user's code would show


def features_of(cls: type, exclude: Iterable[str]) -> list[Feature]:
    if _defaults(cls) is None:
        raise SpecError(
            f"from_class({show(cls)}): expected an attrs class, a dataclass, a NamedTuple, a TypedDict or a "
            "pydantic model"
        )
    walk = _Walk(cls, [exclude] if isinstance(exclude, str) else list(exclude))
    features = list(walk.fields(cls, "", NO_DEFAULT, ()))
    walk.check_exclude()
    return features


class _Walk:
    """Goes through a class and the classes in its fields. A field's name is its path, such as "pos.x"."""

    def __init__(self, root: type, exclude: list[str]) -> None:
        self.root, self.exclude = root, exclude
        self.names: list[str] = []

    def check_exclude(self, known: Iterable[str] = ()) -> None:
        """With the top class's `known` fields, only the names that are not nested are checked."""
        for name in self.exclude:
            if name not in (names := list(known) or self.names) and not (known and "." in str(name)):
                raise SpecError(
                    f"exclude names {show(name)}, no field of {self.root.__name__} ({suggest(name, names)})"
                )

    def fields(self, cls: type, prefix: str, whole: Any, within: tuple[type, ...]) -> Iterator[Feature]:
        """`whole` is the default of the field that holds `cls`, and `within` has the classes on the way here."""
        defaults = _defaults(cls) or {}
        if not within:
            self.check_exclude(defaults)
        for field, default in defaults.items():
            self.names.append(name := prefix + field)
            if len(self.names) > 2 * MAX_FEATURES:
                raise SpecError(f"{self.root.__name__} has too many fields: the limit is {MAX_FEATURES:,} features")
            if whole is not NO_DEFAULT:
                default = whole.get(field, default) if isinstance(whole, dict) else getattr(whole, field, whole)
            if name not in self.exclude:
                yield from self._field(name, *_declared(cls, field), default, (*within, cls))

    def _field(
        self, name: str, annotation: Any, extras: list[Any], default: Any, within: tuple[type, ...]
    ) -> Iterator[Feature]:
        inner, extras, takes_none = _unwrapped(annotation, extras)
        if (feature := _feature(name, inner, extras)) is not None:
            yield _with_default(_optional(feature) if takes_none else feature, default)
        elif _defaults(inner) is None or inner in within:
            raise SpecError(
                f"{self.root.__name__}.{name}: {show(annotation)} is no feature type: expected float, int, bool, an "
                "Enum, a Literal, a set of those, a tuple of numbers or a class of features that does not contain "
                f"itself (name its kind, as in Annotated[str, Categorical(categories=...)], or pass exclude=[{name!r}])"
            )
        else:
            for part in self.fields(inner, f"{name}.", _UNKNOWN if default is None else default, within):
                part = _optional(part) if takes_none else part
                yield _with_default(part, None) if takes_none and default is None else part


def _defaults(cls: Any) -> dict[str, Any] | None:
    """The fields of a class, each with its default. None if it is no class that lists its fields."""
    if not isinstance(cls, type):
        return None
    if fields := _pydantic_fields(cls):
        return {
            name: NO_DEFAULT if each.is_required() else _made_by(each.default_factory, each.default)
            for name, each in fields.items()
        }
    if attrs.has(cls):
        given = {each.name: NO_DEFAULT if each.default is attrs.NOTHING else each.default for each in attrs.fields(cls)}
        return {name: _made_by(getattr(default, "factory", None), default) for name, default in given.items()}
    if dataclasses.is_dataclass(cls):
        missing: Any = dataclasses.MISSING
        return {
            each.name: _made_by(each.default_factory)
            if each.default_factory is not missing
            else (NO_DEFAULT if each.default is missing else each.default)
            for each in dataclasses.fields(cls)
        }
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return dict.fromkeys(cls._fields, NO_DEFAULT) | getattr(cls, "_field_defaults", {})
    if _is_typed_dict(cls):
        return {name: None if _may_be_left_out(cls, name) else NO_DEFAULT for name in _own_annotations(cls)}
    return None


def _made_by(factory: Any, default: Any = None) -> Any:
    """The default of a field that may have a factory. Any but an empty collection might count, or draw at random."""
    if factory is None:
        return default
    if factory in (list, tuple, set, frozenset):
        return factory()
    return NO_DEFAULT if _defaults(factory) is not None else _UNKNOWN  # a nested class has defaults of its own


def _pydantic_fields(cls: type) -> dict[str, Any]:
    return getattr(cls, "__pydantic_fields__", None) or getattr(cls, "model_fields", {})


def _is_typed_dict(cls: type) -> bool:
    """`typing.is_typeddict` does not know those of typing_extensions."""
    return issubclass(cls, dict) and hasattr(cls, "__optional_keys__")


def _may_be_left_out(cls: Any, name: str) -> bool:
    with suppress(SpecError):  # the class itself overlooks these two where annotations are strings
        if (origin := get_origin(_annotation(cls, name))) in (typing.Required, typing.NotRequired):
            return origin is typing.NotRequired
    return name in cls.__optional_keys__


def _declared(cls: type, name: str) -> tuple[Any, list[Any]]:
    """A field's type, and what else the class says about it."""
    if field := _pydantic_fields(cls).get(name):
        return field.annotation, field.metadata
    annotation = _annotation(cls, name)
    may_be_left_out = _is_typed_dict(cls) and _may_be_left_out(cls, name)
    return typing.Optional[annotation] if may_be_left_out else annotation, []  # noqa: UP045 - any type form


def _annotation(cls: type, name: str) -> Any:
    """One field's type. Fields are resolved one by one, so that an excluded one may have a type that cannot be."""
    for owner in cls.__mro__:
        if name in (annotations := _own_annotations(owner)):
            namespace = {"__annotations__": {name: annotations[name]}, "__module__": owner.__module__}
            try:
                holder = type(owner.__name__, (), namespace)
                return typing.get_type_hints(holder, localns=_inner_classes(owner), include_extras=True)[name]
            except NameError as error:
                raise SpecError(
                    f"{cls.__name__}.{name}: {error} (define the type at module level, or exclude the field)"
                ) from None
    return None


def _own_annotations(owner: type) -> dict[str, Any]:
    if sys.version_info >= (3, 14):  # which evaluates all of a class's annotations when one is read
        import annotationlib

        return annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(owner)


def _inner_classes(owner: type) -> dict[str, Any]:
    return {name: value for name, value in vars(owner).items() if isinstance(value, type)}


def _unwrapped(annotation: Any, extras: list[Any]) -> tuple[Any, list[Any], bool]:
    """The bare type, all that it is annotated with from the inside out, and whether None is allowed beside it."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _unwrapped(arguments[0], [*arguments[1:], *extras])
    if hasattr(annotation, "__supertype__"):  # a NewType
        return _unwrapped(annotation.__supertype__, extras)
    if getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly"):
        return _unwrapped(arguments[0], extras)
    # A feature that is declared for the whole of `X | None` says for itself what None is.
    is_open = origin in _UNIONS and not any(isinstance(extra, Feature) for extra in extras)
    if is_open and not _labels(annotation) and len(others := [a for a in arguments if a is not types.NoneType]) == 1:
        return *_unwrapped(others[0], extras)[:2], True
    return annotation, extras, False


def _feature(name: str, annotation: Any, extras: list[Any]) -> Feature | None:
    for extra in reversed(extras):
        if isinstance(extra, Feature):
            fields = _defaults(annotation) if extra.shape and not hasattr(annotation, "__len__") else None
            if fields is not None and not {"x", "y"} <= fields.keys():
                raise SpecError(
                    f"{name}: a {annotation.__name__} is no array, and has no x and y (remove "
                    f"{extra!r}, and each field becomes a feature)"
                )
            return declare_again(extra, FEATURE_KINDS, name=name)
    if isinstance(annotation, type) and issubclass(annotation, enum.Flag):
        return Tags(name, annotation)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in _SETS and arguments and (labels := _labels(arguments[0], True)):
        return Tags(name, labels)
    if labels := _labels(annotation):
        return Categorical(name, labels)
    if origin is tuple and set(arguments) in ({int}, {float}):
        return Vector(name, len(arguments), integer=int in arguments)
    if isinstance(annotation, type):
        if issubclass(annotation, bool | np.bool_):
            return Flag(name)
        if issubclass(annotation, int | np.integer | float | np.floating):
            integer = issubclass(annotation, int | np.integer)
            return Scalar(name, *_bounds(extras, integer), integer=integer)
    return None


def _bounds(extras: list[Any], integer: bool) -> tuple[float | None, float | None]:
    """From `ge`, `gt`, `le` and `lt`, as pydantic and annotated_types give them. A float's are made inclusive."""
    marks = [mark for extra in extras for mark in getattr(extra, "metadata", None) or [extra]]
    given = ([getattr(mark, name, None) for mark in marks] for name in ("ge", "gt", "le", "lt"))
    ge, gt, le, lt = ([end for end in ends if isinstance(end, int | float) and abs(end) < math.inf] for ends in given)
    if integer:
        ge, gt = [*map(math.ceil, ge)], [math.floor(bound) + 1 for bound in gt]
        le, lt = [*map(math.floor, le)], [math.ceil(bound) - 1 for bound in lt]
    return max(ge + gt, default=None), min(le + lt, default=None)


def _optional(feature: Feature) -> Feature:
    has_none = isinstance(feature, Categorical) and not feature.categories.is_numbered and None in feature.categories
    return feature if has_none else declare_again(feature, FEATURE_KINDS, optional=True)


def _with_default(feature: Feature, default: Any) -> Feature:
    """A default that the feature would refuse, such as a NaN for "not yet set", is none: rows must give a value."""
    if feature.default is NO_DEFAULT and default is not NO_DEFAULT and default is not _UNKNOWN:
        with suppress(SpecError):
            return declare_again(feature, FEATURE_KINDS, default=components(default) if feature.shape else default)
    return feature


def _labels(annotation: Any, in_set: bool = False) -> list[Any] | None:
    """The categories of an Enum, a Literal, or a union of those and None."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    if isinstance(annotation, type) and issubclass(annotation, enum.Enum):
        return list(annotation) if in_set or not issubclass(annotation, enum.Flag) else None
    if get_origin(annotation) in _UNIONS:
        parts = [[None] if part is types.NoneType else _labels(part, in_set) for part in get_args(annotation)]
        if all(parts):
            return [label for part in parts for label in part or ()]
    return None
