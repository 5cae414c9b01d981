"""Encoding and decoding of one entity's rows: which path serves which input, and the one that words errors."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from entityspec.encoding.bulk import BulkReader
from entityspec.encoding.inputs import InputReader
from entityspec.encoding.packers import DECLINED, Packer, PackerMaker
from entityspec.encoding.references import Targets, references_of
from entityspec.encoding.row_reader import RowReader
from entityspec.encoding.structure import too_many_rows
from entityspec.encoding.tables import Columns, Matrix, Row, Table, values_in
from entityspec.errors import EncodeError
from entityspec.spec.arrays import Array, Arrays, first_failing
from entityspec.spec.checks import BadValue
from entityspec.spec.features.base import Slot
from entityspec.spec.features.numbers import merge_scalars
from entityspec.spec.layout import GLOBAL, RowLayout

Place: TypeAlias = Callable[[int], str]  # how a message refers to a row of the output

_BLOCK_BYTES = 2**22  # of output: temporaries stay small, and every pass over a block finds it in the cache
_VALUES_A_STEP = 16  # a packer does about this many in the time of one column step's calls
_BULK_VALUES_A_STEP = 256  # from here, one matrix beats the packers


class EntityEncoder:
    """Serves the globals too, as an entity of one row.

    Rows of Python values go through packers, or in bulk if there are many. Arrays are written a column
    at a time. Whatever one of those declines goes the next slower way, and at last through `_fill_carefully`.
    """

    def __init__(self, layout: RowLayout) -> None:
        self.layout = layout
        self.name = layout.name
        self.rows = RowReader(layout)
        self.inputs = InputReader(self.rows)
        self.references = references_of(layout)
        self._steps = list(merge_scalars(layout.slots))
        self.max_count = math.inf if layout.max_count is None else layout.max_count
        self.packers: dict[int, Packer] = {}  # by number of rows: those made so far that max_count allows
        self._all_packers: dict[int, Packer] = {}
        self._bulk = BulkReader(self.rows)
        values, steps = max(1, self.rows.starts[-1]), max(1, len(self._steps))
        self.packer_maker = PackerMaker(layout, self.rows)
        self._packer_rows = self.packer_maker.max_rows
        self._few_rows = min(_VALUES_A_STEP * steps // values, self._packer_rows)
        self._bulk_rows = max(2, _BULK_VALUES_A_STEP * steps // values)
        main = layout.fields[layout.name]
        # Of a wide one-hot block only the ones are touched.
        row_bytes = max(16, min(main.shape[0], values + 16 * steps) * main.dtype.itemsize)
        row_bytes += sum(math.prod(slot.shape) * 4 for slot in layout.slots if slot.own and slot.shape)
        self._block_rows = _BLOCK_BYTES // row_bytes | 1  # odd: a stride of a power of two thrashes the cache
        self._new = np.zeros if any(slot.writes_sparsely for slot in layout.slots) else np.empty
        if self._packer_rows == 1:  # so wide that compiling it in the middle of an episode would be a pause
            self._packer(1)
        self._fields = [(key, field.shape, field.dtype) for key, field in layout.fields.items()]

    def place(self, row: int) -> str:
        return GLOBAL if self.name == GLOBAL else f"{self.name}[{row}]"

    def encode(self, given: Any, observation: Arrays, targets: Targets | None) -> None:
        """Add this entity's arrays to `observation`. Those of the globals have no row axis."""
        table: Any = given if type(given) is list else self.table(given)
        is_rows = type(table) is list or type(table) is tuple
        count = len(table) if is_rows else table.count
        if count > self.max_count:
            raise too_many_rows(self.name, count, self.max_count)
        if count <= (self._packer_rows if is_rows else self._few_rows):
            packer = self.packers.get(count) or self._packer(count)
            try:
                packer(table if is_rows else table.rows(self.layout.slots), observation, None, targets)
                return
            except DECLINED:  # whatever it was, the careful path meets it again and knows its place
                pass
        self.encode_table(table, count, self.place, observation)
        if targets:
            self.resolve(table, observation, 0, targets, self.place)
        if self.name == GLOBAL:
            observation |= {key: observation[key][0, ...] for key in self.layout.fields}

    def encode_table(self, table: Table, count: int, place: Place, out: Arrays) -> Arrays:
        """Put new arrays for a table of `count` rows into `out`, which may hold others too."""
        self.allocate(count, out)
        if isinstance(table, (list, tuple)) or not 0 < count <= self._block_rows or not self._write(table, out):
            self.fill(table, {key: out[key] for key in self.layout.fields}, 0, place)
        return out

    def table(self, given: Any) -> Table:
        try:
            return self.inputs.table(given)
        except BadValue as bad:
            raise EncodeError(f"{self.name}{bad}") from None

    def column(self, table: Table, position: int) -> list[object]:
        """One feature's raw values, from a table that has been encoded."""
        if isinstance(table, list | tuple):
            return self.rows.column(table, position)
        return values_in(table.column(position, ()), self.layout.slots[position])

    def resolve(self, table: Table, arrays: Arrays, start: int, targets: Targets, place: Place) -> None:
        """Store the references of a table that has been encoded from the row `start` on."""
        for reference in self.references:
            values = self.column(table, reference.position)
            rows = reference.resolve(values, targets[reference.key], lambda row: place(start + row))
            arrays[reference.key][start : start + len(rows)] = rows

    def allocate(self, count: int, out: Arrays) -> Arrays:
        for key, shape, dtype in self._fields:
            out[key] = self._new((count, *shape), dtype)
        return out

    def fill(self, table: Table, arrays: Arrays, start: int, place: Place) -> None:
        """Encode `table` into arrays from `allocate`, from their row `start` on."""
        if isinstance(table, (list, tuple)):
            size = self._block_rows // 16 + self._bulk_rows  # Python objects take far more room
            for first in range(0, len(table), size):
                self._fill_rows(
                    table if len(table) <= size else table[first : first + size], arrays, start + first, place
                )
            return
        size = self._block_rows
        for first in range(0, table.count, size):
            block = table if table.count <= size else table.part(slice(first, first + size))
            if not self._write(block, _part(arrays, start + first, block.count)):
                self._pack(block.rows(self.layout.slots), arrays, start + first, place)

    def _fill_rows(self, rows: Sequence[Row], arrays: Arrays, start: int, place: Place) -> None:
        matrix = self._bulk.matrix(rows) if len(rows) >= self._bulk_rows and type(rows[0]) in (tuple, list) else None
        if matrix is None or not self._write(matrix, _part(arrays, start, len(rows))):
            self._pack(rows, arrays, start, place)

    def _pack(self, rows: Sequence[Row], arrays: Arrays, start: int, place: Place) -> None:
        for first in range(0, len(rows), self._packer_rows):
            some = rows[first : first + self._packer_rows]
            packer = self._packer(len(some))
            try:
                packer(some, arrays, start + first)
                continue
            except DECLINED:
                pass
            self._fill_carefully(some, arrays, start + first, place)

    def _packer(self, count: int) -> Packer:
        packer = self._all_packers.get(count)
        if packer is None:
            packer = self._all_packers[count] = self.packer_maker.make(count)
            if count <= self.max_count:
                self.packers[count] = packer
        return packer

    def _write(self, table: Matrix | Columns, arrays: Arrays) -> bool:
        for features, step in self._steps:  # noqa: SIM110 - a generator would cost as much as a step
            if not step.write(table.column(features, step.shape), arrays):
                return False
        return True

    def _fill_carefully(self, rows: Sequence[Row], arrays: Arrays, start: int, place: Place) -> None:
        """Apply the rules value by value. This is the judge: the quick paths only accept what it would."""
        slots = self.layout.slots
        checked: list[list[object]] = [[] for _ in slots]
        for number, row in enumerate(rows, start):
            feature = ""
            try:
                for slot, value, column in zip(slots, self.rows.read(row), checked, strict=True):
                    feature = f".{slot.name}"
                    column.append(slot.check(value))
            except BadValue as bad:
                raise EncodeError(f"{place(number)}{feature}{bad}") from None
        columns = [slot.column_of(column) for slot, column in zip(slots, checked, strict=True)]
        arrays = _part(arrays, start, len(rows))
        for array in arrays.values():
            array.fill(0)  # a quick path may have got part of the way
        written = self._write(Columns(columns, len(rows)), arrays)
        assert written

    def verify(self, arrays: Arrays, place: Place) -> None:
        """Raise `EncodeError` unless `encode` could have given these rows."""
        count, size = len(arrays[self.name]), self._block_rows
        for first in range(0, count, size):
            block = arrays if count <= size else self._select(arrays, slice(first, first + size))
            for _, step in self._steps:
                if not step.is_sound(block):
                    raise self._first_fault(block, lambda row, first=first: place(first + row))  # type: ignore[misc]

    def _first_fault(self, arrays: Arrays, place: Place) -> EncodeError:
        slot = next(slot for slot in self.layout.slots if not slot.is_sound(arrays))
        row = first_failing(len(arrays[self.name]), lambda rows: slot.is_sound(self._select(arrays, rows)))
        return EncodeError(f"{place(row)}.{slot.name}{slot.fault(self._select(arrays, slice(row, row + 1)))}")

    def _select(self, arrays: Arrays, rows: slice) -> Arrays:
        return {key: arrays[key][rows] for key in self.layout.fields}

    def read(self, arrays: Arrays, place: Place) -> Iterator[tuple[Slot, Array]]:
        """Each slot, with what it reads. Raises where `verify` would."""
        for features, step in self._steps:
            if (column := step.read(arrays)) is None:
                raise self._first_fault(arrays, place)
            if isinstance(features, slice):
                yield from zip(self.layout.slots[features], np.ascontiguousarray(column.T), strict=True)
            else:
                yield step, column


def _part(arrays: Arrays, start: int, count: int) -> Arrays:
    return {key: array[start : start + count] for key, array in arrays.items()}
