"""`optional=True`: an absent value is stored as zeros, and one more column says whether the value is there."""

from functools import partial

import numpy as np
from attrs import evolve

from entityspec.spec.arrays import Array, Arrays, absent_rows, has_masked_values, is_absent, mask_rows
from entityspec.spec.categories import Codes, Column
from entityspec.spec.checks import BadValue
from entityspec.spec.features.base import (
    NOT_ENCODED,
    Converter,
    Feature,
    Place,
    Recipe,
    Renamed,
    Slot,
    TableColumn,
    struct_code,
)


class OptionalSlot(Slot):
    """Wraps the slot of any kind. Its columns are masked arrays, in which an absent value is masked whole."""

    takes_none = writes_sparsely = True

    def __init__(self, feature: Feature, place: Place) -> None:
        self.inner = feature.lay_out(place)
        super().__init__(feature, place, self.inner.own)
        self.entity, self.dtype, self.categories = place.entity, place.dtype, self.inner.categories
        self.presence, self.stop = self.stop, self.stop + 1  # the column that says whether the value is there
        # The values that are there pass through arrays of their own, in which this slot has the first columns.
        self._alone = feature.lay_out(place._replace(start=0))

    def check(self, value: object) -> object:
        return None if is_absent(value) else self.inner.check(value)

    def plain(self, value: object) -> object:
        return None if is_absent(value) else self.inner.plain(value)

    def column_of(self, checked: list[object]) -> Column:
        absent = np.array([value is None for value in checked])
        column = self.inner.column_of([value for value in checked if value is not None])
        return _like(column, _spread(_numbers_of(column), ~absent))

    def write(self, column: Column, arrays: Arrays) -> bool:
        values = _numbers_of(column)
        if not has_masked_values(values):
            arrays[self.entity][:, self.presence] = 1
            return self.inner.write(_like(column, np.ma.getdata(values)), arrays)
        masked, axes = np.ma.getmaskarray(values), tuple(range(1, values.ndim))
        present = ~masked.any(axes)
        if axes and np.count_nonzero(present == masked.all(axes)):  # a value that is only partly masked
            return False
        arrays[self.entity][:, self.presence] = present
        stored = arrays[self.key][self.where]
        if count := np.count_nonzero(present):
            some = np.zeros((count, *stored.shape[1:]), stored.dtype)
            if not self._alone.write(_like(column, np.ma.getdata(values)[present]), {self.key: some}):
                return False
            stored[present] = some
        return True

    def recipe(self) -> Recipe:
        inner, there = self.inner.recipe(), "${value}_there"
        zeros = {code: "b''" if code.endswith("s") else "0" for code, _ in inner.pieces}
        stand_in = None
        if inner.before or inner.reals or inner.convert_all:  # which see every row, and so need a value that fits
            stand_in = self.inner.to_raw(self.inner.sample(1, np.random.default_rng(0))).tolist()[0]
        absent = self.own and np.broadcast_to(np.zeros((), self.own.dtype), self.own.shape)
        return evolve(
            inner,
            pieces=[(code, text and f"({text} if {there} else {zeros[code]})") for code, text in inner.pieces],
            constants=inner.constants | {"stand_in": stand_in, "columns": self.where[1:], "absent": absent},
            before=[f"if not ({there} := $value is not None): $value = $stand_in", *inner.before],
            whole=inner.whole and f"({inner.whole} if {there} else $absent)",
            after=[f"if {there}: {statement}" for statement in inner.after],
            last=[f"if not {there}: $out[$row, *$columns] = 0"] if inner.after or inner.convert_all else [],
            presence=(struct_code(self.dtype), there),
        )

    def read(self, arrays: Arrays) -> Array | None:
        flags, stored = arrays[self.entity][:, self.presence], arrays[self.key][self.where]
        present = flags == 1
        if np.count_nonzero(flags != present) or np.count_nonzero(stored[~present]):
            return None
        column = self._alone.read({self.key: stored[present]})
        return None if column is None else _spread(column, present)

    def fault(self, arrays: Arrays) -> BadValue:
        flag = arrays[self.entity][0, self.presence]
        if flag == 1:
            return self.inner.fault(arrays)
        if flag != 0:
            return BadValue(flag, "1 or 0, for whether the value is there", NOT_ENCODED, "?")
        return BadValue(arrays[self.key][self.where][0].tolist(), "zeros, as the value is absent", NOT_ENCODED)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return mask_rows(self.inner.sample(count, rng), rng.random(count) < 0.25)

    def to_raw(self, column: Array) -> Array:
        return mask_rows(self.inner.to_raw(np.ma.getdata(column)), absent_rows(column))

    def set_bounds(self, low: Arrays, high: Arrays) -> None:
        self.inner.set_bounds(low, high)
        least, most = low[self.key][self.where], high[self.key][self.where]
        np.minimum(least, np.zeros_like(least), out=least)
        np.maximum(most, np.zeros_like(most), out=most)

    def converter(self, old: Slot, renamed: Renamed) -> Converter:
        if not isinstance(old, OptionalSlot):
            return self.inner.converter(old, renamed)
        return partial(_convert_present, self.inner.converter(old.inner, renamed))

    def manifest(self) -> dict[str, object]:
        return self.inner.manifest() | {"presence": self.presence}

    def edge_values(self) -> list[object]:
        return self.inner.edge_values()

    def describe(self) -> str:
        return f"{self.inner.describe()}, optional"

    def column_names(self) -> list[str]:
        return [*self.inner.column_names(), f"{self.name}?"]

    def table_columns(self) -> list[TableColumn]:
        return self.inner.table_columns()

    def tabulate(self, column: Array) -> list[Array]:
        return [mask_rows(part, absent_rows(column)) for part in self.inner.tabulate(np.ma.getdata(column))]


def _numbers_of(column: Column) -> Array:
    return column.positions if isinstance(column, Codes) else column


def _like(column: Column, numbers: Array) -> Column:
    return Codes(numbers) if isinstance(column, Codes) else numbers


def _spread(values: Array, present: Array) -> Array:
    """The values of the rows that are `present` as a masked array of all rows."""
    column = np.zeros((len(present), *values.shape[1:]), values.dtype)
    column[present] = values
    return mask_rows(column, ~present)


def _convert_present(convert: Converter, column: Array) -> Column:
    converted = convert(np.ma.getdata(column))
    return _like(converted, mask_rows(_numbers_of(converted), absent_rows(column)))
