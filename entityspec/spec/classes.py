"""Features derived from the annotations of an attrs class, a dataclass or a NamedTuple."""

import dataclasses
import enum
import inspect
import sys
import types
import typing
from collections.abc import Iterable, MutableSet, Set
from typing import Annotated, Any, Literal, get_args, get_origin

import attrs
import numpy as np

from entityspec.errors import SpecError, show, suggest
from entityspec.spec.declaration import declare_again
from entityspec.spec.features import FEATURE_KINDS, Categorical, Flag, Scalar, Tags
from entityspec.spec.features.base import Feature

_SETS = (set, frozenset, Set, MutableSet)
_UNIONS = (typing.Union, types.UnionType)


def features_of(cls: type, exclude: Iterable[str]) -> list[Feature]:
    names = _field_names(cls)
    exclude = [exclude] if isinstance(exclude, str) else list(exclude)
    for name in exclude:
        if name not in names:
            raise SpecError(f"exclude names {show(name)}, no field of {cls.__name__} ({suggest(name, names)})")
    return [_feature(name, _annotation(cls, name), cls) for name in names if name not in exclude]


def _field_names(cls: Any) -> list[str]:
    if isinstance(cls, type):
        if attrs.has(cls):
            return [field.name for field in attrs.fields(cls)]
        if dataclasses.is_dataclass(cls):
            return [field.name for field in dataclasses.fields(cls)]
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            return list(cls._fields)
    raise SpecError(f"from_class({show(cls)}): expected an attrs class, a dataclass or a NamedTuple class")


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


def _feature(name: str, annotation: Any, cls: type) -> Feature:
    if get_origin(annotation) is Annotated:
        annotation, *extras = get_args(annotation)
        for extra in reversed(extras):
            if isinstance(extra, Feature):
                return declare_again(extra, FEATURE_KINDS, name=name)
    if hasattr(annotation, "__supertype__"):  # a NewType
        return _feature(name, annotation.__supertype__, cls)
    if isinstance(annotation, type) and issubclass(annotation, enum.Flag):
        return Tags(name, annotation)
    if get_origin(annotation) in _SETS and get_args(annotation) and (labels := _labels(get_args(annotation)[0], True)):
        return Tags(name, labels)
    if labels := _labels(annotation):
        return Categorical(name, labels)
    if get_origin(annotation) in _UNIONS and len(others := set(get_args(annotation)) - {types.NoneType}) == 1:
        return declare_again(_feature(name, others.pop(), cls), FEATURE_KINDS, optional=True)
    if isinstance(annotation, type):
        if issubclass(annotation, bool | np.bool_):
            return Flag(name)
        if issubclass(annotation, int | np.integer):
            return Scalar(name, integer=True)
        if issubclass(annotation, float | np.floating):
            return Scalar(name)
    raise SpecError(
        f"{cls.__name__}.{name}: {show(annotation)} is no feature type: expected float, int, bool, an Enum, a "
        f"Literal or a set (declare it as Annotated[..., Vector(shape=2)] or the like, or pass exclude=[{name!r}])"
    )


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
