"""Where one entity's rows lie in columns that hold all envs: end to end, or in (envs, slots) arrays with gaps."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import count, repeat
from typing import Any

import numpy as np

from entityspec.encoding.inputs import Rows
from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.spec.arrays import Array, as_array, as_objects, extremes, is_numeric, is_whole, items_of
from entityspec.spec.categories import Codes
from entityspec.spec.checks import MAX_COUNT, BadValue


class BatchRows:
    """Which env each row belongs to, and what the game calls it. It shares no memory with what the game gave.

    `width` is the number of slots that each env has in `present`, or None for rows end to end.
    """

    def __init__(self, offsets: Array, most: int, width: int | None = None, positions: Array | None = None) -> None:
        self.offsets, self.width = offsets, width
        self.size, self.total = len(offsets) - 1, offsets.item(-1)
        self.most = most  # no env has more rows
        self.positions = positions  # of the rows among all envs' slots; None if there are no gaps
        self.ids: Array | None = None
        self.max_count: int | None = None

    @classmethod
    def of(cls, given: Rows) -> "BatchRows":
        """Raises `BadValue` for bad lengths or flags."""
        if given.present is None:
            lengths = _as_array(given.lengths, 1)
            if lengths.ndim == 1 and is_numeric(lengths):
                least, most = extremes(lengths) if len(lengths) else (0, 0)
                if least >= 0 and most <= MAX_COUNT and is_whole(lengths):
                    return cls(offsets_of(lengths), int(most))
            raise BadValue(lengths, "a count of rows for each env", "give a 1-D array of integers", " lengths")
        present = _as_array(given.present, 2)
        is_flags = is_numeric(present) and (present.dtype.kind == "b" or np.array_equal(present != 0, present))
        if present.ndim != 2 or not is_flags:
            raise BadValue(present, "bools of shape (envs, slots)", "for rows end to end, give lengths=", " present")
        size, width = present.shape
        starts = np.arange(0, (size + 1) * width, width) if width else np.zeros(size + 1, np.int64)
        if np.count_nonzero(present) == present.size:
            return cls(starts, width, width)
        positions = present.ravel().nonzero()[0]
        return cls(positions.searchsorted(starts), width, width, positions)

    def pick(self, column: object, what: str) -> Any:
        """The values of the slots that are present, end to end. Raises `BadValue`, which names the column `what`."""
        if self.width is None:
            return column
        if type(column) is Codes:
            return Codes(self.pick(column.positions, what))
        array = column if type(column) is np.ndarray else _as_array(column, 2)
        if array.shape[:2] != (self.size, self.width):
            expected = f"one that begins with {(self.size, self.width)}, as present does"
            raise BadValue(array.shape, expected, "give a value for every slot", f"{what} shape")
        array = array.ravel() if array.ndim == 2 else array.reshape(self.size * self.width, *array.shape[2:])
        return array if self.positions is None else array.take(self.positions, 0)

    def pick_all(self, columns: object, names: Sequence[str]) -> object:
        """`pick` for named columns, or for one array that holds all features."""
        if self.width is None or not (type(columns) is dict or isinstance(columns, Mapping)):
            return self.pick(columns, "")
        picked = dict(columns)
        for name in names:
            if name in picked:
                picked[name] = self.pick(picked[name], "." + name)
        return picked

    def keep_ids(self, given: object) -> None:
        """Copy the ids, as int64 or else as objects. Raises `BadValue` unless there is one for each row."""
        ids = self.pick(given, " ids")
        if hasattr(ids, "__array__"):
            ids = as_array(ids)
        elif isinstance(ids, Sequence) and not isinstance(ids, str):
            ids = np.arange(ids.start, ids.stop, ids.step) if type(ids) is range else np.fromiter(ids, object, len(ids))
        if type(ids) is not np.ndarray or ids.shape != (self.total,):
            raise BadValue(ids, f"as many as there are rows, {self.total}", "give one id for each row", " ids")
        are_integers = ids.dtype.kind in "iu" or (ids.dtype.kind == "O" and set(map(type, ids)) <= {int})
        # An empty array is float64 by default, and objects in its place would spread to the ids of shared actors.
        if not len(ids) or (are_integers and all(int(end) in _INT64S for end in extremes(ids))):
            self.ids = ids.astype(np.int64)
        else:
            self.ids = np.fromiter(items_of(ids), object, len(ids))

    @cached_property
    def counts(self) -> Array:
        """The number of rows in each env."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def slot_count(self) -> int:
        """How many slots each env has: those of `present`, or else the entity's `max_count`, or else enough."""
        return (self.max_count or self.most) if self.width is None else self.width

    @cached_property
    def envs(self) -> Array:
        """The env of each row."""
        return np.arange(self.size).repeat(self.counts)

    @cached_property
    def slots(self) -> Array:
        """Each row's slot, or for rows end to end its number within its env."""
        if self.positions is None:
            return np.arange(self.total) - self.offsets[self.envs]
        slots: Array = self.positions - self.envs * self.width
        return slots

    @property
    def names(self) -> Array:
        """What the game calls each row: its id, or else its slot."""
        return self.slots if self.ids is None else self.ids

    def rows_of(self, number: int) -> slice:
        return slice(*self.offsets[number : number + 2].tolist())

    def names_in(self, number: int) -> Sequence[Any]:
        """`names` of one env, as a `Reference` takes them."""
        names = self.names[self.rows_of(number)].tolist()
        return tuple(names) if self.ids is not None else range(len(names)) if self.positions is None else names

    def ragged(self, values: Array) -> Ragged:
        return Ragged.unchecked(values, self.offsets)

    def suspect_ids(self) -> list[int]:
        """The first env that has an id twice, or all envs if some id is not hashable."""
        try:
            keys = _keys(self.names, self.envs, self.names[:0], self.envs[:0])[0]
        except TypeError:
            return list(range(self.size))
        if not np.count_nonzero(keys[1:] <= keys[:-1]):
            return []
        keys.sort()  # which leaves each env's keys in that env's rows
        return self.envs[1:][keys[1:] == keys[:-1]][:1].tolist()  # type: ignore[no-any-return]

    def find(self, names: Array, envs: Array) -> Array:
        """The number, within its env, of the row that each name refers to in each of `envs`. -1 if there is none."""
        try:
            keys, wanted = _keys(self.names, self.envs, names, envs)
        except TypeError:
            keys = wanted = envs[:0]
        if not len(keys):
            return np.full(len(names), -1)
        order = keys.argsort(kind="stable")
        rows = order.take(keys[order].searchsorted(wanted), mode="clip")
        return np.where(keys[rows] == wanted, rows - self.offsets[envs], -1)


_INT64S = range(-(2**63), 2**63)
_MAX_SPAN = 2**32  # of integer ids that serve as their own codes; times the number of envs, it fits an int64


def _keys(ids: Array, envs: Array, others: Array, other_envs: Array) -> tuple[Array, Array]:
    """An integer for each (env, id) that rises with the env. Of `others`, one that is no id gets a key of no id."""
    if len(ids) and ids.dtype.kind == "i" and others.dtype.kind in "iu":
        low, high = map(int, extremes(ids))
        if high - low < _MAX_SPAN:
            span, known = high - low + 1, (others >= low) & (others <= high)
            codes, other_codes = ids - low, others.astype(np.int64) - low
            return envs * span + codes, np.where(known, other_envs * span + other_codes, -1)
    listed = ids.tolist()
    code_of = dict(zip(dict.fromkeys(listed), count()))
    codes = np.fromiter(map(code_of.__getitem__, listed), np.int64, len(listed))
    other_codes = np.fromiter(map(code_of.get, items_of(others), repeat(len(code_of))), np.int64, len(others))
    return envs * (len(code_of) + 1) + codes, other_envs * (len(code_of) + 1) + other_codes


def _as_array(given: object, axes: int) -> Array:
    """Nested lists keep their very values, since NumPy would turn [1, "a"] into text."""
    if hasattr(given, "__array__"):
        return as_array(given)
    array = as_objects(given, axes)
    return np.array(array.tolist()) if set(map(type, array.flat)) in ({int}, {bool}, set()) else array
