"""The forms in which an entity's rows arrive, each reduced to a list of rows or to a table of arrays."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Set, Sized
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from entityspec.encoding.row_reader import RowReader
from entityspec.encoding.tables import Columns, Matrix, Table, count_of
from entityspec.errors import EncodeError, show, suggest
from entityspec.spec.arrays import NUMERIC_CHARS, as_array, is_numeric
from entityspec.spec.categories import Codes
from entityspec.spec.checks import BadValue
from entityspec.spec.features.base import Slot

_FORMS = "a list of rows, a 2-D or structured array, or named columns"
_ONLY_ARRAYS = frozenset({np.ndarray})
_SMALL_TABLE = 2048  # rows; longer tables gain nothing from being joined
_MANY_IDS, _SHARED_IDS = 256, 1 << 15


class Rows:
    """An entity's rows, in any form, with the author's id for each. An env hands the ids back in `act`.

    For `encode_batch` and a `BatchEnv`, it holds the rows of all envs, and one of two keywords says whose they are.
    With `lengths`, a count for each env, they lie end to end. With `present`, bools of shape (envs, slots), the
    columns and ids begin with that shape too, and only the slots that are present are read.

    >>> encoder = Spec({"food": Entity("x")}).compile()
    >>> encoder.encode_batch({"food": Rows({"x": np.array([1, 2, 3])}, lengths=[2, 1])})["food"][1].tolist()
    [[3.0]]
    >>> encoder.encode_batch({"food": Rows({"x": [[1, 2], [0, 3]]}, present=[[1, 1], [0, 1]])})["food"][1].tolist()
    [[3.0]]
    """

    __slots__ = ("ids", "is_batch", "known_unique", "lengths", "present", "rows")

    rows: Any
    ids: Any

    def __init__(
        self,
        rows: object,
        ids: Iterable[Any] | None = None,
        *,
        lengths: ArrayLike | None = None,
        present: ArrayLike | None = None,
    ) -> None:
        self.rows, self.is_batch = rows, lengths is not None or present is not None
        if self.is_batch:
            if lengths is not None and present is not None:
                raise EncodeError("Rows has both lengths and present (give one: lengths for rows end to end)")
            self.ids, self.lengths, self.present = ids, lengths, present
            return
        # For thousands of ids, seeing that they rise is far quicker than putting them in a set.
        self.known_unique = type(ids) is range or (type(ids) is np.ndarray and _rise(ids))
        if type(ids) is np.ndarray and self.known_unique and ids.size > _MANY_IDS:
            ids = _as_shared_integers(ids)
        given = ids.tolist() if ids is not None and hasattr(ids, "tolist") else ids
        if given is not None and (not hasattr(given, "__iter__") or isinstance(given, (set, frozenset, str))):
            raise EncodeError(f"ids = {show(ids)}: expected an id for each row, in the rows' order (give a list)")
        # A copy, because games change their own lists while they act.
        self.ids = None if given is None else tuple(given)

    def __repr__(self) -> str:
        whose = f", lengths={self.lengths!r}, present={self.present!r}" if self.is_batch else ""
        return f"Rows({self.rows!r}, ids={self.ids!r}{whose})"


class Traced(dict[str, Any]):
    """A raw observation that was read from a `state`, in whose terms `find_fault(state)` words what is wrong."""

    __slots__ = ("find_fault", "state")

    find_fault: Callable[[Any], str | None]
    state: object

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def blame_state(raw: object, prefix: str = "") -> None:
    """For a raw observation that was refused: raise the error in its state's terms, if it has one."""
    if type(raw) is Traced and (fault := raw.find_fault(raw.state)):
        raise EncodeError(prefix + fault) from None


class InputReader:
    """Reads one entity's input in whatever form it has. Raises `BadValue` for a wrong structure."""

    def __init__(self, rows: RowReader) -> None:
        self.rows = rows
        self.slots, self.starts = rows.slots, rows.starts

    def table(self, given: Any) -> Table:
        kind = type(given)
        if kind is list or kind is tuple:
            return given  # type: ignore[no-any-return]
        if kind is np.ndarray and given.ndim == 2:
            if given.shape[1] == self.starts[-1] and given.dtype.char in NUMERIC_CHARS:
                return Matrix(given, self.starts)
        elif kind is dict or (kind is np.ndarray and given.dtype.names):
            try:
                columns = self.rows.all_by_key(given)
                count = len(columns[0])
                for column in columns:
                    if type(column) is not np.ndarray or len(column) != count:
                        break
                else:
                    return Columns(columns, count)
            except (LookupError, ValueError, TypeError):
                pass
        elif kind is Rows:
            if given.is_batch:
                raise BadValue(given, "the rows of one observation", "give encode_batch one dict for all envs")
            table = self.table(given.rows)
            if given.ids is not None:
                check_ids(given.ids, count_of(table), given.known_unique)
            return table
        elif kind is Matrix or kind is Columns:
            return given  # type: ignore[no-any-return]
        return self._unusual(given)

    def joined(self, tables: list[Any]) -> tuple[Matrix | Columns, list[int]] | None:
        """Many small tables as one, and their lengths, if they are alike enough that joining changes no value."""
        kinds = set(map(type, tables))
        try:
            if kinds == _ONLY_ARRAYS:
                counts = list(map(len, tables))
                table = self.table(np.concatenate(tables, casting="no")) if _are_small(counts) else []
                return None if isinstance(table, (list, tuple)) else (table, counts)
            if kinds != {dict}:
                return None
            columns = list(zip(*map(self.rows.all_by_key, tables), strict=True))
            counts = list(map(len, columns[0]))
            for parts in columns:
                if not _ONLY_ARRAYS.issuperset(map(type, parts)) or list(map(len, parts)) != counts:
                    return None
            if _are_small(counts):
                return Columns([np.concatenate(parts, casting="no") for parts in columns], sum(counts)), counts
        except (LookupError, ValueError, TypeError, BadValue):
            pass
        return None

    def _unusual(self, given: Any) -> Table:
        if given is None:  # as some languages write an empty list in JSON
            return []
        if isinstance(given, np.ndarray):
            return self._from_array(given)
        if isinstance(given, Mapping):
            return self._from_names(given, given) if given else []
        if isinstance(given, Sized) and hasattr(given, "columns"):  # any DataFrame
            names = getattr(given, "column_names", None) if hasattr(type(given), "column_names") else given.columns
            return self._from_names(given, names) if len(names) or len(given) else []  # type: ignore[arg-type]
        if hasattr(given, "__array__"):
            return self._from_array(as_array(given))
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            raise BadValue(given, _FORMS, "give [] for no rows, and [row] for one")
        return list(given)

    def _from_array(self, given: NDArray[Any]) -> Table:
        if given.dtype.names and given.ndim == 1:
            return self._from_names(given, given.dtype.names)
        array = as_array(given)
        if array.ndim == 2 and array.shape[1] == self.starts[-1] and is_numeric(array):
            return Matrix(array, self.starts)
        if array.ndim == 0 or (array.ndim == 1 and len(array) and array.dtype.kind != "O"):
            raise BadValue(array, f"a 2-D array of {self.rows.expected()}", "reshape it to (rows, features)")
        return list(array)

    def _from_names(self, given: Any, known: Any) -> Table:
        found = {}
        for slot in self.slots:
            if slot.name in known:
                found[slot.name] = _column(given[slot.name], slot)
            elif slot.name not in self.rows.defaults or not any(other in known for other in self.rows.names):
                named = any(other in known for other in self.rows.names) or not isinstance(given, Mapping)
                remedy = (
                    suggest(slot.name, map(str, known)) if named else "for rows by id, give Rows(d.values(), ids=d)"
                )
                raise BadValue(list(known), f"a column named {slot.name!r}", remedy)
        if not found:
            if isinstance(given, Mapping):
                raise BadValue(given, "a list of rows", "with no features, no column tells how many there are")
            return [()] * len(given)
        lengths = {name: len(column) for name, column in found.items()}
        if len(counts := set(lengths.values())) > 1:
            raise BadValue(lengths, "columns of one length", "give each feature a value for each row", " lengths")
        count = counts.pop()
        columns = [found[slot.name] if slot.name in found else slot.default_column(count) for slot in self.slots]
        table = Columns(columns, count)
        all_arrays = all(isinstance(each.positions if type(each) is Codes else each, np.ndarray) for each in columns)
        return table if all_arrays else table.rows(self.slots)


def _are_small(counts: list[int]) -> bool:
    return sum(counts) < _SMALL_TABLE * len(counts)


def _rise(ids: NDArray[Any]) -> bool:
    return ids.ndim == 1 and ids.dtype.kind in "iu" and not np.count_nonzero(ids[1:] <= ids[:-1])


def _as_shared_integers(rising: NDArray[Any]) -> NDArray[Any]:
    """Making a new `int` for each id at each step takes longer than encoding its row."""
    return _integers()[rising] if rising.item(0) >= 0 and rising.item(-1) < _SHARED_IDS else rising


@cache
def _integers() -> NDArray[Any]:
    return np.arange(_SHARED_IDS).astype(object)


def check_ids(ids: tuple[Any, ...], count: int, known_unique: bool) -> None:
    if len(ids) != count:
        raise BadValue(ids, f"as many as there are rows, {count}", "give one id for each row", " ids")
    try:
        distinct = count if known_unique else len(set(ids))
    except TypeError:
        raise BadValue(ids, "hashable ids", "use ints or strings", " ids") from None
    if distinct < count:
        repeated = Counter(ids).most_common(1)[0][0]
        raise BadValue(ids, "unique ids", f"{show(repeated)} is repeated: give each row its own", " ids")


def _column(given: Any, slot: Slot) -> Any:
    """An array, `Codes`, or else a list: NumPy would turn [1, "a"] into text, and 2**60 beside 0.5 into a float."""
    if type(given) is Codes:
        if slot.categories is None:
            raise BadValue(given, "numbers", "Codes are for a Categorical, or a Grid of categories", f".{slot.name}")
        return Codes(_column(given.positions, slot))
    if hasattr(type(given), "null_count"):  # Arrow and Polars: NumPy would get NaN for a null, or another value
        count = given.null_count
        if count() if callable(count) else count:
            return given.to_pylist() if hasattr(given, "to_pylist") else given.to_list()
    if hasattr(type(given), "isna"):
        if given.ndim > 1:
            raise BadValue(list(given.columns), "one column of that name", "rename the others", f".{slot.name}")
        array = given.to_numpy()
        if slot.takes_none and array.dtype.kind in "fO" and (missing := given.isna()).any():
            if slot.feature.optional and array.dtype.kind == "f" and given.dtype.kind == "f":
                return np.ma.MaskedArray(array, missing.to_numpy())
            return np.where(missing, None, given.astype(object))  # pandas has turned None into NaN
        return array
    if hasattr(given, "__array__"):
        if (array := as_array(given)).ndim:
            return array
    elif isinstance(given, Iterable) and not isinstance(given, str | bytes | Set | Mapping):
        return list(given)
    remedy = "a single row goes in a list: [row]"
    raise BadValue(given, "a column with a value for each row", remedy, f".{slot.name}")
