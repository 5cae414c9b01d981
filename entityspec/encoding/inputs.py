"""The forms in which an entity's rows arrive, each reduced to a list of rows or to columns of arrays."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from itertools import accumulate
from operator import attrgetter, itemgetter
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from entityspec.errors import show, suggest
from entityspec.spec.categories import Categories
from entityspec.spec.checks import Misfit
from entityspec.spec.layout import RowLayout, Slot

_FORMS = "a list of rows, a 2-D or structured array, or named columns"
_MAX_ROW_TYPES = 64


class Rows:
    """An entity's rows, in any form, with the author's id for each. An env hands the ids back in `act`."""

    __slots__ = ("ids", "rows")

    def __init__(self, rows: Any, ids: Iterable[Any] | None = None) -> None:
        self.rows = rows
        # A copy, because games change their own lists while they act.
        self.ids = None if ids is None else tuple(ids.tolist() if hasattr(ids, "tolist") else ids)

    def __repr__(self) -> str:
        return f"Rows({self.rows!r}, ids={self.ids!r})"


class Codes:
    """A categorical column given as positions, 0 for the first category, instead of labels."""

    __slots__ = ("positions",)

    def __init__(self, positions: ArrayLike) -> None:
        self.positions: Any = positions

    def __repr__(self) -> str:
        return f"Codes({self.positions!r})"


class Matrix:
    """A 2-D array of numbers: one column for each feature, or for each element of a vector."""

    def __init__(self, array: NDArray[Any], starts: list[int]) -> None:
        self.array = array
        self.starts = starts

    def __len__(self) -> int:
        return len(self.array)

    def numbers(self, features: slice, block: slice) -> NDArray[Any]:
        return self.array[block, self.starts[features.start] : self.starts[features.stop]]

    def labels(self, feature: int, block: slice) -> NDArray[Any] | Codes:
        return self.array[block, self.starts[feature]]

    def rows(self, block: slice) -> list[Any]:
        rows: list[Any] = self.array[block].tolist()
        return rows if self.starts[-1] == len(self.starts) - 1 else list(self.array[block])


class Columns:
    """An array for each feature, in declared order."""

    def __init__(self, columns: list[Any], count: int, slots: Sequence[Slot]) -> None:
        self.columns = columns
        self.count = count
        self.slots = slots

    def __len__(self) -> int:
        return self.count

    def numbers(self, features: slice, block: slice) -> NDArray[Any]:
        columns = self.columns[features]
        if block.stop - block.start < self.count:
            columns = [column[block] for column in columns]
        if len(columns) == 1:
            return columns[0].reshape(len(columns[0]), -1)  # type: ignore[no-any-return]
        return np.array(columns).T

    def labels(self, feature: int, block: slice) -> NDArray[Any] | Codes:
        column = self.columns[feature]
        return Codes(column.positions[block]) if type(column) is Codes else column[block]

    def rows(self, block: slice) -> list[Any]:
        columns: list[Sequence[Any]] = []
        for column, slot in zip(self.columns, self.slots, strict=True):
            if type(column) is Codes:
                columns.append([_label_at(position, slot) for position in _items(column.positions[block])])
            else:
                columns.append(_items(column[block]))
        return list(zip(*columns, strict=True))


Table: TypeAlias = list[Any] | tuple[Any, ...] | Matrix | Columns


def join(tables: list[Any]) -> Table | None:
    """The rows of all tables as one, if they have the same form and dtypes, so that joining changes no value."""
    filled = [table for table in tables if len(table)]
    forms = set(map(type, filled))
    if forms == {Matrix}:
        array = _concatenate([table.array for table in filled])
        return None if array is None else Matrix(array, filled[0].starts)
    if forms != {Columns}:
        return None
    columns = [_concatenate(parts) for parts in zip(*(table.columns for table in filled), strict=True)]
    if any(column is None for column in columns):
        return None
    return Columns(columns, sum(map(len, filled)), filled[0].slots)


def _concatenate(parts: Sequence[Any]) -> Any:
    if Codes in (forms := set(map(type, parts))):
        positions = _concatenate([part.positions for part in parts]) if len(forms) == 1 else None
        return None if positions is None else Codes(positions)
    try:
        return np.concatenate(parts, casting="no")
    except TypeError:
        return None


def is_numeric(array: NDArray[Any]) -> bool:
    """Whether whole-array arithmetic treats these values as Python would treat each of them."""
    return array.dtype.kind in "biuf" and array.dtype.itemsize <= 8 and type(array) is np.ndarray


def as_array(value: Any) -> NDArray[Any]:
    """Like `np.asarray`, but a masked value stays missing instead of showing the data under it."""
    return value if np.ma.is_masked(value) else np.asarray(value)


def _items(column: Any) -> Sequence[Any]:
    if type(column) is np.ndarray and column.dtype.kind not in "mM":  # tolist would make times plain ints
        return column.tolist()  # type: ignore[no-any-return]
    return list(column)


def _label_at(position: Any, slot: Slot) -> Any:
    """A bad position becomes a `Misfit` in its row, so that it is reported with its place."""
    assert isinstance(slot.rule, Categories)
    positions = Categories(range(len(slot.rule)))
    try:
        return slot.rule.labels[positions.position(position)]
    except Misfit:
        return Misfit(position, f"a position in {positions}", "Codes count the categories from 0")


class InputReader:
    """Reads one entity's input in whatever form it has. Raises `Misfit` for a wrong structure."""

    def __init__(self, layout: RowLayout) -> None:
        self.slots = layout.slots
        self.names = [slot.feature.name for slot in layout.slots]
        self.starts = [0, *accumulate(math.prod(slot.feature.shape) for slot in layout.slots)]
        self.row_readers: dict[type, Callable[[Any], Sequence[Any]]] = {tuple: tuple, list: tuple}
        self._by_key = _getter(itemgetter, self.names)

    def table(self, given: Any) -> Table:
        if type(given) is list or type(given) is tuple:
            return given
        if type(given) is Rows:
            table = self.table(given.rows)
            if given.ids is not None:
                _check_ids(given.ids, len(table))
            return table
        if isinstance(given, np.ndarray):
            return self._from_array(given)
        if isinstance(given, Mapping) or hasattr(given, "columns"):  # the second is any DataFrame
            return self._from_names(given)
        if hasattr(given, "__array__"):
            return self._from_array(np.asarray(given))
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            raise Misfit(given, _FORMS, "give [] for no rows, and [row] for one")
        return list(given)

    def _from_array(self, given: NDArray[Any]) -> Table:
        if given.dtype.names and given.ndim == 1:
            return self._from_names(given)
        array = given if type(given) is np.ndarray else as_array(given)
        if array.ndim == 2 and array.shape[1] == self.starts[-1] and is_numeric(array):
            return Matrix(array, self.starts)
        if array.ndim == 0 or (array.ndim == 1 and len(array) and array.dtype.kind != "O"):
            raise Misfit(array, f"a 2-D array of {self._features()}", "reshape it to (rows, features)")
        return list(array)

    def _from_names(self, given: Any) -> Table:
        if isinstance(given, Mapping):
            if not given:
                return []
            known: Any = given
        elif isinstance(given, np.ndarray):
            known = given.dtype.names
        else:
            known = list(getattr(given, "column_names", given.columns))
            if not known and not len(given):
                return []
        columns, plain = [], True
        for slot in self.slots:
            name = slot.feature.name
            if name not in known:
                remedy = suggest(name, map(str, known)) if isinstance(next(iter(known), ""), str) else None
                raise Misfit(list(known), f"a column named {name!r}", remedy or "for a dict of rows, give .values()")
            column = given[name]
            if type(column) is not np.ndarray or column.ndim == 0:
                column = _column(column, slot)
            plain = plain and _suits_numpy(column, slot)
            columns.append(column)
        lengths = [len(column.positions if type(column) is Codes else column) for column in columns]
        if len(set(lengths)) > 1:
            by_name = dict(zip(self.names, lengths, strict=True))
            raise Misfit(by_name, "columns of one length", "give each feature a value for each row", " lengths")
        if not columns:
            return [()] * len(next(iter(given.values())) if isinstance(given, Mapping) else given)
        table = Columns(columns, lengths[0], self.slots)
        return table if plain else table.rows(slice(None))

    def row(self, row: Any) -> Sequence[Any]:
        """One value for each feature, in declared order."""
        reader = self.row_readers.get(type(row)) or self._reader_for(row)
        if len(self.row_readers) < _MAX_ROW_TYPES:
            self.row_readers[type(row)] = reader
        try:
            values = reader(row)
        except (LookupError, AttributeError, ValueError):
            self._check_names(row)
            raise
        values = self._grouped(values)
        if len(values) != len(self.slots):
            raise Misfit(row, self._features(), f"it has {len(values)}")
        return values

    def _reader_for(self, row: Any) -> Callable[[Any], Sequence[Any]]:
        if type(row) is dict:
            return self._by_key
        if isinstance(row, np.ndarray | np.void):
            return self._read_array
        if isinstance(row, Mapping) or (hasattr(row, "keys") and hasattr(row, "__getitem__")):
            return self._read_mapping
        named = hasattr(row, "_fields")
        if isinstance(row, str | bytes | Set | int | float | np.generic | None):
            raise Misfit(row, f"a row of {self._features()}", "give a list of tuples, dicts or objects")
        if not named and isinstance(row, Sequence):
            return tuple
        if hasattr(row, "__array__") and not all(hasattr(row, name) for name in self.names):
            return self._read_array
        if any("." in name for name in self.names):  # attrgetter would follow the dots
            return lambda row: [getattr(row, name) for name in self.names]
        return _getter(attrgetter, self.names)

    def _read_array(self, row: Any) -> Sequence[Any]:
        array = row if type(row) is np.ndarray else as_array(row)
        if array.dtype.names:
            return self._by_key(array[()])
        return self._grouped(_items(array) if array.ndim else [row])

    def _read_mapping(self, row: Any) -> Sequence[Any]:
        return self._by_key(dict(row))  # a plain dict, so that a defaultdict invents nothing

    def _grouped(self, values: Sequence[Any]) -> Sequence[Any]:
        """A row may spell its vectors out, as the row of a 2-D array does."""
        if len(values) == len(self.slots) or len(values) != self.starts[-1]:
            return values
        return [
            np.fromiter(values[start:stop], object).reshape(slot.feature.shape) if slot.feature.shape else values[start]
            for slot, start, stop in zip(self.slots, self.starts, self.starts[1:], strict=False)
        ]

    def _check_names(self, row: Any) -> None:
        if hasattr(row, "keys") or isinstance(row, np.ndarray | np.void):
            known = list(row.keys() if hasattr(row, "keys") else row.dtype.names)
            missing = [name for name in self.names if name not in known]
        else:
            known = [name for name in dir(row) if not name.startswith("_")]
            missing = [name for name in self.names if not hasattr(row, name)]
        if missing:
            raise Misfit(row, f"a value named {missing[0]!r}", f"it has {show(known)}") from None

    def _features(self) -> str:
        flat = f", or {self.starts[-1]} with vectors spelt out" if self.starts[-1] != len(self.names) else ""
        return f"{len(self.names)} values: {show(self.names)[1:-1]}{flat}"


def _check_ids(ids: tuple[Any, ...], count: int) -> None:
    if len(ids) != count:
        raise Misfit(ids, f"{count} ids", "give one id for each row", " ids")
    try:
        distinct = len(set(ids))
    except TypeError:
        raise Misfit(ids, "hashable ids", "use ints or strings", " ids") from None
    if distinct < count:
        repeated = Counter(ids).most_common(1)[0][0]
        raise Misfit(ids, "unique ids", f"{show(repeated)} is repeated: give each row its own", " ids")


def _getter(kind: Callable[..., Any], names: list[str]) -> Callable[[Any], Sequence[Any]]:
    """`itemgetter` and `attrgetter` give a tuple only for two names or more."""
    if len(names) > 1:
        return kind(*names)  # type: ignore[no-any-return]
    getters = list(map(kind, names))
    return lambda row: [get(row) for get in getters]


def _column(given: Any, slot: Slot) -> Any:
    """An array, `Codes`, or else a list: NumPy would turn [1, "a"] into text, and 2**60 beside 0.5 into a float."""
    place = f".{slot.feature.name}"
    if type(given) is Codes:
        if not isinstance(slot.rule, Categories):
            raise Misfit(given, "numbers", "Codes are for a Categorical", place)
        return Codes(_column(given.positions, slot))
    if hasattr(given, "isna") and isinstance(slot.rule, Categories) and given.isna().any():
        return np.where(given.isna(), None, given.astype(object))  # pandas has turned None into NaN
    if hasattr(given, "__array__"):
        if (array := as_array(given)).ndim:
            return array
    elif isinstance(given, Iterable) and not isinstance(given, str | bytes | Set | Mapping):
        return list(given)
    raise Misfit(given, "a column with a value for each row", "a single row goes in a list: [row]", place)


def _suits_numpy(column: Any, slot: Slot) -> bool:
    if type(column) is Codes:
        return type(column.positions) is np.ndarray and column.positions.ndim == 1 and is_numeric(column.positions)
    if type(column) is not np.ndarray or column.shape[1:] != slot.feature.shape:
        return False
    return is_numeric(column) or (type(slot.rule) is Categories and column.dtype.kind in "UTO")
