"""`Tags`: any number of some labels, stored multi-hot."""

import enum
from collections.abc import Collection, Mapping, Set
from contextlib import suppress
from functools import reduce
from itertools import compress
from operator import or_
from typing import Any, ClassVar

import numpy as np
from attrs import frozen

from entityspec.errors import SpecError
from entityspec.spec.arrays import Array, Arrays, Shape, as_array, items_of, move_columns
from entityspec.spec.categories import Categories, Column, Labels
from entityspec.spec.checks import MAX_ROW_WIDTH, BadValue
from entityspec.spec.features.base import (
    NO_DEFAULT,
    NOT_ENCODED,
    Converter,
    Feature,
    Place,
    Recipe,
    Renamed,
    Slot,
    TableColumn,
)

_MAX_READY_BYTES = 2**20  # of the blocks that one feature remembers


@frozen(init=False, repr=False)
class Tags(Feature):
    """Any number of `labels`: a list, a count, an Enum or an `enum.Flag`. Each has a column of 1 or 0.

    A value is a set, list or tuple of labels, a value of the `enum.Flag`, or a bool for each label.

    >>> encoder = Spec({"unit": Entity(Tags("status", ["stunned", "burning"]))}).compile()
    >>> encoder.encode({"unit": [({"burning"},), (set(),)]})["unit"].tolist()
    [[0.0, 1.0], [0.0, 0.0]]
    """

    labels: Categories
    shape: ClassVar[Shape] = ()

    def __init__(
        self, name: str = "", labels: Labels | None = None, *, optional: bool = False, default: object = NO_DEFAULT
    ) -> None:
        labels, what = Categories.of(labels, f"{self.title(name)} labels"), self.title(name)
        if len(labels) > MAX_ROW_WIDTH:
            raise SpecError(f"{what} has {len(labels):,} labels: the limit is {MAX_ROW_WIDTH:,} (use fewer)")
        if any(type(label) is bool for label in labels.labels):
            raise SpecError(f"{what} has a bool as a label, but bools say which tags are set (use other labels)")
        self._declare(name, optional, default, labels)

    @property
    def width(self) -> int:
        return len(self.labels)

    def lay_out(self, place: Place) -> Slot:
        return TagSlot(self, place)


class TagSlot(Slot):
    """Its columns have a bool for each row and label."""

    takes_none = True

    def __init__(self, feature: Tags, place: Place) -> None:
        super().__init__(feature, place)
        self.labels, self.dtype = feature.labels, place.dtype
        kinds = set(map(type, self.labels.members or ()))
        self.flag_class = kind if len(kinds) == 1 and issubclass(kind := kinds.pop(), enum.Flag) else None
        # The members of an IntFlag equal plain integers, and so do their unions.
        are_bits = all(type(bit) is int and 0 < bit < 2**63 and bit.bit_count() == 1 for bit in self.labels.labels)
        self.bits = np.array(self.labels.labels) if are_bits and self.labels.member_names else None

    def check(self, value: object) -> list[bool]:
        tags, is_set = self._tags_in(value), [False] * len(self.labels)
        if not isinstance(value, Set) and any(isinstance(tag, bool | np.bool_) for tag in tags):
            if len(tags) != len(is_set) or not all(isinstance(tag, bool | np.bool_) for tag in tags):
                raise BadValue(value, f"a bool for each of {self.labels}", "give them all, or a set of labels")
            return list(map(bool, tags))
        for tag in tags:
            try:
                position = self.labels.position(tag)
            except BadValue:
                remedy = f"add the label to {self.feature.title()}; to mark each label, give bools"
                raise BadValue(tag, f"a tag among {self.labels}", remedy) from None
            if is_set[position]:
                raise BadValue(value, "each tag once", "give a set; to mark each label, give bools")
            is_set[position] = True
        return is_set

    def _tags_in(self, value: object) -> list[object]:
        if value is None:  # as some languages write an empty list in JSON
            return []
        if self.flag_class and self.bits is None and type(value) is int and value >= 0:
            with suppress(ValueError):
                value = self.flag_class(value)
        if hasattr(value, "__array__"):
            array = as_array(value)
            value = items_of(array) if array.ndim else array[()]
        if isinstance(value, enum.Flag):
            if sum(member.value for member in value) == value.value:
                return list(value)
        elif self.bits is not None and isinstance(value, int | float | np.integer | np.floating):
            tags = [bit for bit in self.bits.tolist() if 0 <= value < 2**63 and int(value) & bit]
            if sum(tags) == value:
                return tags
        elif isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping):
            return list(value)  # but no iterator, which a second reading would find empty
        raise BadValue(value, f"a set of tags among {self.labels}", "give set() for none, and {tag} for one")

    def plain(self, value: object) -> object:
        return tuple(compress(self.labels.labels, self.check(value)))

    def column_of(self, checked: list[object]) -> Column:
        return np.array(checked, bool).reshape(len(checked), len(self.labels))

    def write(self, column: Column, arrays: Arrays) -> bool:
        if type(column) is not np.ndarray:
            return False
        if self.bits is not None and column.ndim == 1 and column.dtype.kind in "iu":
            numbers = column.astype(np.int64)
            if np.count_nonzero(numbers & ~self.bits.sum()):
                return False
            column = numbers[:, None] & self.bits != 0
        if column.dtype != bool or column.shape[1:] != (len(self.labels),):
            return False
        arrays[self.key][self.where] = column
        return True

    def recipe(self) -> Recipe:
        size = len(self.labels) * self.dtype.itemsize

        ready: dict[object, bytes] = {}  # only by values whose equality says all: (1, 0) equals (True, False)
        are_texts = all(type(label) is str for label in self.labels.labels)

        def block(value: Any) -> bytes:
            key: object = None
            if type(value) in (set, frozenset):
                key = frozenset(value)
            elif type(value) is self.flag_class:
                key = value
            elif are_texts and type(value) in (list, tuple) and len(frozenset(value)) == len(value):
                key = frozenset(value)
            if key not in ready:
                found = np.array(self.check(value), self.dtype).tobytes()
                if key is None or len(ready) * max(size, 256) > _MAX_READY_BYTES or _has_bools(value):
                    return found
                ready[key] = found
            return ready[key]

        key = "frozenset($value) if type($value) is set else $value if type($value) in $keys else None"
        constants = {"find": ready.get, "keys": {frozenset, self.flag_class}, "block": block}
        return Recipe([(f"{size}s", f"($find({key}) or $block($value))")], constants)

    def read(self, arrays: Arrays) -> Array | None:
        stored = arrays[self.key][self.where]
        is_set: Array = stored != 0
        return None if np.count_nonzero(stored != is_set) else is_set

    def fault(self, arrays: Arrays) -> BadValue:
        return BadValue(arrays[self.key][self.where][0].tolist(), "ones and zeros", NOT_ENCODED)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return rng.random((count, len(self.labels))) < 0.5

    def to_raw(self, column: Array) -> Array:
        """A value of the `enum.Flag` for each row, where that is at hand, or else a frozenset of labels."""
        distinct, which = np.unique(column.view(f"V{column.shape[1]}").ravel(), return_inverse=True)
        sets = [frozenset(compress(self.labels, row)) for row in distinct.tolist()]
        values = [reduce(or_, each, self.flag_class(0)) for each in sets] if self.flag_class else sets
        return np.fromiter(values, object, len(values))[which]

    def set_bounds(self, low: Arrays, high: Arrays) -> None:
        pass

    def converter(self, old: Slot, renamed: Renamed) -> Converter:
        if not isinstance(old, TagSlot):
            raise self.cannot_convert(old)
        places = self.labels.mapping_from(old.labels, renamed.labels)(np.arange(len(old.labels)))
        return lambda column: move_columns(column, places, len(self.labels))

    def manifest(self) -> dict[str, object]:
        return {"kind": "tags"} | self.labels.manifest()

    def describe(self) -> str:
        return f"any of {self.labels}"

    def column_names(self) -> list[str]:
        return [f"{self.name}={label}" for label in self.labels.texts()]

    def table_columns(self) -> list[TableColumn]:
        return [TableColumn(name, low=0, high=1, is_flag=True) for name in self.column_names()]

    def tabulate(self, column: Array) -> list[Array]:
        return list(np.ascontiguousarray(column.T))


def _has_bools(value: object) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(tag, bool | np.bool_) for tag in value)
