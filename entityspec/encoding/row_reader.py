"""One row in any form: a sequence in declared order, or anything that has the features by name."""

import math
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from entityspec.encoding.generated import Source
from entityspec.encoding.paths import REQUIRED, Read, attribute_or, has_keys, is_message, write_reads
from entityspec.errors import show
from entityspec.spec.arrays import as_array, items_of
from entityspec.spec.checks import BadValue
from entityspec.spec.features.base import NO_DEFAULT, Slot
from entityspec.spec.layout import RowLayout

_MAX_ROW_TYPES = 64
_TUPLES, _DICTS = frozenset({tuple}), frozenset({dict})


class RowReader:
    """`readers` and `attribute_types` remember how each type of row seen so far is read, for the packers."""

    def __init__(self, layout: RowLayout) -> None:
        self.slots = layout.slots
        self.names = [slot.name for slot in layout.slots]
        # Where each feature begins in a row that spells its vectors out, as the row of a 2-D array does.
        self.starts = [0, *accumulate(math.prod(slot.shape) for slot in layout.slots)]
        self.by_key = _getter(itemgetter, self.names)
        self._by_attribute = _getter(attrgetter, self.names)
        self._dotted = frozenset(name for name in self.names if "." in name)
        if self._dotted:  # attrgetter would follow the dots
            self._by_attribute = lambda row: [getattr(row, name) for name in self.names]
        self.defaults = {slot.name: slot.default() for slot in layout.slots if slot.feature.default is not NO_DEFAULT}
        self.all_by_key = self.by_key  # which knows no defaults
        if self.defaults:
            self.by_key = lambda row: self.all_by_key(self.defaults | _as_dict(row))
            self._all_by_attribute, self._by_attribute = self._by_attribute, self._attributes_or_defaults
        self.readers: dict[type, Callable[[Any], Sequence[Any]]] = {tuple: tuple, list: tuple, dict: self.by_key}
        self.attribute_types: set[type] = set()
        if self._dotted:
            self.readers[dict] = self._read_dotted_keys

    def read(self, row: Any) -> Sequence[Any]:
        """One value for each feature, in declared order. Raises `BadValue`."""
        reader = self.readers.get(type(row)) or self._reader_for(row)
        if len(self.readers) < _MAX_ROW_TYPES:
            self.readers[type(row)] = reader
            if reader is self._by_attribute:
                self.attribute_types.add(type(row))
        try:
            values = self._grouped(reader(row))
        except (LookupError, AttributeError, ValueError):
            self._check_names(row)
            raise
        if len(values) != len(self.slots):
            raise BadValue(row, self.expected(), f"it has {len(values)}")
        return values

    def column(self, rows: Sequence[Any], position: int) -> list[Any]:
        """One feature's values, from rows that have been read before."""
        kinds, name = set(map(type, rows)), self.names[position]
        if kinds == _TUPLES and self.starts[-1] == len(self.names):
            return list(map(itemgetter(position), rows))
        if not self._dotted and (kinds == _DICTS or kinds <= self.attribute_types):
            with suppress(KeyError, AttributeError):  # from a row that leaves it to its default
                return list(map((itemgetter if kinds == _DICTS else attrgetter)(name), rows))
        return [self.read(row)[position] for row in rows]

    def _attributes_or_defaults(self, row: object) -> Sequence[object]:
        try:
            return self._all_by_attribute(row)
        except AttributeError:
            defaults = self.defaults
        return [
            attribute_or(row, each, defaults[each]) if each in defaults else getattr(row, each) for each in self.names
        ]

    def expected(self) -> str:
        flat = f", or {self.starts[-1]} with vectors spelt out" if self.starts[-1] != len(self.names) else ""
        return f"{len(self.names)} values: {show(self.names)[1:-1]}{flat}"

    def _reader_for(self, row: Any) -> Callable[[Any], Sequence[Any]]:
        if isinstance(row, np.ndarray | np.void):
            return self._read_array
        if has_keys(row):
            return self._read_dotted_keys if self._dotted else self._read_mapping
        if isinstance(row, str | bytes | Set | int | float | np.generic | None):
            raise BadValue(row, f"a row of {self.expected()}", "give a list of tuples, dicts or objects")
        if isinstance(row, Sequence) and not hasattr(row, "_fields"):
            return tuple
        if hasattr(row, "__array__") and hasattr(row, "dtype"):
            return self._read_array
        if is_message(row) and (self.defaults or any(map(may_be_absent, self.slots))):
            return self._by_path  # which knows an unset field from a zero
        return self._read_dotted_attributes if self._dotted else self._by_attribute

    def _read_dotted_keys(self, row: Any) -> Sequence[Any]:
        """A name such as "pos.x" is a path, unless the row has that very name."""
        return self._by_path(row) if self._dotted.isdisjoint(row.keys()) else self._read_mapping(row)

    def _read_dotted_attributes(self, row: Any) -> Sequence[Any]:
        for name in self._dotted:
            if hasattr(row, name):
                return self._by_attribute(row)
        return self._by_path(row)

    @cached_property
    def _by_path(self) -> Callable[[Any], Sequence[Any]]:
        source, reads = Source("row"), {}
        for slot in self.slots:
            default = self.defaults.get(slot.name, REQUIRED)
            absent = None if may_be_absent(slot) else default
            reads[source.variable("value")] = Read(tuple(slot.name.split(".")), default, default, absent)
        write_reads(source, "row", reads)
        source.add(f"return {', '.join(reads)},")
        return source.function("reader of nested rows")

    def _read_array(self, row: Any) -> Sequence[Any]:
        array = row if type(row) is np.ndarray else as_array(row)
        if array.dtype.names:
            return self.by_key(array[()])
        return self._grouped(items_of(array) if array.ndim else [row])

    def _read_mapping(self, row: Any) -> Sequence[Any]:
        return self.by_key(dict(row))  # a plain dict, so that a defaultdict invents nothing

    def _grouped(self, values: Sequence[Any]) -> Sequence[Any]:
        if len(values) == len(self.slots) or len(values) != self.starts[-1]:
            return values
        shapes = (slot.shape for slot in self.slots)
        return [
            np.fromiter(values[start:stop], object).reshape(shape) if shape else values[start]
            for shape, start, stop in zip(shapes, self.starts, self.starts[1:], strict=False)
        ]

    def _check_names(self, row: Any) -> None:
        if has_keys(row) or isinstance(row, np.ndarray | np.void):
            known = list(row.keys() if has_keys(row) else row.dtype.names)
            missing = [name for name in self.names if name not in known]
        else:
            known = list(getattr(row, "_fields", None) or (name for name in dir(row) if not name.startswith("_")))
            missing = [name for name in self.names if not hasattr(row, name.partition(".")[0])]
        if missing := [name for name in missing if name not in self.defaults]:
            raise BadValue(row, f"a value named {missing[0]!r}", f"it has {show(known)}") from None


def may_be_absent(slot: Slot) -> bool:
    """Whether None says that there is no value: the feature is optional, or has None as a label."""
    labels = slot.categories.labels if slot.categories and not slot.shape else ()
    return slot.feature.optional or (type(labels) is tuple and None in labels)


def _as_dict(row: Any) -> dict[str, object]:
    return row if type(row) is dict else {name: row[name] for name in row.dtype.names}


def _getter(kind: Callable[..., Any], names: list[str]) -> Callable[[Any], Sequence[Any]]:
    """`itemgetter` and `attrgetter` give a tuple only for two names or more."""
    if len(names) > 1:
        return kind(*names)  # type: ignore[no-any-return]
    if not names:
        return lambda row: ()
    get = kind(*names)
    return lambda row: (get(row),)
