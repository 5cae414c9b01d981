"""Where things are: which features are an entity's position, and how grids lie under the positions."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from entityspec.errors import SpecError, show
from entityspec.spec.checks import check_name, check_sequence
from entityspec.spec.features import Grid, Scalar, Vector
from entityspec.spec.features.base import Slot
from entityspec.spec.layout import GLOBAL, Layout, RowLayout

_USUAL_NAMES = (
    *(tuple(prefix + axis for axis in "xyz") for prefix in ("", "pos_", "pos.", "position_", "position.")),
    ("col", "row"),
    ("column", "row"),
    *((vector,) for vector in ("position", "pos", "location", "xy", "coordinates")),
)


class Coordinate(NamedTuple):
    """One axis of an entity's position: the `element` of the feature in `slot`, with its declared bounds."""

    slot: Slot
    element: int
    low: float
    high: float
    integer: bool

    @property
    def column(self) -> int:
        """Its column in the entity's row. That of an optional feature's presence is `slot.stop - 1`."""
        return self.slot.start + self.element


class GridAxis(NamedTuple):
    """How a grid lies along x or y: its `cells` cells, on its array's axis `axis`, start at the position `low`.

    A position is in the cell `floor((position - low) / cell_size)`, counted from the end if `is_reversed`.
    """

    axis: int
    cells: int
    low: float
    cell_size: float
    is_reversed: bool


class Ground(NamedTuple):
    """A global grid that lies under the positions. Any axes of its array after the first two are channels."""

    slot: Slot
    x: GridAxis
    y: GridAxis
    is_declared: bool  # whether the spec says that it lies there; if not, it may be a mere picture
    is_ambiguous: bool  # whether it would fit with x and y swapped too, and the spec does not say

    def describe(self) -> str:
        names = {each.axis: "-" * each.is_reversed + name for name, each in (("x", self.x), ("y", self.y))}
        ends = [f"{each.low:g}..{each.low + each.cells * each.cell_size:g}" for each in (self.x, self.y)]
        text = f"indexed [{names[0]}, {names[1]}], under x {ends[0]} and y {ends[1]}"
        return text + " (assumed; declare its axes=)" * (not self.is_declared)


class Placement(NamedTuple):
    """The coordinates of each entity that has a position, the globals included, and the grids under them by name.

    Entities share the axes x, y, z and so on, and one may have fewer of them than another.
    """

    entities: dict[str, tuple[Coordinate, ...]]
    grids: dict[str, Ground]

    def describe(self) -> list[str]:
        """Lines that say what is where, and what was assumed."""
        owners: dict[str, list[str]] = {}
        for entity, coordinates in self.entities.items():
            owners.setdefault(", ".join(dict.fromkeys(each.slot.name for each in coordinates)), []).append(entity)
        lines = [f"position of {', '.join(entities)}: {names}" for names, entities in owners.items()]
        return lines + [f"grid {name}: {ground.describe()}" for name, ground in self.grids.items()]


def check_position(position: object) -> tuple[str, ...] | None:
    if position is None:
        return None
    given = check_sequence([position] if isinstance(position, str) else position, "position", "names of features")
    names = tuple(check_name(name, "a name in position") for name in given)
    if len(set(names)) < len(names):
        raise SpecError(f"position = {show(position)}: expected different names")
    return names


def place(layout: Layout, position: Sequence[str] | None) -> Placement:
    """Everything that the spec leaves open is decided here, so that all its readers assume the same."""
    placed = {name: _coordinates(rows, position) for name, rows in layout.rows.items()}
    placed = {name: coordinates for name, coordinates in placed.items() if coordinates}
    if position and not placed:
        numbers = dict.fromkeys(slot.name for rows in layout.rows.values() for slot in rows.slots if _can_place(slot))
        raise SpecError(
            f"position = {show(position)}: expected Scalars or a Vector that some entity has "
            f"(the numbers are {show(list(numbers))})"
        )
    planar = [coordinates for coordinates in placed.values() if len(coordinates) >= 2]
    slots = layout.rows[GLOBAL].slots if planar and GLOBAL in layout.rows else ()
    return Placement(placed, {slot.name: ground for slot in slots if (ground := _ground(slot, planar))})


def _can_place(slot: Slot) -> bool:
    return isinstance(slot.feature, Scalar | Vector) and slot.feature.scale == "linear"


def _coordinates(rows: RowLayout, position: Sequence[str] | None) -> tuple[Coordinate, ...]:
    numbers = {slot.name: slot for slot in rows.slots if _can_place(slot)}
    if position is not None:
        return _named(numbers, position)
    numbers = {name.lower(): slot for name, slot in numbers.items()} | numbers
    found = (_named(numbers, names) for names in _USUAL_NAMES)
    return next((coordinates for coordinates in found if len(coordinates) >= 2), ())


def _named(numbers: dict[str, Slot], names: Sequence[str]) -> tuple[Coordinate, ...]:
    """An entity needs the first two names. It may lack later ones, such as a height."""
    count = next((number for number, name in enumerate(names) if name not in numbers), len(names))
    slots = [numbers[name] for name in names[:count]] if count >= min(2, len(names)) else []
    return tuple(coordinate for slot in slots for coordinate in _elements(slot))


def _elements(slot: Slot) -> Iterable[Coordinate]:
    feature = slot.feature
    assert isinstance(feature, Scalar | Vector)
    lows, highs = (np.broadcast_to(np.array(end, float), slot.shape).ravel() for end in (feature.low, feature.high))
    for element, (low, high) in enumerate(zip(lows.tolist(), highs.tolist(), strict=True)):
        yield Coordinate(slot, element, low, high, feature.integer)


def _ground(slot: Slot, positions: list[tuple[Coordinate, ...]]) -> Ground | None:
    grid = slot.feature
    if not isinstance(grid, Grid) or len(grid.shape) < 2 or grid.axes == ():
        return None
    fitting = []
    for axes in [grid.axes] if grid.axes else [("y", "x"), ("x", "y")]:
        x, y = (_grid_axis(grid, axes, number, [each[number] for each in positions]) for number in (0, 1))
        if x and y:
            fitting.append((x, y))
    return Ground(slot, *fitting[0], bool(grid.axes), len(fitting) > 1) if fitting else None


def _grid_axis(grid: Grid, axes: Sequence[str], number: int, along: list[Coordinate]) -> GridAxis | None:
    """For x or y, which is the position's axis `number`. None if the grid is not declared to fit, and does not."""
    axis = [name[-1] for name in axes].index("xy"[number])
    cells = grid.shape[axis]
    low = min((each.low for each in along if math.isfinite(each.low)), default=None)
    high = max((each.high for each in along if math.isfinite(each.high)), default=None)
    span = None if low is None or high is None else high - low
    start, is_whole = low or 0.0, all(each.integer for each in along)
    if grid.origin or grid.cell_size:
        start = grid.origin[number] if grid.origin else start
        size = grid.cell_size[number] if grid.cell_size else 1.0
    elif span is None or math.isclose(span, cells):
        size = 1.0
    elif math.isclose(span, cells - 1):  # the bounds are the middles of the first and the last cell
        size, is_whole = 1.0, True
    elif grid.axes:
        size = (span + is_whole) / cells or 1.0
    else:
        return None
    # A whole position lies in the middle of its unit, where no rounding can move it to the next cell.
    return GridAxis(axis, cells, start - 0.5 * is_whole, size, axes[axis].startswith("-"))
