"""The kinds of feature that an entity, or the global state, can have."""

import math
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from attrs import evolve, frozen

from entityspec.errors import SpecError, show
from entityspec.spec.categories import Categories
from entityspec.spec.checks import check_bounds, check_name, check_shape, check_switch
from entityspec.spec.numbers import NumberRule, number_rule

MAX_IMPLICIT_ONE_HOT = 256


def title(feature: "Feature") -> str:
    """How messages refer to a feature's declaration."""
    return _title(feature, feature.name)


def _title(feature: object, name: str) -> str:
    return f'{type(feature).__name__}("{name}")'


def _name(name: object) -> str:
    # Inside `Annotated[...]` the field gives the name, so only `Entity` can insist on one.
    return "" if isinstance(name, str) and not name else check_name(name, "feature name")


@frozen(init=False, repr=False)
class _Numbers:
    name: str
    shape: tuple[int, ...]
    low: float
    high: float
    integer: bool
    normalize: bool
    clip: bool

    def _declare(self, name: str, shape: tuple[int, ...], low: Any, high: Any, **switches: bool) -> None:
        what = _title(self, name)
        integer, normalize, clip = (check_switch(on, f"{what} {switch}") for switch, on in switches.items())
        low, high = check_bounds(low, high, what)
        if integer:
            if any(math.isfinite(bound) and bound % 1 for bound in (low, high)):
                raise SpecError(f"{what} bounds = {low}..{high}: integer=True needs whole bounds")
            low, high = (int(bound) if math.isfinite(bound) else bound for bound in (low, high))
        if normalize and not 0 < float(high) - float(low) < math.inf:
            raise SpecError(f"{what} bounds = {low}..{high}: normalize=True needs two different, finite bounds")
        if clip and math.isinf(low) and math.isinf(high):
            raise SpecError(f"{what} has clip=True but nothing to clip to (give low, high or both)")
        self.__attrs_init__(_name(name), shape, low, high, integer, normalize, clip)

    def rule(self, dtype: np.dtype[Any]) -> NumberRule:
        switches = {"integer": self.integer, "normalize": self.normalize, "clip": self.clip}
        return number_rule(_title(self, self.name), dtype, self.low, self.high, **switches)

    def __repr__(self) -> str:
        arguments = [repr(self.name), *([repr(self.shape)] if self.shape else [])]
        if math.isfinite(self.low) or math.isfinite(self.high):
            arguments += [repr(bound if math.isfinite(bound) else None) for bound in (self.low, self.high)]
        arguments += [f"{switch}=True" for switch in ("integer", "normalize", "clip") if getattr(self, switch)]
        return f"{type(self).__name__}({', '.join(arguments)})"


class Scalar(_Numbers):
    """One finite number, in one column. Bounds are inclusive, and None is no bound.

    `integer` takes whole numbers only, and only those that the dtype holds exactly. `normalize` stores
    `low`..`high` as 0..1. `clip` moves a finite value that is out of bounds to the bound.
    """

    __slots__ = ()

    def __init__(
        self,
        name: str = "",
        low: float | None = None,
        high: float | None = None,
        *,
        integer: bool = False,
        normalize: bool = False,
        clip: bool = False,
    ) -> None:
        self._declare(name, (), low, high, integer=integer, normalize=normalize, clip=clip)


class Vector(_Numbers):
    """An array of numbers of a fixed length or shape, stored in C order. Each follows the rules of `Scalar`."""

    __slots__ = ()

    def __init__(
        self,
        name: str = "",
        shape: int | tuple[int, ...] | None = None,
        low: float | None = None,
        high: float | None = None,
        *,
        integer: bool = False,
        normalize: bool = False,
        clip: bool = False,
    ) -> None:
        shape = check_shape(shape, _title(self, name))
        self._declare(name, shape, low, high, integer=integer, normalize=normalize, clip=clip)


@frozen(init=False, repr=False)
class Flag:
    """True or false, stored as 1 or 0. It takes only bools, 0 and 1."""

    name: str
    shape: ClassVar[tuple[int, ...]] = ()

    def __init__(self, name: str = "") -> None:
        self.__attrs_init__(_name(name))

    def rule(self, dtype: np.dtype[Any]) -> NumberRule:
        rule = number_rule(title(self), dtype, 0, 1, integer=True)
        return evolve(rule, expected="True, False, 0 or 1", remedy="convert it with bool(), or declare a Scalar")

    def __repr__(self) -> str:
        return f"Flag({self.name!r})"


@frozen(init=False, repr=False)
class Categorical:
    """One of some categories: a count (a cap; the labels are 0 up to it), labels, a range or an Enum.

    `encoding="one_hot"` gives each category a column. `encoding="index"` stores the label's position
    in an integer array of its own, for embeddings. More than 256 categories must name their encoding.
    """

    name: str
    categories: Categories
    encoding: Literal["one_hot", "index"]
    shape: ClassVar[tuple[int, ...]] = ()

    def __init__(
        self, name: str = "", categories: Any = None, *, encoding: Literal["one_hot", "index"] | None = None
    ) -> None:
        what = _title(self, name)
        categories = Categories.of(categories, f"{what} categories")
        if encoding is None and len(categories) > MAX_IMPLICIT_ONE_HOT:
            raise SpecError(
                f"{what} has {len(categories):,} categories: above {MAX_IMPLICIT_ONE_HOT}, say "
                'encoding="index" (one integer) or encoding="one_hot" (a column for each)'
            )
        if encoding not in (None, "one_hot", "index"):
            raise SpecError(f'{what} encoding = {show(encoding)}: expected "one_hot" or "index"')
        self.__attrs_init__(_name(name), categories, encoding or "one_hot")

    def __repr__(self) -> str:
        implied = self.encoding == "one_hot" and len(self.categories) <= MAX_IMPLICIT_ONE_HOT
        encoding = "" if implied else f", encoding={self.encoding!r}"
        return f"Categorical({self.name!r}, {self.categories!r}{encoding})"


Feature: TypeAlias = Scalar | Vector | Flag | Categorical


def width_of(feature: Feature) -> int:
    """How many columns a feature takes in its entity's row."""
    if isinstance(feature, Categorical):
        return len(feature.categories) if feature.encoding == "one_hot" else 0
    return math.prod(feature.shape)
