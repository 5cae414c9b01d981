"""Whole specs. Each is sound by construction, so that none is drawn only to be thrown away."""

from collections.abc import Iterable, Sequence
from enum import Enum, IntEnum
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument
from numpy.typing import DTypeLike

from entityspec.spec.actions import Choice, Continuous, Select
from entityspec.spec.actions.base import Action
from entityspec.spec.entity import Entity
from entityspec.spec.features import Categorical, Flag, Scalar, Vector
from entityspec.spec.features.base import Feature
from entityspec.spec.numbers import exact_integers
from entityspec.spec.spec import Spec
from entityspec.testing.strategies.arguments import as_invalid_argument, check_size, check_type
from entityspec.testing.strategies.values import whole_numbers


class Terrain(Enum):
    GRASS = "g"
    WATER = 0
    ROCK = (1, 2)


class Rank(IntEnum):
    HIGH = 7
    LOW = -1
    NONE = 0


# No name has an underscore or is "mask", so no two keys collide.
_ENTITY_NAMES = ("unit", "food", "it's", "größe", "a.b", "x y")
_FEATURE_NAMES = ("x", "y", "class", "it's", "x y", "größe", "a.b", "0", '"', "{0}")
_ACTION_NAMES = ("move", "pick", "lambda", "ärger")
_DTYPES = ("float32", "float16", "float64", "int32", "int8", "uint8", "int16", "int64", "uint64")
_LABELS = ("a", "b", "", "1", None, 0, -3, 2**70, 0.5, True, (0, "a"), (), "größe")
_SHAPES = st.sampled_from([(2,), (1,), (3,), (2, 2), (1, 3, 2), (30,), (5, 6)])
_MAX_COUNTS = st.sampled_from([3, 1, 2, 8, 40, 300])


def specs(
    *,
    dtypes: Iterable[DTypeLike] = _DTYPES,
    max_entities: int = 3,
    max_features: int = 5,
    max_actions: int = 3,
    capped: bool = False,
) -> st.SearchStrategy[Spec]:
    """Specs with every kind of feature, category, action and dtype, and with awkward names.

    With `capped=True` every entity has a `max_count`, as padding and flattening need. They shrink toward
    one entity with one unbounded scalar.
    """
    check_type(dtypes, list | tuple, "dtypes", "a list of dtypes")
    check_type(capped, bool, "capped", "True or False")
    with as_invalid_argument():
        checked = [Spec({"entity": Entity()}, dtype=dtype).dtype for dtype in dtypes]
    if not checked:
        raise InvalidArgument("dtypes is empty: expected one or more")
    return _specs(
        checked,
        check_size(max_entities, "max_entities", 1),
        check_size(max_features, "max_features", 1),
        check_size(max_actions, "max_actions"),
        capped,
    )


@st.composite
def _specs(
    draw: st.DrawFn, dtypes: list[np.dtype[Any]], max_entities: int, max_features: int, max_actions: int, capped: bool
) -> Spec:
    dtype = draw(st.sampled_from(dtypes))
    caps: st.SearchStrategy[int | None] = _MAX_COUNTS if capped else st.one_of(_MAX_COUNTS, st.none())
    entities = {}
    only_globals = _rarely(draw)
    for name in _names(draw, _ENTITY_NAMES, 0 if only_globals else draw(st.integers(1, max_entities))):
        count = 0 if _rarely(draw) else draw(st.integers(1, max_features))
        entities[name] = Entity(*_features(draw, dtype, count), max_count=draw(caps))
    globals = _features(draw, dtype, draw(st.integers(int(only_globals), min(3, max_features))))
    names = _names(draw, _ACTION_NAMES, draw(st.integers(0, max_actions)))
    return Spec(entities, globals=globals, actions={name: _action(draw, entities) for name in names}, dtype=dtype)


def _rarely(draw: st.DrawFn) -> bool:
    return draw(st.integers(0, 15)) >= 14


def _names(draw: st.DrawFn, pool: Sequence[str], count: int) -> list[str]:
    first = draw(st.integers(0, len(pool) - 1)) if count else 0
    return [pool[(first + number) % len(pool)] + "+" * (number // len(pool)) for number in range(count)]


def _features(draw: st.DrawFn, dtype: np.dtype[Any], count: int) -> list[Feature]:
    features: list[Feature] = []
    for name in _names(draw, _FEATURE_NAMES, count):
        match draw(st.sampled_from(["scalar", "flag", "one_hot", "index", "vector"])):
            case "scalar":
                features.append(Scalar(name, **_number_options(draw, dtype)))
            case "flag":
                features.append(Flag(name))
            case "one_hot":
                features.append(Categorical(name, _categories(draw, [70, 300]), encoding="one_hot"))
            case "index":
                features.append(Categorical(name, _categories(draw, [300, 50_000, 2**40]), encoding="index"))
            case "vector":
                features.append(Vector(name, draw(_SHAPES), **_number_options(draw, dtype)))
    return features


def _categories(draw: st.DrawFn, large_counts: list[int]) -> Any:
    match draw(st.sampled_from(["count", "range", "labels", "enum", "many"])):
        case "count":
            return draw(st.integers(1, 6))
        case "range":
            start = draw(st.sampled_from([1, -2, 2040, 2**24, 2**53]))
            return range(start, start + draw(st.integers(1, 6)))
        case "labels":
            return draw(st.lists(st.sampled_from(_LABELS), min_size=1, max_size=5, unique=True))
        case "enum":
            return draw(st.sampled_from([Terrain, Rank]))
    return draw(st.sampled_from(large_counts))


def _number_options(draw: st.DrawFn, dtype: np.dtype[Any]) -> dict[str, Any]:
    integer = dtype.kind != "f" or draw(st.booleans())
    low, high = _bounds(draw, dtype, integer)
    normalize = False
    if dtype.kind == "f" and low is not None and high is not None:
        widest = exact_integers(dtype)[1] if integer else np.inf
        normalize = 0 < float(high) - float(low) < widest and draw(st.booleans())
    clip = (low, high) != (None, None) and draw(st.integers(0, 2)) == 2
    return {"low": low, "high": high, "integer": integer, "normalize": normalize, "clip": clip}


def _bounds(draw: st.DrawFn, dtype: np.dtype[Any], integer: bool) -> tuple[Any, Any]:
    sides = draw(st.sampled_from(["neither", "both", "both", "both", "low", "high"]))
    if sides == "neither":
        return None, None
    ends: st.SearchStrategy[Any]
    if integer:
        least, most = exact_integers(dtype)
        ends = st.integers(max(least, -20), 120) | whole_numbers(least, most)
    else:
        largest = float(np.finfo(dtype).max)
        ends = st.sampled_from([0, 1, -1, 0.1, 100, -0.7, 1 / 3]) | st.floats(-largest, largest)
    low, high = sorted([draw(ends), draw(ends)])
    return None if sides == "high" else low, None if sides == "low" else high


def _action(draw: st.DrawFn, entities: dict[str, Entity]) -> Action:
    targets = [name for name, entity in entities.items() if entity.max_count]
    kind = draw(st.sampled_from(["choice", "continuous", *["select"] * bool(targets)]))
    if kind == "select":
        return Select(
            actors=draw(st.sampled_from(list(entities))),
            targets=draw(st.lists(st.sampled_from(targets), min_size=1, unique=True)),
            optional=draw(st.booleans()),
            masked=draw(st.booleans()),
        )
    actors = draw(st.sampled_from([None, *entities]))
    if kind == "choice":
        return Choice(_categories(draw, [70]), actors=actors, masked=draw(st.booleans()))
    return Continuous(draw(_SHAPES), *_bounds(draw, np.dtype(np.float32), False), actors=actors)
