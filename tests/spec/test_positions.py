"""Which features are a position, and how a grid lies under them."""

import math
import pickle

import pytest

import entityspec as es
from entityspec.env.filtering import Filter


def names(spec, position=None):
    return {
        entity: [(each.slot.name, each.column) for each in coordinates]
        for entity, coordinates in spec.placement(position).entities.items()
    }


def test_every_entity_that_has_a_position_is_placed():
    entities = {
        "bird": es.Entity("hp", "x", "y", "z"),
        "ghost": es.Entity(es.Scalar("X", optional=True), es.Scalar("Y", optional=True)),
        "rock": es.Entity("hp", es.Vector("pos", 2)),
        "coin": es.Entity("x"),
        "tile": es.Entity(es.Categorical("x", 3), "y"),
    }
    assert names(es.Spec(entities, globals=["row", "col"])) == {
        "bird": [("x", 1), ("y", 2), ("z", 3)],
        "ghost": [("X", 0), ("Y", 2)],
        "rock": [("pos", 1), ("pos", 2)],
        "global": [("col", 1), ("row", 0)],
    }


def test_a_declared_position_replaces_the_usual_names():
    entities = {
        "ship": es.Entity("x", "y", "north", "east"),
        "gull": es.Entity("east", "north", "up"),
        "map": es.Entity("x", "y"),
    }
    spec = es.Spec(entities, position=["east", "north", "up"])
    assert names(spec) == {"ship": [("east", 3), ("north", 2)], "gull": [("east", 0), ("north", 1), ("up", 2)]}
    assert (names(spec, "x"), names(spec.replace(position=()))) == ({"ship": [("x", 0)], "map": [("x", 0)]}, {})
    assert es.Spec.from_json(spec.to_json()) == pickle.loads(pickle.dumps(spec)) == spec != es.Spec(entities)
    assert (Filter(spec, ["ship"]).spec.position, Filter(spec, ["map"]).spec.position) == (spec.position, ())
    with pytest.raises(es.SpecError, match=r"position = .*the numbers are \['x', 'y', 'north'"):
        es.Spec(entities, position=["east", "nord"])


def ground(shape, x=(None, None), y=(None, None), integer=False, **options):
    unit = es.Entity(es.Scalar("x", *x, integer=integer), es.Scalar("y", *y, integer=integer))
    spec = es.Spec({"unit": unit}, globals=[es.Grid("map", shape, **options)])
    assert es.Spec.from_json(spec.to_json()) == spec
    return spec.placement().grids.get("map")


def index(found, x, y):
    cells = {}
    for along, position in ((found.x, x), (found.y, y)):
        cell = math.floor((position - along.low) / along.cell_size)
        cells[along.axis] = along.cells - 1 - cell if along.is_reversed else cell
    return cells[0], cells[1]


@pytest.mark.parametrize(
    ("found", "position", "expected", "is_ambiguous"),
    [
        (ground((4, 8), (0, 7), (0, 3)), (6.9999, 1), (1, 7), False),
        (ground((8, 4, 3), (0, 7), (0, 3)), (7, 1), (7, 1), False),
        (ground((4, 4), (1, 4), (1, 4), integer=True), (4, 1), (0, 3), True),
        (ground((4, 8), (0, 8), (0, 4)), (6.9, 0.6), (0, 6), False),
        (ground((4, 8)), (2.9, 1), (1, 2), True),
        (ground((4, 4), axes=("x", "y")), (3, 1), (3, 1), False),
        (ground((4, 4), (0, 3), (0, 3), axes=("-y", "x")), (3, 0), (3, 3), False),
        (ground((4, 4), (-1, 1), (-1, 1), axes=("y", "x")), (0.6, -0.4), (1, 3), False),
        (ground((2, 2), (0, 9), (0, 9), True, axes=("y", "x")), (4, 5), (1, 0), False),
        (ground((9, 9), integer=True, axes=("y", "x"), origin=(-32, 0), cell_size=16), (0, 15), (0, 2), False),
    ],
)
def test_the_cell_under_a_position(found, position, expected, is_ambiguous):
    assert (index(found, *position), found.is_ambiguous) == (expected, is_ambiguous)
    assert ("assumed" in found.describe()) == (not found.is_declared)


def test_a_picture_lies_nowhere():
    assert ground((64, 64, 3), (0, 9), (0, 9)) is ground((10, 10), (0, 9), (0, 9), axes=()) is ground((10,)) is None


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: es.Grid("map", (2, 2), axes="yx"), r'expected \("y", "x"\)'),
        (lambda: es.Grid("map", (2, 2), axes=("x", "-x")), r'expected \("y", "x"\)'),
        (lambda: es.Grid("map", 2, axes=("x", "y")), "two axes or more"),
        (lambda: es.Grid("map", (2, 2), origin=1), "no axes"),
        (lambda: es.Grid("map", (2, 2), axes=("x", "y"), cell_size=(1, 0)), "a positive number"),
        (lambda: es.Grid("map", (2, 2), axes=("x", "y"), origin=math.nan), "a finite number"),
        (lambda: es.Spec({"unit": es.Entity(es.Grid("map", (2, 2), axes=("x", "y")))}), "only a global grid"),
    ],
)
def test_bad_declarations(declare, message):
    with pytest.raises(es.SpecError, match=message):
        declare()
