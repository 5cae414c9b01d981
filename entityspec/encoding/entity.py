"""Encoding and decoding of one entity's rows: which path serves which input, and the one that words errors."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from entityspec.encoding.bulk import as_matrix
from entityspec.encoding.columns import Arrays, CategoryColumn, column_steps
from entityspec.encoding.inputs import Codes, Columns, InputReader, Matrix, Table, as_array, is_numeric, join
from entityspec.encoding.packers import Packer, generate_packer, rows_per_packer
from entityspec.encoding.structure import in_observation, too_many_rows
from entityspec.errors import EncodeError
from entityspec.spec.categories import Categories
from entityspec.spec.checks import Misfit
from entityspec.spec.features import title
from entityspec.spec.layout import GLOBAL, RowLayout, Slot, element_name
from entityspec.spec.numbers import NumberRule

Place: TypeAlias = Callable[[int], str]  # how a message refers to a row of the output

_BLOCK_BYTES = 2**20  # of output: every pass over a block finds it in the cache
_FEW_VALUES = 48  # up to here, a packer beats the fixed cost of NumPy's calls
_BULK_ROWS = 256  # from here, one matrix beats the packers
_BULK_BLOCK_ROWS = 8192
_SMALL_TABLE = 2048  # rows


class EntityEncoder:
    """Serves the globals too, as an entity of one row."""

    def __init__(self, layout: RowLayout) -> None:
        self.layout = layout
        self.name = layout.name
        self.reader = InputReader(layout)
        self.steps = column_steps(layout)
        self.max_count = math.inf if layout.max_count is None else layout.max_count
        self.packers: dict[int, Packer] = {}  # by number of rows: those made so far that max_count allows
        self._all_packers: dict[int, Packer] = {}
        self._packer_rows = rows_per_packer(layout)
        self._few_rows = _FEW_VALUES // max(1, self.reader.starts[-1])
        main = layout.fields[layout.name]
        self._block_rows = max(1, _BLOCK_BYTES // max(16, main.shape[0] * main.dtype.itemsize))
        self._has_one_hot = any(isinstance(step, CategoryColumn) and not step.slot.is_index for step in self.steps)

    def place(self, row: int) -> str:
        return GLOBAL if self.name == GLOBAL else f"{self.name}[{row}]"

    def encode(self, given: Any, observation: Arrays) -> None:
        """Add this entity's arrays to `observation`. Those of the globals have no row axis."""
        table = given if type(given) is list else self.table(given)
        count = len(table)
        if count > self.max_count:
            raise too_many_rows(self.name, count, self.max_count)
        if count <= self._few_rows and isinstance(table, (Matrix, Columns)):
            table = table.rows(slice(None))
        if count <= self._packer_rows and isinstance(table, (list, tuple)):
            try:
                return self._packer(count)(table, observation)
            except Exception:  # whatever it was, the careful path meets it again and knows its place
                pass
        arrays = self.allocate(count)
        self.fill(table, arrays, 0, self.place)
        observation.update({key: array[0, ...] for key, array in arrays.items()} if self.name == GLOBAL else arrays)
        return None

    def table(self, given: Any, number: int | None = None) -> Table:
        """`number` is the observation's place in its batch."""
        try:
            return self.reader.table(given)
        except Misfit as misfit:
            raise EncodeError(f"{in_observation(number)}{self.name}{misfit}") from None

    def allocate(self, count: int) -> Arrays:
        new: Any = np.zeros if self._has_one_hot else np.empty
        return {key: new((count, *field.shape), field.dtype) for key, field in self.layout.fields.items()}

    def fill(self, table: Table, arrays: Arrays, start: int, place: Place) -> None:
        """Encode `table` into arrays from `allocate`, from their row `start` on."""
        count, is_rows = len(table), isinstance(table, (list, tuple))
        size = min(self._block_rows, _BULK_BLOCK_ROWS) if is_rows else self._block_rows
        for first in range(0, count, size):
            block = slice(first, min(first + size, count))
            if isinstance(table, (list, tuple)):
                self._fill_rows(table[block], arrays, start + first, place)
            elif not self._write(table, block, arrays, start + first):
                self._fill_carefully(table.rows(block), arrays, start + first, place)

    def _fill_rows(self, rows: Sequence[Any], arrays: Arrays, start: int, place: Place) -> None:
        matrix = as_matrix(rows, self.reader) if len(rows) >= _BULK_ROWS else None
        if matrix is not None and self._write(matrix, slice(0, len(rows)), arrays, start):
            return
        for first in range(0, len(rows), self._packer_rows):
            some = rows[first : first + self._packer_rows]
            try:
                self._packer(len(some))(some, arrays, start + first)
                continue
            except Exception:
                pass
            self._fill_carefully(some, arrays, start + first, place)

    def fill_many(self, tables: list[Table], arrays: Arrays, offsets: list[int], place: Place) -> None:
        """Like `fill`, for tables back to back. Many small ones are joined first, to share NumPy's calls."""
        if len(tables) > 1 and offsets[-1] < _SMALL_TABLE * len(tables) and (joined := join(tables)) is not None:
            self.fill(joined, arrays, 0, place)
            return
        for table, start in zip(tables, offsets, strict=False):
            self.fill(table, arrays, start, place)

    def _packer(self, count: int) -> Packer:
        packer = self._all_packers.get(count)
        if packer is None:
            packer = self._all_packers[count] = generate_packer(self.layout, self.reader, count)
            if count <= self.max_count:
                self.packers[count] = packer
        return packer

    def _write(self, table: Matrix | Columns, block: slice, arrays: Arrays, start: int) -> bool:
        stop = start + block.stop - block.start
        if start or stop != len(arrays[self.name]):
            arrays = {key: array[start:stop] for key, array in arrays.items()}
        return all(step.write(table, block, arrays) for step in self.steps)

    def _fill_carefully(self, rows: Sequence[Any], arrays: Arrays, start: int, place: Place) -> None:
        """Apply the rules value by value. This is the judge: the quick paths only accept what it would."""
        slots = self.layout.slots
        checked: list[list[Any]] = [[] for _ in slots]
        for number, row in enumerate(rows, start):
            feature = ""
            try:
                for slot, value, column in zip(slots, self.reader.row(row), checked, strict=True):
                    feature = slot.feature.name
                    column.append(_check(slot, value))
            except Misfit as misfit:
                raise EncodeError(f"{place(number)}{'.' * bool(feature)}{feature}{misfit}") from None
        columns = [
            Codes(np.array(column, np.int64))
            if isinstance(slot.rule, Categories)
            else np.array(column, slot.rule.plain_dtype)
            for slot, column in zip(slots, checked, strict=True)
        ]
        arrays[self.name][start : start + len(rows)] = 0  # a quick path may have got part of the way
        written = self._write(Columns(columns, len(rows), slots), slice(0, len(rows)), arrays, start)
        assert written

    def verify(self, arrays: Arrays, place: Place) -> None:
        """Raise `EncodeError` unless `encode` could have given these rows."""
        count = len(arrays[self.name])
        for first in range(0, count, self._block_rows):
            block = arrays
            if count > self._block_rows:
                block = {key: arrays[key][first : first + self._block_rows] for key in self.layout.fields}
            for step in self.steps:
                if fault := step.fault(block):
                    raise EncodeError(f"{place(first + fault[0])}{fault[1]}")

    def decode(self, arrays: Arrays) -> dict[str, NDArray[Any]]:
        """Named columns from verified arrays."""
        return {name: column for step in self.steps for name, column in step.read(arrays)}


def _check(slot: Slot, value: Any) -> Any:
    if isinstance(value, Misfit):
        raise value
    if isinstance(slot.rule, Categories):
        return slot.rule.position(value, title(slot.feature))
    return check_array(slot.rule, slot.feature.shape, value) if slot.feature.shape else slot.rule.check(value)


def check_array(rule: NumberRule, shape: tuple[int, ...], value: Any) -> list[float]:
    """The checked elements of one vector, in C order. Raises `Misfit`."""
    try:
        array = as_array(value) if hasattr(value, "__array__") else np.array(value, object)
    except ValueError:  # parts of unequal shapes
        array = np.empty(0)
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
