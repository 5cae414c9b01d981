"""Encoding and decoding of one entity's rows: which path serves which input, and the one that words errors."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from entityspec.encoding.arrays import Arrays, as_array, as_objects, is_numeric
from entityspec.encoding.bulk import BulkReader
from entityspec.encoding.columns import CategoryColumn, column_steps
from entityspec.encoding.inputs import InputReader
from entityspec.encoding.packers import Packer, generate_packer, rows_per_packer
from entityspec.encoding.row_reader import RowReader
from entityspec.encoding.structure import in_observation, too_many_rows
from entityspec.encoding.tables import Codes, Columns, Matrix, Table
from entityspec.errors import EncodeError
from entityspec.spec.categories import Categories
from entityspec.spec.checks import Misfit
from entityspec.spec.features import title
from entityspec.spec.layout import GLOBAL, RowLayout, Slot, element_name
from entityspec.spec.numbers import NumberRule

Place: TypeAlias = Callable[[int], str]  # how a message refers to a row of the output

_BLOCK_BYTES = 2**21  # of output: temporaries stay small, and every pass over a block finds it in the cache
_VALUES_A_STEP = 16  # a packer does about this many in the time of one column step's calls
_BULK_VALUES_A_STEP = 256  # from here, one matrix beats the packers


class EntityEncoder:
    """Serves the globals too, as an entity of one row.

    Rows of Python values go through packers, or in bulk if there are many. Arrays go through the column
    steps. Whatever one of those declines goes the next slower way, and at last through `_fill_carefully`.
    """

    def __init__(self, layout: RowLayout) -> None:
        self.layout = layout
        self.name = layout.name
        self.rows = RowReader(layout)
        self.inputs = InputReader(self.rows)
        self.steps = column_steps(layout)
        self.max_count = math.inf if layout.max_count is None else layout.max_count
        self.packers: dict[int, Packer] = {}  # by number of rows: those made so far that max_count allows
        self._all_packers: dict[int, Packer] = {}
        self._bulk = BulkReader(self.rows)
        values, steps = max(1, self.rows.starts[-1]), max(1, len(self.steps))
        self._packer_rows = rows_per_packer(layout)
        self._few_rows = min(_VALUES_A_STEP * steps // values, self._packer_rows)
        self._bulk_rows = max(2, _BULK_VALUES_A_STEP * steps // values)
        main = layout.fields[layout.name]
        # Of a wide one-hot block only the ones are touched.
        row_bytes = max(16, min(main.shape[0], values + 16 * steps) * main.dtype.itemsize)
        self._block_rows = _BLOCK_BYTES // row_bytes | 1  # odd: a stride of a power of two thrashes the cache
        has_one_hot = any(isinstance(step, CategoryColumn) and not step.is_index for step in self.steps)
        self._new: Any = np.zeros if has_one_hot else np.empty
        self._fields = [(key, field.shape, field.dtype) for key, field in layout.fields.items()]

    def place(self, row: int) -> str:
        return GLOBAL if self.name == GLOBAL else f"{self.name}[{row}]"

    def encode(self, given: Any, observation: Arrays) -> None:
        """Add this entity's arrays to `observation`. Those of the globals have no row axis."""
        table: Any = self.table(given)
        is_rows = type(table) is list or type(table) is tuple
        count = len(table) if is_rows else table.count
        if count > self.max_count:
            raise too_many_rows(self.name, count, self.max_count)
        if count <= (self._packer_rows if is_rows else self._few_rows):
            try:
                return self._packer(count)(table if is_rows else table.rows(self.layout.slots), observation)
            except Exception:  # whatever it was, the careful path meets it again and knows its place
                pass
        arrays = self.allocate(count)
        if is_rows or not 0 < count <= self._block_rows or not self._write(table, arrays):
            self.fill(table, arrays, 0, self.place)
        observation.update({key: array[0, ...] for key, array in arrays.items()} if self.name == GLOBAL else arrays)
        return None

    def table(self, given: Any, number: int | None = None) -> Table:
        """`number` is the observation's place in its batch."""
        try:
            return self.inputs.table(given)
        except Misfit as misfit:
            raise EncodeError(f"{in_observation(number)}{self.name}{misfit}") from None

    def allocate(self, count: int) -> Arrays:
        arrays = {}
        for key, shape, dtype in self._fields:
            arrays[key] = self._new((count, *shape), dtype)
        return arrays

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

    def _fill_rows(self, rows: Sequence[Any], arrays: Arrays, start: int, place: Place) -> None:
        matrix = self._bulk.matrix(rows) if len(rows) >= self._bulk_rows and type(rows[0]) in (tuple, list) else None
        if matrix is None or not self._write(matrix, _part(arrays, start, len(rows))):
            self._pack(rows, arrays, start, place)

    def _pack(self, rows: Sequence[Any], arrays: Arrays, start: int, place: Place) -> None:
        for first in range(0, len(rows), self._packer_rows):
            some = rows[first : first + self._packer_rows]
            try:
                self._packer(len(some))(some, arrays, start + first)
                continue
            except Exception:
                pass
            self._fill_carefully(some, arrays, start + first, place)

    def _packer(self, count: int) -> Packer:
        packer = self._all_packers.get(count)
        if packer is None:
            packer = self._all_packers[count] = generate_packer(self.layout, self.rows, count)
            if count <= self.max_count:
                self.packers[count] = packer
        return packer

    def _write(self, table: Matrix | Columns, arrays: Arrays) -> bool:
        for step in self.steps:  # noqa: SIM110 - a generator would cost as much as a step
            if not step.write(table, arrays):
                return False
        return True

    def _fill_carefully(self, rows: Sequence[Any], arrays: Arrays, start: int, place: Place) -> None:
        """Apply the rules value by value. This is the judge: the quick paths only accept what it would."""
        slots = self.layout.slots
        checked: list[list[Any]] = [[] for _ in slots]
        for number, row in enumerate(rows, start):
            feature = ""
            try:
                for slot, value, column in zip(slots, self.rows.read(row), checked, strict=True):
                    feature = slot.feature.name
                    column.append(_check(slot, value))
            except Misfit as misfit:
                raise EncodeError(f"{place(number)}{'.' * bool(feature)}{feature}{misfit}") from None
        columns = [
            Codes(np.array(column, np.int64))
            if isinstance(slot.rule, Categories)
            else np.array(column, slot.rule.plain_dtype).reshape(len(rows), *slot.feature.shape)
            for slot, column in zip(slots, checked, strict=True)
        ]
        arrays = _part(arrays, start, len(rows))
        arrays[self.name].fill(0)  # a quick path may have got part of the way
        written = self._write(Columns(columns, len(rows)), arrays)
        assert written

    def verify(self, arrays: Arrays, place: Place) -> None:
        """Raise `EncodeError` unless `encode` could have given these rows."""
        count, size = len(arrays[self.name]), self._block_rows
        for first in range(0, count, size):
            block = arrays if count <= size else {key: arrays[key][first : first + size] for key in self.layout.fields}
            for step in self.steps:
                if fault := step.fault(block):
                    raise EncodeError(f"{place(first + fault[0])}{fault[1]}")

    def decode(self, arrays: Arrays) -> Arrays | None:
        """Named columns, or None where `verify` would raise."""
        columns: Arrays = {}
        for step in self.steps:
            if (decoded := step.read(arrays)) is None:
                return None
            columns.update(decoded)
        return columns


def _part(arrays: Arrays, start: int, count: int) -> Arrays:
    return {key: array[start : start + count] for key, array in arrays.items()}


def _check(slot: Slot, value: Any) -> Any:
    if isinstance(value, Misfit):
        raise value
    if isinstance(slot.rule, Categories):
        return slot.rule.position(value, title(slot.feature))
    return check_array(slot.rule, slot.feature.shape, value) if slot.feature.shape else slot.rule.check(value)


def check_array(rule: NumberRule, shape: tuple[int, ...], value: Any) -> list[float]:
    """The checked elements of one vector, in C order. Raises `Misfit`."""
    array = as_array(value) if hasattr(value, "__array__") else None
    if array is None or array.dtype.kind == "O":  # Arrow gives a matrix as an array of arrays
        array = as_objects(value, len(shape))
    # In a row that spells its vectors out, a vector of one element is a bare number.
    if array.shape != shape and not (array.ndim == 0 and math.prod(shape) == 1):
        raise Misfit(value, f"an array of shape {shape}", "give that many numbers")
    checked = []
    for element in array.ravel().tolist() if is_numeric(array) else array.ravel():
        try:
            checked.append(rule.check(element))
        except Misfit as misfit:
            position = tuple(map(int, np.unravel_index(len(checked), shape)))
            raise Misfit(*misfit.parts, element_name(position)) from None
    return checked
