"""`From`: where in a game's state one entity's rows are, and the paths in which that is said."""

import math
import numbers
import re
from collections.abc import Mapping, Sequence, Set
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from attrs import frozen

from entityspec.errors import SpecError, show
from entityspec.spec.checks import check_name, check_sequence, check_switch
from entityspec.spec.declaration import Declaration

EACH = "*"
PLAIN_TYPES = frozenset({type(None), bool, int, float, str})

_MAX_KEYS, _MAX_EACH = 32, 4
_BRACKETS = re.compile(r"\[(-?[0-9]+|\*)\]")


class Path(NamedTuple):
    """The `keys` of a path. One that ends in "?" `may_miss`: it may end early, and its ids may name nothing."""

    keys: tuple[str, ...]
    may_miss: bool


def parse(text: object, what: str, may_repeat: bool = True) -> Path:
    if not isinstance(text, str):
        remedy = "a path is text, so compute anything else in a property of your class"
        raise SpecError(f'{what} = {show(text)}: expected a path such as "pos.x" ({remedy})')
    dotted = _BRACKETS.sub(r".\1", text).removesuffix("?").removeprefix("." * text.startswith("["))
    keys = tuple(dotted.split(".")) if dotted else ()
    for is_wrong, expected in [
        (any(key.startswith("_") for key in keys), "no private name (give your class a public property for it)"),
        (not all(keys) or any(key != key.strip() for key in keys), "names between single dots, with no spaces"),
        (dotted.endswith(")"), "no call, since a path only reads (make the method a property)"),
        (len(keys) > _MAX_KEYS or keys.count(EACH) > _MAX_EACH, f"at most {_MAX_KEYS} names and {_MAX_EACH} stars"),
        (EACH in keys and not may_repeat, "a path to one value, so with no star"),
    ]:
        if is_wrong:
            raise SpecError(f"{what} = {show(text)}: expected {expected}")
    return Path(keys, text.endswith("?"))


@frozen(init=False, repr=False, unsafe_hash=False)
class From(Declaration):
    """Where in a game's state the rows of one entity are, and how each is read.

    A path is names between dots, such as "world.units". Each is an attribute, a key or a position in a list, and
    "*" is every item of a list or dict. `path` leads from the state to a collection of rows, to one row, or to None.
    The other paths start at a row. One that ends in "?" may lead nowhere, which reads as None.

    - `id` leads to the row's id. By default that is its key or its position in its collection.
    - `fields` gives features other paths than their own names. A list of paths gives a vector's elements.
    - `where` keeps the rows for which a path is true, or, as a dict, those for which each path has one of some values.
    - `parent` names the `Ref` that points at the row which this one lies in.
    - `masks` leads, for each masked action of this entity, to its legal labels or the ids of its legal targets.
    - `relative_to` subtracts the position of that entity, which has `max_count=1`.
    - `heading` names an `Angle` of that entity, which becomes the direction of x. It turns positions, the `vectors`
      (each a `Vector`, or a pair of `Scalar`s), and every `Angle` but the `unturned`.
    - `within` drops the rows that are farther away, and `nearest` sorts by distance and keeps `max_count` of them.
    """

    path: str
    id: str | None
    fields: dict[str, str | tuple[str, ...]] | None
    where: str | dict[str, tuple[object, ...]] | None
    parent: str | None
    masks: dict[str, str] | None
    relative_to: str | None
    heading: str | None
    vectors: tuple[str | tuple[str, ...], ...] | None
    unturned: tuple[str, ...] | None
    nearest: bool
    within: float | None

    def __init__(
        self,
        path: str = "",
        *,
        id: str | None = None,
        fields: Mapping[str, str | Sequence[str]] | None = None,
        where: str | Mapping[str, object] | None = None,
        parent: str | None = None,
        masks: Mapping[str, str] | None = None,
        relative_to: str | None = None,
        heading: str | None = None,
        vectors: Sequence[str | Sequence[str]] | None = None,
        unturned: Sequence[str] | None = None,
        nearest: bool = False,
        within: float | None = None,
    ) -> None:
        if within is not None and (
            type(within) is bool or not isinstance(within, numbers.Real) or not 0 <= within < 1e150
        ):
            raise SpecError(f"within = {show(within)}: expected a finite distance, or None for no limit")
        self._store(
            _path(path, "path"),
            None if id is None else _path(id, "id", may_repeat=False),
            _each_value(fields, "fields", _paths),
            _path(where, "where", may_repeat=False)
            if isinstance(where, str)
            else _each_value(where, "where", _allowed),
            None if parent is None else check_name(parent, "parent"),
            _each_value(masks, "masks", _path),
            None if relative_to is None else check_name(relative_to, "relative_to"),
            None if heading is None else check_name(heading, "heading"),
            _each_item(vectors, "vectors", _names),
            _each_item(unturned, "unturned", check_name),
            check_switch(nearest, "nearest"),
            None if within is None else float(within),
        )
        for condition in self.where if isinstance(self.where, dict) else ():
            parse(condition, "a key of where", may_repeat=False)
        needs = {"heading": "relative_to", "nearest": "relative_to", "within": "relative_to"}
        for option, needed in (needs | {"vectors": "heading", "unturned": "heading"}).items():
            if getattr(self, option) is not None and getattr(self, option) is not False and not getattr(self, needed):
                raise SpecError(f"{option}= means nothing without {needed}= (give both)")


def _path(text: Any, what: str, may_repeat: bool = True) -> str:
    parse(text, what, may_repeat)
    return str.__str__(text)


def _paths(given: object, what: str) -> str | tuple[str, ...]:
    if isinstance(given, list | tuple) and given:
        return tuple(_path(each, what) for each in given)
    return _path(given, what)


def _names(given: object, what: str) -> object:
    return _each_item(given, what, check_name) if given and isinstance(given, list | tuple) else check_name(given, what)


def _allowed(given: object, what: str) -> tuple[object, ...]:
    listed = sorted(given, key=repr) if isinstance(given, Set) else given
    values = tuple(map(plain_value, listed if isinstance(listed, list | tuple | range) else [listed]))
    if not values or any(
        type(each) not in PLAIN_TYPES or each in (math.inf, -math.inf) or each != each for each in values
    ):
        raise SpecError(f"{what} = {show(given)}: expected None, a bool, a number, text, an Enum member or a list")
    return values


def plain_value(value: object) -> object:
    """A value as JSON would give it. An Enum member is its value, or its name if the value is no plain one."""
    if isinstance(value, Enum):
        return value.value if type(value.value) in PLAIN_TYPES else value.name
    return value.item() if isinstance(value, np.generic) else value


def _each_value(given: object, what: str, check: Any) -> dict[str, Any] | None:
    if not isinstance(given, Mapping | None):
        expected = "a path or a dict" if what == "where" else "a dict"
        raise SpecError(f"{what} = {show(given)}: expected {expected} (compute anything else in a property)")
    items = (given or {}).items()
    return {check_name(key, f"a key of {what}"): check(value, f"{what}[{show(key)}]") for key, value in items} or None


def _each_item(given: object, what: str, check: Any) -> tuple[Any, ...] | None:
    if given is None:
        return None
    items = check_sequence([given] if isinstance(given, str) else given, what, "a list of names")
    return tuple(check(item, f"an item of {what}") for item in items) or None
