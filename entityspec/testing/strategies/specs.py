"""Whole specs. Each is sound by construction, so that none is drawn only to be thrown away."""

import enum
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument
from numpy.typing import DTypeLike

from entityspec.spec.actions import Choice, Continuous, Select
from entityspec.spec.actions.base import Action, MaxCounts
from entityspec.spec.arrays import DType, Shape, nested
from entityspec.spec.declaration import declare_again
from entityspec.spec.entity import Entity
from entityspec.spec.features import FEATURE_KINDS, Angle, Categorical, Flag, Grid, Ref, Scalar, Tags, Vector
from entityspec.spec.features.base import Feature
from entityspec.spec.numbers import exact_integers, signed_log
from entityspec.spec.spec import Spec
from entityspec.testing.strategies.arguments import as_invalid_argument, check_size, check_type
from entityspec.testing.strategies.lists import repeated
from entityspec.testing.strategies.numbers import whole_numbers
from entityspec.testing.strategies.values import values


class Terrain(enum.Enum):
    GRASS = "g"
    WATER = 0
    ROCK = (1, 2)


class Rank(enum.IntEnum):
    HIGH = 7
    LOW = -1
    NONE = 0


class Status(enum.Flag):
    WET = 1
    COLD = 2
    LOST = 8


class Access(enum.IntFlag):
    WRITE = 4
    READ = 1


# No name has an underscore or is "mask", so no two keys collide.
_ENTITY_NAMES = ("unit", "food", "it's", "größe", "a.b", "x y")
_FEATURE_NAMES = ("x", "y", "class", "it's", "x y", "größe", "a.b", "0", '"', "{0}")
_ACTION_NAMES = ("move", "pick", "lambda", "ärger")
_DTYPES = ("float32", "float16", "float64", "int32", "int8", "uint8", "int16", "int64", "uint64")
_LABELS = ("a", "b", "", "1", None, 0, -3, 2**70, 0.5, True, (0, "a"), (), "größe")
_SHAPES = st.sampled_from([(2,), (1,), (3,), (2, 2), (1, 3, 2), (30,), (5, 6)])
_GRID_SHAPES = st.sampled_from([(2, 3), (), (1,), (2, 2, 3), (5, 6)])
_GRID_DTYPES = (None, "uint8", "bool", "int16", "int32", "float16", "float32", "float64")
_MAX_COUNTS = st.sampled_from([3, 1, 2, 8, 40, 300])


def specs(
    *,
    dtypes: Iterable[DTypeLike] = _DTYPES,
    max_entities: int = 3,
    max_features: int = 5,
    max_actions: int = 3,
    capped: bool = False,
) -> st.SearchStrategy[Spec]:
    """Specs with every kind of feature, category, action and dtype, every option of those, and awkward names.

    With `capped=True` every entity has a `max_count`, as padding and flattening need. They shrink toward
    one entity or one global, with no actions.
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
    draw: st.DrawFn, dtypes: list[DType], max_entities: int, max_features: int, max_actions: int, capped: bool
) -> Spec:
    dtype = draw(st.sampled_from(dtypes))
    caps: st.SearchStrategy[int | None] = _MAX_COUNTS if capped else st.one_of(_MAX_COUNTS, st.none())
    only_globals = _rarely(draw)
    names = _names(draw, _ENTITY_NAMES, 0 if only_globals else draw(st.integers(1, max_entities)))
    entities, max_counts = {}, {name: draw(caps) for name in names}
    for name in names:
        count = 0 if _rarely(draw) else draw(st.integers(1, max_features))
        entities[name] = Entity(*_features(draw, dtype, count, max_counts), max_count=max_counts[name])
    globals = _features(draw, dtype, draw(st.integers(int(only_globals), min(3, max_features))), max_counts)
    globals = [_under_positions(draw, each) if isinstance(each, Grid) else each for each in globals]
    actions: dict[str, Action] = {}
    action_names = _names(draw, _ACTION_NAMES, draw(st.integers(0, max_actions)))
    for name in action_names:
        leads = name != action_names[-1] and draw(st.booleans())
        actions[name] = _action(draw, entities, actions, leads)
    if _sometimes(draw):  # so that a `when` names a later action
        actions = dict(reversed(actions.items()))
    return Spec(entities, globals=globals, actions=actions, dtype=dtype)


def _sometimes(draw: st.DrawFn) -> bool:
    return draw(st.integers(0, 3)) == 3


def _rarely(draw: st.DrawFn) -> bool:
    return draw(st.integers(0, 15)) >= 14


def _names(draw: st.DrawFn, pool: Sequence[str], count: int) -> list[str]:
    first = draw(st.integers(0, len(pool) - 1)) if count else 0
    return [pool[(first + number) % len(pool)] + "+" * (number // len(pool)) for number in range(count)]


def _features(draw: st.DrawFn, dtype: DType, count: int, entities: MaxCounts) -> list[Feature]:
    features = []
    for name in _names(draw, _FEATURE_NAMES, count):
        feature = _feature(draw, name, dtype, entities, optional=_sometimes(draw))
        if (feature.optional or not isinstance(feature, Ref)) and _sometimes(draw):
            default = None if isinstance(feature, Ref) else draw(values(feature, dtype=dtype))
            feature = declare_again(feature, FEATURE_KINDS, default=default)
        features.append(feature)
    return features


def _feature(draw: st.DrawFn, name: str, dtype: DType, entities: MaxCounts, optional: bool) -> Feature:
    kinds = [
        "scalar",
        "flag",
        "one_hot",
        "index",
        "vector",
        "tags",
        "numbers",
        "cells",
        *["angle"] * (dtype.kind == "f"),
    ]
    labels = [label for label in _LABELS if label is not None or not optional]
    # No flat form holds both all of uint64 and the -1 with which references are padded.
    match draw(st.sampled_from(kinds + ["ref"] * bool(entities and dtype != np.uint64))):
        case "scalar":
            return Scalar(name, **_number_options(draw, dtype), optional=optional)
        case "flag":
            return Flag(name, optional=optional)
        case "one_hot":
            return Categorical(name, _categories(draw, [70, 300], labels), encoding="one_hot", optional=optional)
        case "index":
            categories = _categories(draw, [300, 50_000, 2**40], labels)
            return Categorical(name, categories, encoding="index", optional=optional)
        case "vector":
            shape = draw(_SHAPES)
            return Vector(name, shape, **_number_options(draw, dtype, shape), optional=optional)
        case "tags":
            tags = [label for label in _LABELS if type(label) is not bool]
            is_flag = _sometimes(draw)
            given = draw(st.sampled_from([Status, Access])) if is_flag else _categories(draw, [70], tags)
            return Tags(name, given, optional=optional)
        case "angle":
            return Angle(name, draw(st.sampled_from([math.tau, 360, 1, 24, 0.001])), optional=optional)
        case "ref":
            target: Any = draw(st.sampled_from([*entities]))
            if entities[target] and draw(st.booleans()):
                target = draw(st.lists(st.sampled_from([*filter(entities.get, entities)]), min_size=1, unique=True))
            return Ref(name, target, optional=optional)
        case kind:
            options = _grid_options(draw, dtype, [label for label in labels if type(label) is not tuple], kind)
            return Grid(name, draw(_GRID_SHAPES), **options, optional=optional)


def _grid_options(draw: st.DrawFn, dtype: DType, labels: Sequence[object], kind: str) -> dict[str, Any]:
    is_wide = dtype.kind != "f" and dtype.itemsize == 8  # no flat form holds that and a float, or a negative, as well
    own = draw(st.sampled_from(_GRID_DTYPES[:3] if is_wide else _GRID_DTYPES))
    if kind == "numbers":
        return {"dtype": own} | ({} if own == "bool" else _number_options(draw, np.dtype(own or dtype)))
    can_index = own is None or np.dtype(own).kind in "iu"
    encoding = "index" if can_index and draw(st.booleans()) else "one_hot"
    return {"dtype": own, "categories": _categories(draw, [70], labels), "encoding": encoding}


def _under_positions(draw: st.DrawFn, grid: Grid) -> Feature:
    axes = draw(st.sampled_from([None, (), ("y", "x"), ("x", "-y")])) if len(grid.shape) > 1 else None
    ground = {"origin": (-1, 0.5), "cell_size": 0.25} if axes and draw(st.booleans()) else {}
    return declare_again(grid, (Grid,), axes=axes, **ground)


def _categories(draw: st.DrawFn, large_counts: list[int], labels: Sequence[object] = _LABELS) -> Any:
    match draw(st.sampled_from(["count", "range", "labels", "enum", "many"])):
        case "count":
            return draw(st.integers(1, 6))
        case "range":
            start = draw(st.sampled_from([1, -2, 2040, 2**24, 2**53]))
            return range(start, start + draw(st.integers(1, 6)))
        case "labels":
            return draw(st.lists(st.sampled_from(labels), min_size=1, max_size=5, unique=True))
        case "enum":
            return draw(st.sampled_from([Terrain, Rank]))
    return draw(st.sampled_from(large_counts))


def _number_options(draw: st.DrawFn, dtype: DType, shape: Shape = (), whole: bool = True) -> dict[str, Any]:
    """`whole` says whether the numbers may be declared as integers."""
    integer = dtype.kind != "f" or (whole and draw(st.booleans()))
    pairs = [_bounds(draw, dtype, integer) for _ in range(2 if math.prod(shape) > 1 and _sometimes(draw) else 1)]
    normalize = False
    if dtype.kind == "f" and not any(None in pair for pair in pairs):
        widest = exact_integers(dtype)[1] if integer else np.inf
        normalize = all(0 < float(high) - float(low) < widest for low, high in pairs) and draw(st.booleans())
    clip = set(pairs) != {(None, None)} and draw(st.integers(0, 2)) == 2
    low, high = pairs[0]
    if len(pairs) > 1:  # the elements take them in turn
        low, high = (nested(repeated(ends, math.prod(shape)), shape) for ends in zip(*pairs, strict=True))
    is_apart = not normalize or all(np.diff(signed_log(pair)) for pair in pairs)
    scale = "log" if dtype.kind == "f" and is_apart and _sometimes(draw) else "linear"
    return {"low": low, "high": high, "integer": integer, "normalize": normalize, "clip": clip, "scale": scale}


def _bounds(draw: st.DrawFn, dtype: DType, integer: bool) -> tuple[Any, Any]:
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


def _action(draw: st.DrawFn, entities: dict[str, Entity], earlier: dict[str, Action], leads: bool) -> Action:
    """One that `leads` is a `Choice` or a global `Select`, which the `when` of later ones can name."""
    actors: Any = draw(st.sampled_from([None, *entities]))
    if actors and draw(st.booleans()):
        actors = draw(st.permutations(list(entities)))[: draw(st.integers(1, len(entities)))]
    elif len(earlier) > 0 and draw(st.booleans()):
        actors = draw(st.sampled_from([action.actors for action in earlier.values()]))
    targets = [name for name, entity in entities.items() if entity.max_count]
    kinds = ["choice", "choice" if leads else "continuous", *["select"] * (1 if leads else 2) * bool(targets)]
    kind = draw(st.sampled_from(kinds))
    actors = None if leads and kind == "select" else actors
    when = _when(draw, actors, earlier)
    if kind == "continuous":
        options = _number_options(draw, np.dtype(np.float32), shape := draw(_SHAPES), whole=False)
        return Continuous(shape, options["low"], options["high"], actors=actors, clip=options["clip"], when=when)
    masked, can_idle = draw(st.booleans()), draw(st.booleans())
    if kind == "choice":
        return Choice(_categories(draw, [70]), actors=actors, masked=masked, can_idle=masked and can_idle, when=when)
    targets, optional = draw(st.lists(st.sampled_from(targets), min_size=1, unique=True)), draw(st.booleans())
    return Select(actors=actors, targets=targets, optional=optional, masked=masked, can_idle=can_idle, when=when)


def _when(draw: st.DrawFn, actors: str | list[str] | None, earlier: dict[str, Action]) -> dict[str, list[object]]:
    """Conditions on some of the earlier choices that are global, or that all of these actors make."""
    when = {}
    for name, action in earlier.items():
        is_known = action.actors is None or (actors is not None and _as_set(actors) <= _as_set(action.actors))
        if isinstance(action, Choice) and is_known and draw(st.integers(0, 3)):
            when[name] = draw(st.lists(st.sampled_from(list(action.choices)[:4]), min_size=1, max_size=3))
        elif isinstance(action, Select) and action.actors is None and draw(st.integers(0, 3)):
            picked = [target for target in action.targets if actors and target in _as_set(actors)]
            when[name] = draw(st.lists(st.sampled_from(picked or action.targets), min_size=1, max_size=3))
    return when


def _as_set(actors: str | Sequence[str]) -> set[str]:
    return {actors} if isinstance(actors, str) else set(actors)
