"""`Categorical`: one of some labels, stored one-hot or as its position."""

from functools import cached_property, lru_cache
from typing import ClassVar, Literal, TypeAlias

import numpy as np
from attrs import frozen

from entityspec.errors import SpecError, show
from entityspec.spec.arrays import FEW_ROWS, NARROW, Array, Arrays, Shape, positions_in
from entityspec.spec.categories import Categories, Codes, Column, Labels
from entityspec.spec.checks import BadValue
from entityspec.spec.features.base import (
    NO_DEFAULT,
    NOT_ENCODED,
    Feature,
    Field,
    Place,
    Recipe,
    Slot,
    TableColumn,
    struct_code,
)

Encoding: TypeAlias = Literal["one_hot", "index"]

_MAX_IMPLICIT_ONE_HOT = 256
_MAX_READY_BLOCKS = 64  # ready one-hot blocks take space quadratic in the number of categories


@frozen(init=False, repr=False)
class Categorical(Feature):
    """One of some categories: a count (a cap; the labels are 0 up to it), labels, a range or an Enum.

    `encoding="one_hot"` gives each category a column. `encoding="index"` stores the label's position
    in an integer array of its own, for embeddings. More than 256 categories must name their encoding.
    """

    categories: Categories
    encoding: Encoding
    shape: ClassVar[Shape] = ()

    def __init__(
        self,
        name: str = "",
        categories: Labels | None = None,
        *,
        encoding: Encoding | None = None,
        optional: bool = False,
        default: object = NO_DEFAULT,
    ) -> None:
        what = self.title(name)
        categories = Categories.of(categories, f"{what} categories")
        if encoding is None and len(categories) > _MAX_IMPLICIT_ONE_HOT:
            raise SpecError(
                f"{what} has {len(categories):,} categories: above {_MAX_IMPLICIT_ONE_HOT}, say "
                'encoding="index" (one integer) or encoding="one_hot" (a column for each)'
            )
        if encoding not in (None, "one_hot", "index"):
            raise SpecError(f'{what} encoding = {show(encoding)}: expected "one_hot" or "index"')
        if optional is True and not isinstance(categories.labels, range) and None in categories.labels:
            raise SpecError(f"{what} has None as a label, and is optional as well (keep one of the two)")
        self._declare(name, optional, default, categories, encoding or "one_hot")

    @property
    def width(self) -> int:
        return len(self.categories) if self.encoding == "one_hot" else 0

    def lay_out(self, place: Place) -> Slot:
        return CategorySlot(self, place)


class CategorySlot(Slot):
    categories: Categories

    def __init__(self, feature: Categorical, place: Place) -> None:
        self.categories, self.takes_none, self.writes_sparsely = feature.categories, True, bool(feature.width)
        self.positions = range(len(self.categories))
        self.dtype = place.dtype if feature.width else np.dtype(np.int32 if len(self.positions) <= 2**31 else np.int64)
        super().__init__(feature, place, None if feature.width else Field(self.dtype, ()))

    @cached_property
    def one_hots(self) -> Array | None:
        """The block of each position, where there are few."""
        count = len(self.positions)
        return None if self.own or count > _MAX_READY_BLOCKS else np.eye(count, dtype=self.dtype)

    def check(self, value: object) -> int:
        return self.categories.position(value, self.feature.title())

    def plain(self, value: object) -> object:
        return self.categories.labels[self.check(value)]

    def column_of(self, checked: list[object]) -> Column:
        return Codes(np.array(checked, np.int64))

    def write(self, column: Column, arrays: Arrays) -> bool:
        if (positions := self.categories.positions(column)) is None:
            return False
        out = arrays[self.key]
        if self.own:
            out[:] = positions
        else:
            starts = _few_starts if len(out) <= FEW_ROWS else np.arange
            out.ravel()[starts(self.start, out.size, out.shape[1]) + positions] = 1
        return True

    def recipe(self) -> Recipe:
        lookup, labels, size = self.categories.lookup, self.categories.labels, len(self.positions) * self.dtype.itemsize
        # A plain Enum's hash is a call into Python, so its members are looked up by their names, which are the labels.
        kinds = set(map(type, self.categories.members or ()))
        enum = kinds.pop() if len(kinds) == 1 and labels == tuple(self.categories.names()) else None
        key = "$value._name_ if type($value) is $enum else $value" if enum else "$value"
        if self.one_hots is not None and type(lookup) is dict:
            blocks = {label: self.one_hots[position].tobytes() for label, position in lookup.items()}
            return Recipe([(f"{size}s", f"$blocks[{key}]")], {"blocks": blocks, "enum": enum})
        position = f"$positions[{key}]"
        constants: dict[str, object] = {"positions": lookup, "enum": enum}
        if isinstance(labels, range):
            plain = f"type($value) is int and {labels.start} <= $value < {labels.stop}"
            position = f"($value{f' - {labels.start}' if labels.start else ''} if {plain} else {position})"
        if self.own:
            return Recipe([(struct_code(self.dtype), position)], constants)
        return Recipe([(f"{size}x", None)], constants, after=[f"$out[$row, {self.start} + {position}] = 1"])

    def read(self, arrays: Arrays) -> Array | None:
        stored = arrays[self.key][self.where]
        if self.own:
            return positions_in(self.positions, stored)
        if len(stored) <= FEW_ROWS and self.one_hots is not None:  # fewer calls, though more work for each row
            positions: Array = stored.argmax(1)
            if self.one_hots.take(positions, 0).tobytes() == stored.tobytes():
                return positions
        if stored.shape[1] <= NARROW or stored.dtype.char == "e":
            stored = np.ascontiguousarray(stored)
        ones = (stored == 1).ravel().nonzero()[0]
        if not len(stored) == len(ones) == np.count_nonzero(stored != 0):
            return None
        ones -= np.arange(0, stored.size, stored.shape[1])
        return positions_in(self.positions, ones)

    def fault(self, arrays: Arrays) -> BadValue:
        expected = f"a position in 0..{self.positions[-1]}" if self.own else "one 1 among zeros"
        return BadValue(arrays[self.key][self.where][0].tolist(), expected, NOT_ENCODED)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return rng.integers(len(self.positions), size=count)

    def set_bounds(self, low: Arrays, high: Arrays) -> None:
        if self.own:
            high[self.key][:] = self.positions[-1]

    def manifest(self) -> dict[str, object]:
        return {"kind": "index" if self.own else "one_hot"} | self.categories.manifest()

    def describe(self) -> str:
        return f"{'index' if self.own else 'one-hot'} of {self.categories}"

    def column_names(self) -> list[str]:
        return [] if self.own else [f"{self.name}={label}" for label in self.categories.texts()]

    def table_columns(self) -> list[TableColumn]:
        return [TableColumn(self.name, self.shape, self.categories)]


_few_starts = lru_cache(1024)(np.arange)  # for a few rows, making it again would cost a fifth of the write
