"""`Ref`: a row of another entity, given by its id."""

from typing import ClassVar

import numpy as np
from attrs import frozen

from entityspec.errors import SpecError, show, suggest
from entityspec.spec.arrays import Array, Arrays, Shape, mask_rows, positions_in
from entityspec.spec.categories import Column
from entityspec.spec.checks import MAX_COUNT, BadValue, check_name
from entityspec.spec.features.base import (
    NO_DEFAULT,
    NOT_ENCODED,
    Converter,
    Feature,
    Field,
    Place,
    Recipe,
    Slot,
    TableColumn,
)

NO_ROW = -1


@frozen(init=False, repr=False)
class Ref(Feature):
    """A row of the entity `target`, given by its id in `Rows`, or by its row number where there are no ids.

    It is stored as an int32 row number under the key "<entity>_<name>", with -1 for None if it is `optional`.
    One that points at nothing is refused. An entity with two is an edge.

    >>> spec = Spec({"unit": Entity(Ref("holding", "item", optional=True)), "item": Entity("x")})
    >>> raw = {"unit": [("axe",), (None,)], "item": Rows([(0,), (1,)], ids=["key", "axe"])}
    >>> spec.compile().encode(raw)["unit_holding"].tolist()
    [1, -1]
    """

    target: str
    shape: ClassVar[Shape] = ()
    width: ClassVar[int] = 0
    has_presence_column: ClassVar[bool] = False

    def __init__(
        self, name: str = "", target: str | None = None, *, optional: bool = False, default: object = NO_DEFAULT
    ) -> None:
        if default is not NO_DEFAULT and (default is not None or optional is not True):
            raise SpecError(f"{self.title(name)} default = {show(default)}: only None, with optional=True, always fits")
        self._declare(name, optional, default, check_name(target, f"{self.title(name)} target"))

    def lay_out(self, place: Place) -> Slot:
        if self.target not in place.max_counts:
            remedy = suggest(self.target, place.max_counts)
            raise SpecError(f"{self.title()} refers to the unknown entity {self.target!r} ({remedy})")
        return RefSlot(self, place)


class RefSlot(Slot):
    """An id means something only beside the target's rows, so `encoding/references.py` checks and stores the values.

    The methods that would do so for other kinds take anything, and store nothing. Columns hold row numbers.
    """

    def __init__(self, feature: Ref, place: Place) -> None:
        super().__init__(feature, place, Field(np.dtype(np.int32), (), padding=NO_ROW))
        self.refers_to, self.takes_none = feature.target, feature.optional
        self.rows = range(NO_ROW if feature.optional else 0, place.max_counts[feature.target] or MAX_COUNT)

    def check(self, value: object) -> object:
        return None

    def column_of(self, checked: list[object]) -> Column:
        return np.full(len(checked), None)

    def write(self, column: Column, arrays: Arrays) -> bool:
        return True

    def recipe(self) -> Recipe:
        return Recipe([])

    def read(self, arrays: Arrays) -> Array | None:
        stored = arrays[self.key]
        if positions_in(self.rows, stored) is None:
            return None
        return (
            mask_rows(stored.astype(np.int64), stored == NO_ROW) if self.feature.optional else stored.astype(np.int64)
        )

    def fault(self, arrays: Arrays) -> BadValue:
        return BadValue(arrays[self.key][0], f"a row of {self.refers_to!r}", NOT_ENCODED)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Fractions of the target's number of rows, which only the caller knows."""
        return rng.random(count)

    def set_bounds(self, low: Arrays, high: Arrays) -> None:
        low[self.key][:], high[self.key][:] = self.rows[0], self.rows[-1]

    def converter(self, old: Slot) -> Converter:
        if old.refers_to != self.refers_to or old.feature.optional > self.feature.optional:
            raise self.cannot_convert(old)
        return np.asanyarray

    def describe(self) -> str:
        return f"a row of {self.refers_to}" + ", or -1 for none" * self.feature.optional

    def column_names(self) -> list[str]:
        return []

    def table_columns(self) -> list[TableColumn]:
        return [TableColumn(self.name, low=0, high=self.rows[-1], refers_to=self.refers_to)]
