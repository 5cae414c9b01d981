"""`Grid`: numbers or categories in an array of their own, with its own shape and dtype."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from attrs import frozen
from numpy.typing import DTypeLike

from entityspec.errors import SpecError, show
from entityspec.spec.arrays import (
    Array,
    Arrays,
    DType,
    Shape,
    as_array,
    as_objects,
    element_at,
    first_failing,
    has_elements,
    is_numeric,
    nested,
)
from entityspec.spec.categories import Categories, Codes, Column, Labels
from entityspec.spec.checks import BadValue, check_dtype, check_sequence, check_shape
from entityspec.spec.features.base import NO_DEFAULT, Feature, Field, Place, Recipe, Slot, TableColumn
from entityspec.spec.features.categorical import Categorical, CategorySlot, Encoding
from entityspec.spec.features.number_recipes import convert_all
from entityspec.spec.features.numbers import NumberSlot, Scalar, bool_rule, on_scale
from entityspec.spec.numbers import Scale, exact_integers, number_rule

MAX_GRID_SIZE = 2**26  # stored values of one grid, one-hot columns included


@frozen(init=False, repr=False)
class Grid(Feature):
    """An array of any `shape`, () included, stored under the key "<entity>_<name>" in `dtype`.

    Its cells are numbers, under the rules of `Scalar`, or else `categories`, under those of `Categorical`:
    one-hot along a new last axis, or as indices. The dtype is by default the spec's, or int32 for indices.
    A map of positions, such as 0 for the first category, is given as `Codes(array)`.

    A global grid can lie under the entities' positions. `axes` says how its first two axes run: ("y", "x"),
    ("x", "y"), with "-y" for one whose first cell has the greatest y, or `()` for a picture that lies nowhere.
    `origin` is its least corner and `cell_size` the side of a cell, each one number or a pair for x and y.
    `spec.placement()` gives what is assumed where these are left out.

    >>> terrain = Grid("terrain", (2, 2), categories=["grass", "wall"])
    >>> encoder = Spec({}, globals=[terrain, Grid("pixels", (64, 64, 3), dtype=np.uint8)]).compile()
    >>> observation = encoder.encode({"global": [Codes([[0, 1], [1, 1]]), np.zeros((64, 64, 3), np.uint8)]})
    >>> observation["global_terrain"].shape, observation["global_pixels"].dtype
    ((2, 2, 2), dtype('uint8'))
    """

    shape: Shape
    low: float
    high: float
    dtype: str | None
    integer: bool
    normalize: bool
    clip: bool
    scale: Scale
    categories: Categories | None
    encoding: Encoding | None
    axes: tuple[str, ...] | None
    origin: tuple[float, float] | None
    cell_size: tuple[float, float] | None
    width: ClassVar[int] = 0

    def __init__(
        self,
        name: str = "",
        shape: int | Shape | None = None,
        low: float | None = None,
        high: float | None = None,
        *,
        dtype: DTypeLike | None = None,
        integer: bool = False,
        normalize: bool = False,
        clip: bool = False,
        scale: Scale = "linear",
        categories: Labels | None = None,
        encoding: Encoding | None = None,
        axes: Sequence[str] | None = None,
        origin: float | Sequence[float] | None = None,
        cell_size: float | Sequence[float] | None = None,
        optional: bool = False,
        default: object = NO_DEFAULT,
    ) -> None:
        what = self.title(name)
        shape = () if isinstance(shape, tuple | list) and not shape else check_shape(shape, what, MAX_GRID_SIZE)
        dtype = None if dtype is None else check_dtype(dtype, f"{what} dtype", "biuf").name
        try:
            cell = Scalar(name, low, high, integer=integer, normalize=normalize, clip=clip, scale=scale)
            labels = None if categories is None else Categorical(name, categories, encoding=encoding, optional=optional)
        except SpecError as error:
            raise SpecError(f"the cells of {what}: {error}") from None
        if (encoding is not None) if labels is None else cell != Scalar(name):
            raise SpecError(f"{what} mixes options for numbers and for categories (give categories=, or bounds)")
        if labels and any(type(label) is tuple for label in _listed(labels.categories)):
            raise SpecError(f"{what} has a tuple as a label, which would read as a row of cells (use an Enum)")
        if labels and math.prod(shape) * labels.width > MAX_GRID_SIZE:
            raise SpecError(f'{what} would store over {MAX_GRID_SIZE:,} values, the limit (use encoding="index")')
        cells = cell.low, cell.high, dtype, cell.integer, cell.normalize, cell.clip, cell.scale
        kinds = labels and labels.categories, labels and labels.encoding
        self._declare(name, optional, default, shape, *cells, *kinds, *_ground(what, shape, axes, origin, cell_size))

    @property
    def scaled_bounds(self) -> tuple[Array, Array]:
        """As for a `Scalar`."""
        return on_scale(self.low, self.high, self.scale)

    def lay_out(self, place: Place) -> Slot:
        if self.axes and place.entity in place.max_counts:
            raise SpecError(
                f"{self.title()} has axes, but only a global grid lies under the positions (leave them out)"
            )
        return NumberGridSlot(self, place) if self.categories is None else CategoryGridSlot(self, place)


def _ground(what: str, shape: Shape, axes: Any, origin: object, cell_size: object) -> tuple[object, ...]:
    if axes is not None:
        expected = '("y", "x") or ("x", "y"), with a "-" before one that runs backwards, or ()'
        axes = tuple(map(str, check_sequence(axes, f"{what} axes", expected)))
        if axes and sorted(name.removeprefix("-") for name in axes) != ["x", "y"]:
            raise SpecError(f"{what} axes = {show(axes)}: expected {expected}")
        if len(axes) > len(shape):
            raise SpecError(f"{what} has axes for x and y, and the shape {shape} (give it two axes or more)")
    if not axes and (origin is not None or cell_size is not None):
        raise SpecError(f'{what} has an origin or a cell_size, but no axes (add axes=("y", "x") or ("x", "y"))')
    return axes, _pair(origin, f"{what} origin", -math.inf), _pair(cell_size, f"{what} cell_size", 0)


def _pair(given: Any, what: str, above: float) -> tuple[float, ...] | None:
    if given is None:
        return None
    pair = tuple(given) if has_elements(given) else (given, given)
    if len(pair) != 2 or not all(isinstance(each, numbers.Real) and above < float(each) < math.inf for each in pair):
        expected = "a positive number" if above == 0 else "a finite number"
        raise SpecError(f"{what} = {show(given)}: expected {expected}, or one for x and one for y")
    return tuple(float(each) + 0.0 for each in pair)


def _listed(categories: Categories) -> Sequence[object]:
    return () if isinstance(categories.labels, range) else categories.labels


class NumberGridSlot(NumberSlot):
    def __init__(self, grid: Grid, place: Place) -> None:
        self.dtype = dtype = np.dtype(grid.dtype or place.dtype)
        if dtype.kind in "iu" and any(math.isfinite(bound) and bound % 1 for bound in (grid.low, grid.high)):
            raise SpecError(f"{grid.title()} bounds = {grid.low}..{grid.high}: {dtype} needs whole bounds (round them)")
        if dtype.kind != "b":
            switches = {"integer": grid.integer or dtype.kind != "f", "normalize": grid.normalize, "clip": grid.clip}
            rule = number_rule(grid.title(), dtype, grid.low, grid.high, scale=grid.scale, **switches)
        elif (grid.low, grid.high, grid.scale) == (-math.inf, math.inf, "linear"):
            rule = bool_rule(np.dtype(np.uint8), "convert it with bool(), or give the Grid another dtype")
        else:
            raise SpecError(f"{grid.title()} has bounds or a scale, and the dtype bool (leave them out)")
        super().__init__(grid, place, [rule], Field(dtype, grid.shape))

    def recipe(self) -> Recipe:
        constants = {"checked": self._convert, "ndarray": np.ndarray, "dtype": self.dtype}
        value = "$checked($value)"
        if self.dtype.char in self.numbers.safe_chars:  # every value of the dtype fits
            is_safe = f"type($value) is $ndarray and $value.dtype is $dtype and $value.shape == {self.shape}"
            value = f"$value if {is_safe} else {value}"
        return Recipe([], constants, whole=f"({value})")

    def _convert(self, value: object) -> Array:
        if type(value) is np.ndarray and value.shape == self.shape and is_numeric(value):
            if (values := self.numbers.convert(value.reshape(1, -1))) is None:
                raise ValueError
        elif self.shape:
            values = convert_all(self.numbers, [value])
        else:
            values = self.numbers.convert(np.array([self.rule.check(value)], self.rule.plain_dtype))
        return np.asarray(values, self.dtype).reshape(self.shape)

    def read(self, arrays: Arrays) -> Array | None:
        if self.rule.is_mapped:
            return super().read(arrays)
        return arrays[self.key].copy() if self.is_sound(arrays) else None


class CategoryGridSlot(Slot):
    """Treats each cell as a row of one `Categorical`."""

    categories: Categories

    def __init__(self, grid: Grid, place: Place) -> None:
        assert grid.categories
        self.categories, self.is_one_hot = grid.categories, grid.encoding == "one_hot"
        feature = Categorical(grid.name, grid.categories, encoding=grid.encoding)
        self._cell = CategorySlot(feature, place._replace(start=0, dtype=np.dtype(grid.dtype or place.dtype)))
        self.dtype: DType = np.dtype(grid.dtype or self._cell.dtype)
        if not self.is_one_hot and (
            self.dtype.kind not in "iu" or exact_integers(self.dtype)[1] < len(self.categories) - 1
        ):
            raise SpecError(f"{grid.title()}: {self.dtype} cannot index {len(self.categories):,} categories (widen it)")
        self._cell_shape = (len(self.categories),) if self.is_one_hot else ()
        super().__init__(grid, place, Field(self.dtype, grid.shape + self._cell_shape))

    def _cells(self, arrays: Arrays, cells: slice = slice(None)) -> Arrays:
        return {self._cell.key: arrays[self.key].reshape(-1, *self._cell_shape)[cells]}

    def check(self, value: object) -> Array:
        given = value.positions if isinstance(value, Codes) else value
        array = as_array(given) if hasattr(given, "__array__") else None
        if array is None or array.dtype.kind == "O":
            array = as_objects(given, len(self.shape))
        # In a row that spells its grids out, a grid of one cell is a bare label.
        if array.shape != self.shape and not (array.ndim == 0 and math.prod(self.shape) == 1):
            raise BadValue(given, f"an array of shape {self.shape}", "give a label for each cell")
        cells = Codes(array.ravel()) if isinstance(value, Codes) else array.ravel()
        if (positions := self.categories.positions(cells)) is None:
            positions = np.empty(array.size, np.int64)
            for number, cell in enumerate(array.ravel()):
                try:
                    label = Codes(cell) if isinstance(value, Codes) else cell
                    positions[number] = self.categories.position(label, self.feature.title())
                except BadValue as bad:
                    raise BadValue(*bad.parts, element_at(number, self.shape)) from None
        return positions.reshape(self.shape)

    def plain(self, value: object) -> object:
        if not (isinstance(value, Codes) or has_elements(value)):  # one label for every cell
            return self._cell.plain(value)
        labels = self.categories.labels
        return nested([labels[position] for position in self.check(value).ravel().tolist()], self.shape)

    def column_of(self, checked: list[object]) -> Column:
        return Codes(np.array(checked, np.int64).reshape(len(checked), *self.shape))

    def write(self, column: Column, arrays: Arrays) -> bool:
        values = column.positions if isinstance(column, Codes) else column
        if type(values) is not np.ndarray or values.shape[1:] != self.shape:
            return False
        positions = self.categories.positions(Codes(values.ravel()) if isinstance(column, Codes) else values.ravel())
        if positions is not None:
            self._store(positions, self._cells(arrays)[self._cell.key])
        return positions is not None

    def _store(self, positions: Array, cells: Array) -> None:
        if (one_hots := self._cell.one_hots) is not None:
            one_hots.take(positions, 0, cells, "clip")  # they are checked, and "raise" would buffer the output
        elif self.is_one_hot:
            cells.fill(0)
            cells[np.arange(len(cells)), positions] = 1
        else:
            cells[:] = positions

    def recipe(self) -> Recipe:
        return Recipe([], {"store": self._store_one}, after=["$store($value, $out[$row, ...])"])

    def _store_one(self, value: object, out: Array) -> None:
        self._store(self.check(value).ravel(), out.reshape(-1, *self._cell_shape))

    def read(self, arrays: Arrays) -> Array | None:
        positions = self._cell.read(self._cells(arrays))
        return None if positions is None else positions.reshape(len(arrays[self.key]), *self.shape).copy()

    def fault(self, arrays: Arrays) -> BadValue:
        number = first_failing(math.prod(self.shape), lambda cells: self._cell.is_sound(self._cells(arrays, cells)))
        return BadValue(
            *self._cell.fault(self._cells(arrays, slice(number, None))).parts, element_at(number, self.shape)
        )

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return rng.integers(len(self.categories), size=(count, *self.shape))

    def set_bounds(self, low: Arrays, high: Arrays) -> None:
        self._cell.set_bounds(self._cells(low), self._cells(high))

    def manifest(self) -> dict[str, object]:
        return self._cell.manifest()

    def describe(self) -> str:
        return (
            f"{' x '.join(map(str, self.shape))} cells, {self._cell.describe()}"
            if self.shape
            else self._cell.describe()
        )

    def column_names(self) -> list[str]:
        return []

    def table_columns(self) -> list[TableColumn]:
        return [TableColumn(self.name, self.shape, self.categories)]
