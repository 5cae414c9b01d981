"""Generated functions that pack a few rows of Python values straight into the output arrays.

A packer is unrolled for one number of rows, because a loop's own cost is about that of the packing.
It only recognises values that plainly fit. For anything else it raises, and the caller goes through the
rows carefully. Users' names and labels reach a packer as values in its namespace, never as source.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from string import Template
from typing import Any, Protocol, TypeVar

import numpy as np

from entityspec.encoding.generated import define
from entityspec.encoding.references import Targets
from entityspec.encoding.row_reader import RowReader
from entityspec.spec.arrays import REAL_TYPES, Arrays
from entityspec.spec.checks import BadValue
from entityspec.spec.features.base import NO_DEFAULT, Recipe, Slot
from entityspec.spec.layout import GLOBAL, RowLayout

T = TypeVar("T")

# What unsuitable values make a packer raise. A warning is raised where the user has made warnings errors.
DECLINED = (BadValue, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, struct.error, Warning)

_MAX_ROWS = 32
_MAX_VALUES = 192  # in one packer of several rows, which keeps the pause to compile it to a few milliseconds
_MAX_ARGUMENTS = 28  # CPython builds longer argument lists and tuples item by item
_MAX_NAMED = 16  # features read by name one by one; for more, one call of a getter is as quick


class Packer(Protocol):
    def __call__(
        self, rows: Sequence[object], arrays: Arrays, start: int | None = None, targets: Targets | None = None, /
    ) -> None:
        """Pack `rows` into `arrays` from the row `start`. With no `start`, first put new arrays there.

        References are left out, unless `targets` is given.
        """


class PackerMaker:
    """Makes the packers of one entity, for up to `max_rows` rows each, from its slots' recipes."""

    def __init__(self, layout: RowLayout, reader: RowReader) -> None:
        self.layout = layout
        self.recipes = [slot.recipe() for slot in layout.slots]
        values = sum(max(1, len(recipe.pieces)) for recipe in self.recipes)
        self.max_rows = max(1, min(_MAX_ROWS, _MAX_VALUES // max(values, 1)))
        self.namespace: dict[str, object] = {"empty": np.empty, "as_floats": _as_floats}
        self.namespace |= {"readers": reader.readers, "attribute_types": reader.attribute_types}
        for number, (key, field) in enumerate(layout.fields.items()):
            self.namespace |= {f"key{number}": key, f"dtype{number}": field.dtype}
        for feature, (slot, recipe) in enumerate(zip(layout.slots, self.recipes, strict=True)):
            constants = recipe.constants | {"name": slot.name, "convert": recipe.convert_all, "where": slot.where[1:]}
            constants["default"] = reader.defaults.get(slot.name)
            self.namespace |= {f"{name}_{feature}": value for name, value in constants.items()}

    def buffers(self, arrays: Arrays) -> Any:
        """What to give packers that fill these arrays call after call. `struct` is quicker with a memoryview."""
        needs_arrays = any(each.after or each.whole or each.convert_all for each in self.recipes)
        return arrays if needs_arrays else {key: array.data for key, array in arrays.items()}

    def make(self, count: int) -> Packer:
        source = _PackerSource(self.layout, self.recipes, count)
        title = f"packer of {count} rows of {self.layout.name!r}"
        attributes = {f"attribute{feature}": slot.name for feature, slot in enumerate(self.layout.slots)}
        packer = define(source.text(), title, self.namespace | source.structs, attributes)
        packer.__defaults__ = None, None
        return packer


class _PackerSource:
    """The text of one packer. The value of feature 2 in row 0 is the local `value0_2`."""

    def __init__(self, layout: RowLayout, recipes: list[Recipe], count: int) -> None:
        self.layout, self.count = layout, count
        self.arrays = {key: f"array{number}" for number, key in enumerate(layout.fields)}
        self.values = {f"row{row}": [f"value{row}_{each}" for each in range(len(recipes))] for row in range(count)}
        self.structs: dict[str, object] = {}
        self.pieces: dict[str, list[tuple[str, str | None]]] = {key: [] for key in layout.fields}
        self.wholes: dict[str, list[str]] = {}  # the rows of the arrays that are copied, and not packed
        self.all = Recipe([])  # the recipes of all values together, filled in
        for row in range(count):
            for feature, (slot, recipe) in enumerate(zip(layout.slots, recipes, strict=True)):
                self._add(slot, recipe, feature, row)

    def _add(self, slot: Slot, recipe: Recipe, feature: int, row: int) -> None:
        names = {name: f"{name}_{feature}" for name in recipe.constants}
        names |= {"value": f"value{row}_{feature}", "out": self.arrays[slot.key], "row": f"start + {row}"}
        self.pieces[slot.key] += [(code, text and Template(text).substitute(names)) for code, text in recipe.pieces]
        if recipe.presence:
            self.pieces[self.layout.name].append((recipe.presence[0], Template(recipe.presence[1]).substitute(names)))
        if recipe.whole:
            self.wholes.setdefault(slot.key, []).append(Template(recipe.whole).substitute(names))
        for part in ("before", "reals", "conditions", "after", "last"):
            getattr(self.all, part).extend(Template(text).substitute(names) for text in getattr(recipe, part))
        if recipe.convert_all and not row:
            column = _tuple([values[feature] for values in self.values.values()])
            rows = f"start : start + {self.count}"
            self.all.after.append(f"{names['out']}[{rows}, *where_{feature}] = convert_{feature}({column})")

    def text(self) -> str:
        body = [*self._unpack_rows(), *self.all.before, *self._check_reals()]
        body += [f"if not ({' and '.join(some)}): raise ValueError" for some in _groups(self.all.conditions)]
        body += [*self._find_arrays(), *self._pack(), *self.all.after, *self.all.last, *self._resolve()]
        return "def pack(rows, arrays, start, targets):\n" + "".join(f"    {line}\n" for line in body)

    def _unpack_rows(self) -> Iterator[str]:
        yield f"{_tuple(list(self.values))} = rows"
        if self.count:
            yield f"if {' and '.join(f'type({row}) is tuple' for row in self.values)}:"
            yield from (f"    {_tuple(values)} = {row}" for row, values in self.values.items())
            yield "else:"
            yield from (f"    {line}" for row, values in self.values.items() for line in self._unpack(row, values))

    def _unpack(self, row: str, values: list[str]) -> Iterator[str]:
        by_reader = f"{_tuple(values)} = readers[type({row})]({row})"
        if 0 < len(values) <= _MAX_NAMED and not any("." in slot.name for slot in self.layout.slots):
            by_attribute, by_key = [], []
            for feature, (value, slot) in enumerate(zip(values, self.layout.slots, strict=True)):
                name, has_default = f"name_{feature}", slot.feature.default is not NO_DEFAULT
                by_attribute.append(f"{value} = {row}.attribute{feature}")
                by_key.append(f"{value} = {row}{f'.get({name}, default_{feature})' if has_default else f'[{name}]'}")
            if any(slot.feature.default is not NO_DEFAULT for slot in self.layout.slots):
                yield f"if type({row}) in attribute_types:"
                yield f"    try: {'; '.join(by_attribute)}"
                yield f"    except AttributeError: {by_reader}"
            else:
                yield f"if type({row}) in attribute_types: {'; '.join(by_attribute)}"
            yield f"elif type({row}) is dict: {'; '.join(by_key)}"
            by_reader = f"else: {by_reader}"
        yield by_reader

    def _check_reals(self) -> Iterator[str]:
        """One sum checks them all: it is a float only for Python's numbers, and finite only if each is.

        `struct` then refuses what overflows the dtype. The first row is looked at beforehand because NumPy
        scalars are slow to add, and warn when their own type overflows.
        """
        if not (reals := self.all.reals):
            return
        total = "0.0"
        for group in _groups(reals, max(_MAX_ARGUMENTS, len(reals) // 50)):
            total = f"sum({_tuple(group)}, {total})"
        first_row = reals[: len(reals) // self.count]
        unusual = [
            f"(kind := type({each})) is not float and kind is not int and kind is not bool" for each in first_row
        ]
        yield f"if {' or '.join(unusual)} or type(total := {total}) is not float:"
        yield f"    {_tuple(reals)} = floats = as_floats({_tuple(reals)})"
        yield "    total = sum(floats)"
        yield "if total - total: raise ValueError"

    def _find_arrays(self) -> Iterator[str]:
        copies = [
            f"{self.arrays[key]}[start + {row}] = {whole}"
            for key, wholes in self.wholes.items()
            for row, whole in enumerate(wholes)
        ]
        is_global, later = self.layout.name == GLOBAL, "".join(self.all.after + self.all.last)
        yield "if start is None:"
        yield "    start = 0"
        for number, (key, field) in enumerate(self.layout.fields.items()):
            shape = field.shape if is_global else (self.count, *field.shape)
            new = (
                f"{self.wholes[key][0]}.copy()"
                if is_global and key in self.wholes
                else f"empty({shape}, dtype{number})"
            )
            yield f"    arrays[key{number}] = array{number} = {new}"
            if is_global and f"array{number}[" in later:
                yield f"    array{number} = array{number}[None]"
        yield "else:"
        yield from (f"    array{number} = arrays[key{number}]" for number in range(len(self.arrays)))
        yield from ("    " * is_global + line for line in copies)

    def _resolve(self) -> Iterator[str]:
        for feature, slot in enumerate(self.layout.slots):
            if slot.targets and self.count:
                self.structs["pack_rows"] = struct.Struct(f"={self.count}i").pack_into
                rows = ", ".join(f"row_of[{values[feature]}]" for values in self.values.values())
                yield "if targets:"
                yield f"    row_of = targets[key{list(self.arrays).index(slot.key)}][0]"
                yield f"    pack_rows({self.arrays[slot.key]}, 4 * start, {rows})"

    def _pack(self) -> Iterator[str]:
        for key, field in self.layout.fields.items():
            row_bytes, offset = math.prod(field.shape) * field.dtype.itemsize, 0
            for group in _groups(self.pieces[key]):
                packing = struct.Struct("=" + "".join(code for code, _ in group))
                self.structs[name := f"pack{len(self.structs)}"] = packing.pack_into
                values = "".join(f", {value}" for _, value in group if value)
                yield f"{name}({self.arrays[key]}, start * {row_bytes}{f' + {offset}' if offset else ''}{values})"
                offset += packing.size


def _tuple(names: Sequence[str]) -> str:
    return f"({''.join(f'{name}, ' for name in names)})"


def _groups(items: list[T], size: int = _MAX_ARGUMENTS) -> list[list[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _as_floats(values: tuple[float, ...]) -> tuple[float, ...]:
    if not REAL_TYPES.issuperset(map(type, values)):
        raise TypeError
    return tuple(map(float, values))
