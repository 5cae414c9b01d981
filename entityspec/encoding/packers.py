"""Generated functions that pack a few rows of Python values straight into the output arrays.

A packer is unrolled for one number of rows, because a loop's own cost is about that of the packing.
It only recognises values that plainly fit. For anything else it raises, and the caller goes through the
rows carefully. Users' names and labels reach a packer as values in its namespace, never as source.
"""

import linecache
import math
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from entityspec.encoding.arrays import INTEGER_CHARS, NUMERIC_CHARS, Arrays, as_objects, is_numeric
from entityspec.encoding.columns import NumberRun
from entityspec.encoding.row_reader import RowReader
from entityspec.spec.categories import Categories
from entityspec.spec.layout import GLOBAL, RowLayout, Slot
from entityspec.spec.numbers import NumberRule

_MAX_ROWS = 32
_MAX_VALUES = 768  # in one packer, which bounds the time to compile it
_MAX_ARGUMENTS = 28  # CPython builds longer argument lists and tuples item by item
_MAX_NAMED = 16  # features read by name one by one; for more, one call of a getter is as quick
_MAX_BLOCK = 64  # ready one-hot blocks take space quadratic in the number of categories
_MAX_TABLE = 512  # integers with ready bytes
_MAX_VECTOR = 24  # NumPy is quicker for a longer one

_REAL_TYPES = frozenset({bool, int, float, *(np.dtype(code).type for code in NUMERIC_CHARS)})
_INTEGER_TYPES = frozenset({int, *(np.dtype(code).type for code in INTEGER_CHARS)})
_STRUCT_CODES = {"f2": "e", "f4": "f", "f8": "d", "i1": "b", "i2": "h", "i4": "i", "i8": "q"}
_STRUCT_CODES |= {"u1": "B", "u2": "H", "u4": "I", "u8": "Q"}


class Packer(Protocol):
    def __call__(self, rows: Sequence[Any], arrays: Arrays, start: int | None = None, /) -> None:
        """Pack `rows` into `arrays` from the row `start`. With no `start`, first put new arrays there."""


def rows_per_packer(layout: RowLayout) -> int:
    values = sum(size if (size := math.prod(slot.feature.shape)) <= _MAX_VECTOR else 1 for slot in layout.slots)
    return max(1, min(_MAX_ROWS, _MAX_VALUES // max(values, 1)))


def generate_packer(layout: RowLayout, reader: RowReader, count: int) -> Packer:
    source = _Source(layout, reader, count)
    code = _compile(source.text())
    # `row.attribute2` becomes a read of the feature's own name, which so never passes through the parser.
    attributes = {f"attribute{feature}": sys.intern(name) for feature, name in enumerate(reader.names)}
    code = code.replace(co_names=tuple(attributes.get(name, name) for name in code.co_names))
    return FunctionType(code, source.namespace, argdefs=(None,))


@lru_cache(maxsize=1024)
def _compile(text: str) -> CodeType:
    filename = f"<entityspec packer {hash(text) % 1024}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    return next(code for code in compile(text, filename, "exec").co_consts if isinstance(code, CodeType))


class _Source:
    """The text and the namespace of one packer. The value of feature 2 in row 0 is the local `value0_2`."""

    def __init__(self, layout: RowLayout, reader: RowReader, count: int) -> None:
        self.layout = layout
        self.count = count
        self.namespace: dict[str, Any] = {
            "__builtins__": __builtins__,
            "empty": np.empty,
            "ndarray": np.ndarray,
            "readers": reader.readers,
            "attribute_types": reader.attribute_types,
            "NUMERIC_CHARS": NUMERIC_CHARS,
            "as_floats": _as_floats,
            "INTEGER_TYPES": _INTEGER_TYPES,
        }
        self.values: dict[str, list[str]] = {}  # of each row
        self.vectors: list[str] = []
        self.floats: list[str] = []
        self.first_floats: list[str] = []
        self.bounds: list[str] = []
        self.afterwards: list[str] = []
        # For each array, what to pack in order: a struct code and an expression, which padding lacks.
        self.pieces: dict[str, list[tuple[str, str | None]]] = {key: [] for key in layout.fields}
        for row in range(count):
            values = [f"value{row}_{feature}" for feature in range(len(layout.slots))]
            self.values[f"row{row}"] = values
            for feature, (slot, value) in enumerate(zip(layout.slots, values, strict=True)):
                add = self._add_category if isinstance(slot.rule, Categories) else self._add_numbers
                add(slot, feature, row, value)
            self.first_floats = self.first_floats or list(self.floats)

    def _unpack_rows(self) -> Iterator[str]:
        yield f"{_tuple(list(self.values))} = rows"
        if self.count:
            yield f"if {' and '.join(f'type({row}) is tuple' for row in self.values)}:"
            yield from (f"    {_tuple(values)} = {row}" for row, values in self.values.items())
            yield "else:"
            yield from (f"    {line}" for row, values in self.values.items() for line in self._unpack(row, values))

    def _unpack(self, row: str, values: list[str]) -> Iterator[str]:
        by_reader = f"{_tuple(values)} = readers[type({row})]({row})"
        if 0 < len(values) <= _MAX_NAMED:
            by_key, by_attribute = [], []
            for feature, (slot, value) in enumerate(zip(self.layout.slots, values, strict=True)):
                self.namespace[f"name{feature}"] = slot.feature.name
                by_key.append(f"{value} = {row}[name{feature}]")
                by_attribute.append(f"{value} = {row}.attribute{feature}")
            yield f"if type({row}) in attribute_types: {'; '.join(by_attribute)}"
            yield f"elif type({row}) is dict: {'; '.join(by_key)}"
            by_reader = f"else: {by_reader}"
        yield by_reader

    def _constant(self, name: str, make: Callable[[], Any]) -> str:
        if name not in self.namespace:
            self.namespace[name] = make()
        return name

    def _add_category(self, slot: Slot, feature: int, row: int, value: str) -> None:
        categories, dtype = slot.rule, self.layout.fields[slot.key].dtype
        assert isinstance(categories, Categories)
        if not slot.is_index and len(categories) <= _MAX_BLOCK and type(categories.lookup) is dict:
            blocks = self._constant(f"blocks{feature}", lambda: _one_hot_blocks(categories, dtype))
            self.pieces[slot.key].append((f"{len(categories) * dtype.itemsize}s", f"{blocks}[{value}]"))
            return
        position = f"{self._constant(f'positions{feature}', lambda: categories.lookup)}[{value}]"
        if isinstance(labels := categories.labels, range):
            shifted = f"{value} - {labels.start}" if labels.start else value
            plain = f"type({value}) is int and {labels.start} <= {value} < {labels.stop}"
            position = f"({shifted} if {plain} else {position})"
        if slot.is_index:
            self.pieces[slot.key].append((_STRUCT_CODES[dtype.str[1:]], position))
        else:
            self.pieces[slot.key].append((f"{len(categories) * dtype.itemsize}x", None))
            self.afterwards.append(f"array0[start + {row}, {slot.start} + {position}] = 1")

    def _add_numbers(self, slot: Slot, feature: int, row: int, value: str) -> None:
        rule, size = slot.rule, slot.stop - slot.start
        assert isinstance(rule, NumberRule)
        if size > _MAX_VECTOR:
            self.pieces[slot.key].append((f"{size * rule.dtype.itemsize}x", None))
            if row == self.count - 1:
                convert = self._constant(f"convert{feature}", lambda: partial(_vectors, NumberRun(0, [slot])))
                column = _tuple([f"value{each}_{feature}" for each in range(self.count)])
                target = f"array0[start : start + {self.count}, {slot.start}:{slot.stop}]"
                self.afterwards.append(f"{target} = {convert}({column})")
            return
        elements = [value]
        if shape := slot.feature.shape:
            elements = [f"{value}_{element}" for element in range(size)]
            items = f"{self._constant(f'items{feature}', lambda: partial(_vector_items, shape))}({value})"
            if len(shape) == 1:
                numeric = f"type({value}) is ndarray and {value}.dtype.char in NUMERIC_CHARS"
                items = f"{value} if type({value}) is tuple else {value}.tolist() if {numeric} else {items}"
            self.vectors.append(f"{_tuple(elements)} = {items}")
        for element in elements:
            piece = self._integer(slot, rule, feature, element) if rule.integer else self._float(rule, element)
            self.pieces[slot.key].append(piece)

    def _integer(self, slot: Slot, rule: NumberRule, feature: int, value: str) -> tuple[str, str]:
        if rule.high - rule.low < _MAX_TABLE and not rule.clip and rule.fits_float64:
            self.floats.append(value)  # the table alone would take 1+0j for 1
            table = self._constant(f"table{feature}", lambda: _integer_table(slot))
            return f"{rule.dtype.itemsize}s", f"{table}[{value}]"
        check = self._constant(f"check{feature}", lambda: rule.check)
        plain = f"type({value}) in INTEGER_TYPES and {rule.low} <= ({value} := int({value})) <= {rule.high}"
        exact = f"type({value}) is int and {rule.low} <= {value} <= {rule.high}"
        checked = f"({value} if {exact} or {plain} else {check}({value}))"
        return _STRUCT_CODES[rule.dtype.str[1:]], _normalized(rule, checked)

    def _float(self, rule: NumberRule, value: str) -> tuple[str, str]:
        self.floats.append(value)
        # A normalised value that merely rounds to a bound needs a clamp, which the careful path gives it.
        low, high = (rule.low, rule.high) if rule.normalize and not rule.clip else (rule.accept_low, rule.accept_high)
        if rule.bounded:
            self.bounds.append(f"{low!r} <= {value} and {value} <= {high!r}")
        if rule.clip:
            floor, ceiling = repr(rule.low), repr(rule.high)
            value = f"({floor} if {value} < {floor} else {ceiling} if {value} > {ceiling} else {value})"
        return _STRUCT_CODES[rule.dtype.str[1:]], _normalized(rule, value)

    def text(self) -> str:
        body = [*self._unpack_rows(), *self.vectors, *self._check_floats(), *self._find_arrays()]
        body += [*self._pack(), *self.afterwards]
        return "def pack(rows, arrays, start):\n" + "".join(f"    {line}\n" for line in body)

    def _check_floats(self) -> Iterator[str]:
        """One sum checks them all: it is a float only for Python's numbers, and finite only if each is.

        `struct` then refuses what overflows the dtype. The first row is looked at beforehand because NumPy
        scalars are slow to add, and warn when their own type overflows.
        """
        if not self.floats:
            return
        total = "0.0"
        for group in _groups(self.floats, max(_MAX_ARGUMENTS, len(self.floats) // 50)):
            total = f"sum({_tuple(group)}, {total})"
        unusual = [
            f"(kind := type({value})) is not float and kind is not int and kind is not bool"
            for value in self.first_floats
        ]
        yield f"if {' or '.join(unusual)} or type(total := {total}) is not float:"
        yield f"    {_tuple(self.floats)} = floats = as_floats({_tuple(self.floats)})"
        yield "    total = sum(floats)"
        yield "if total - total: raise ValueError"
        for group in _groups(self.bounds, _MAX_ARGUMENTS):
            yield f"if not ({' and '.join(group)}): raise ValueError"

    def _find_arrays(self) -> Iterator[str]:
        yield "if start is None:"
        yield "    start = 0"
        for number, (key, field) in enumerate(self.layout.fields.items()):
            self.namespace |= {f"key{number}": key, f"dtype{number}": field.dtype}
            shape = field.shape if field.entity is None else (self.count, *field.shape)
            yield f"    arrays[key{number}] = array{number} = empty({shape}, dtype{number})"
        if self.afterwards and self.layout.name == GLOBAL:
            yield "    array0 = array0[None]"
        yield "else:"
        for number in range(len(self.layout.fields)):
            yield f"    array{number} = arrays[key{number}]"

    def _pack(self) -> Iterator[str]:
        for number, (key, field) in enumerate(self.layout.fields.items()):
            row_bytes, offset = math.prod(field.shape) * field.dtype.itemsize, 0
            for group in _groups(self.pieces[key], _MAX_ARGUMENTS):
                packing = struct.Struct("=" + "".join(code for code, _ in group))
                self.namespace[name := f"pack{number}_{offset}"] = packing.pack_into
                values = "".join(f", {value}" for _, value in group if value)
                yield f"{name}(array{number}, start * {row_bytes}{f' + {offset}' if offset else ''}{values})"
                offset += packing.size


def _tuple(names: Sequence[str]) -> str:
    return f"({''.join(f'{name}, ' for name in names)})"


def _groups(items: list[Any], size: int) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _normalized(rule: NumberRule, value: str) -> str:
    return f"({value} - {float(rule.low)!r}) / {rule.span!r}" if rule.normalize else value


def _as_floats(values: tuple[Any, ...]) -> tuple[float, ...]:
    if not _REAL_TYPES.issuperset(map(type, values)):
        raise TypeError
    return tuple(map(float, values))


def _vector_items(shape: tuple[int, ...], value: Any) -> Sequence[Any]:
    if type(value) is list and len(shape) == 1:
        return value
    array = value if type(value) is np.ndarray and is_numeric(value) else as_objects(value, len(shape))
    if array.shape != shape:
        raise ValueError
    return array.ravel().tolist()


def _vectors(run: NumberRun, vectors: tuple[Any, ...]) -> NDArray[Any]:
    # NumPy would look under the mask of an array within a list.
    plain = ({np.ndarray, list, tuple} if len(run.shape) == 1 else {np.ndarray}).issuperset(map(type, vectors))
    objects = None if plain else as_objects(vectors, 1 + len(run.shape))
    if objects is not None and not _REAL_TYPES.issuperset(map(type, objects.ravel())):
        raise TypeError
    array = np.array(vectors if objects is None else objects.tolist())
    # Stacking integers beside floats would round the largest of them.
    exact = run.rule.fits_float64 or array.dtype.kind != "f"
    if not (exact and array.shape[1:] == run.shape):
        raise ValueError
    if (values := run.convert(array.reshape(len(array), -1))) is None:
        raise ValueError
    return values


def _one_hot_blocks(categories: Categories, dtype: np.dtype[Any]) -> dict[Any, bytes]:
    rows = list(map(bytes, np.eye(len(categories), dtype=dtype)))
    return {label: rows[position] for label, position in categories.lookup.items()}


def _integer_table(slot: Slot) -> dict[int, bytes]:
    run = NumberRun(0, [slot])
    integers = range(int(run.rule.low), int(run.rule.high) + 1)
    stored = run.convert(np.array(integers, run.rule.plain_dtype)[:, None])
    assert stored is not None
    return dict(
        zip(
            integers,
            stored.astype(run.rule.dtype).view(f"V{run.rule.dtype.itemsize}").ravel().tolist(),
            strict=True,
        )
    )
