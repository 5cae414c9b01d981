"""The rule for categories: which labels there are, and the position of each."""

from __future__ import annotations

import contextlib
import copyreg
import math
import numbers
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from attrs import field, frozen
from numpy.typing import ArrayLike

from entityspec.errors import SpecError, show
from entityspec.spec.arrays import FEW_ROWS, NUMERIC_CHARS, Array, plain_scalar, positions_in
from entityspec.spec.checks import BadValue, check_count, check_sequence

MAX_LABELS = 1_000_000  # listed one by one; a count or a range has no such limit
MAX_CODE = 2**62
MAX_LABEL_NESTING = 8
_MAX_RANGE_TABLE = 4096


Label: TypeAlias = Any  # None, a bool, a number, a string, an Enum member or a tuple of plain values
Labels: TypeAlias = int | Iterable[Label]  # a count, a range, an Enum or a list


class Codes:
    """A column or a grid of categories given as positions, 0 for the first category, instead of labels."""

    __slots__ = ("positions",)

    def __init__(self, positions: ArrayLike) -> None:
        self.positions: Any = positions

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: slice | Array) -> Codes:
        return Codes(self.positions[rows])

    def __repr__(self) -> str:
        return f"Codes({self.positions!r})"


Column: TypeAlias = Array | Codes


def _with_types(labels: Any) -> Any:
    """Python has 1 == 1.0 == True, but labels of different types decode differently."""
    return tuple(map(_with_types, labels)) if type(labels) is tuple else (type(labels), labels)


@frozen(slots=False, repr=False, cache_hash=True)
class Categories:
    """The labels of a `Categorical` or a `Choice`, in order. `len`, iteration and indexing give them.

    An Enum member is held as plain data, so that a spec outlives its Enum: `labels` has the member's
    value if the two are equal (IntEnum, StrEnum) and else its name, and `member_names` has "Class.NAME".
    """

    labels: range | tuple[Any, ...] = field(eq=_with_types)
    member_names: tuple[str | None, ...] | None = None
    members: tuple[Any, ...] | None = field(default=None, eq=False)  # where the Enum is at hand

    @classmethod
    def of(cls, declared: Any, what: str) -> Categories:
        """From a count, a range, an Enum or a sequence of labels."""
        if isinstance(declared, Categories):
            return declared
        if isinstance(declared, numbers.Number):
            return cls(range(check_count(declared, f"{what} count", MAX_CODE)))
        if isinstance(declared, range) and declared.step == 1 and declared:
            if max(-declared.start, declared.stop, declared.stop - declared.start) > MAX_CODE:
                raise SpecError(f"{what} = {show(declared)}: expected a range within 2**62 (use a smaller one)")
            return cls(declared)
        if isinstance(declared, range):
            declared = declared[: MAX_LABELS + 1]
        given = check_sequence(declared, what, "a count, a range, an Enum or a list of labels")
        if not 1 <= len(given) <= MAX_LABELS:
            raise SpecError(
                f"{what} has {'too many' if given else 'no'} categories: expected 1 to {MAX_LABELS:,} labels "
                "(a count or a range of step 1 may be larger)"
            )
        labels = tuple(plain_label(label, what) for label in given)
        _refuse_repeats(labels, what)
        if all(type(label) is int and abs(label) < MAX_CODE for label in labels):
            consecutive = range(labels[0], labels[0] + len(labels))
            plain = consecutive if labels == tuple(consecutive) else labels
        else:
            plain = labels
        if not any(isinstance(label, Enum) for label in given):
            return cls(plain)
        members = tuple(old if isinstance(old, Enum) else new for old, new in zip(given, labels, strict=True))
        return cls(plain, tuple(map(_member_name, given)), members)

    @property
    def values(self) -> Sequence[Any]:
        """What `decode` and `act` hand out: the Enum's members where it is at hand, or else `labels`."""
        return self.labels if self.members is None else self.members

    def names(self) -> list[str]:
        """Each category as text: an Enum member's name, or the label."""
        member_names = self.member_names or [None] * len(self)
        return [
            member.partition(".")[2] if member else str(label)
            for label, member in zip(self.labels, member_names, strict=True)
        ]

    def texts(self) -> list[str]:
        """A different text for each category, even where the labels are 1 and "1"."""
        names = self.names()
        return names if len(set(names)) == len(names) else list(map(repr, self.labels))

    def manifest(self) -> dict[str, object]:
        """For other languages: the labels, or the first of consecutive integers, and the names of an Enum's members."""
        labels = {"first": self.labels[0]} if self.is_numbered else {"labels": list(self.labels)}
        return {"count": len(self)} | labels | ({"names": self.names()} if self.member_names else {})

    @property
    def is_numbered(self) -> bool:
        """Whether the labels are consecutive integers, and no Enum's."""
        return isinstance(self.labels, range) and not self.member_names

    @cached_property
    def lookup(self) -> dict[Any, int]:
        """`position` as a table, for hot loops. A miss raises `KeyError` or `BadValue`."""
        if self.is_numbered and len(self) > _MAX_RANGE_TABLE:
            return _AskOnMiss({}, self)
        table = {label: position for labels in (self.labels, self.values) for position, label in enumerate(labels)}
        table |= self.aliases
        return _AskOnMiss(table, self) if self.member_names and not self.members else table

    @cached_property
    def aliases(self) -> dict[Any, int]:
        """How else JSON spells Enum members: by name if the label is the value, and by value if it is the name."""
        if not self.member_names:
            return {}
        others = []
        for position, (label, member, name) in enumerate(zip(self.labels, self.values, self.names(), strict=True)):
            other = getattr(member, "value", None) if label == name else name
            if self.member_names[position] and type(other) in (str, int, float) and other != label:
                others.append((other, position))
        aliases = dict(others)
        # Where a spelling could mean two categories, only the labels count.
        return aliases if len(aliases) == len(others) and aliases.keys().isdisjoint(self.labels) else {}

    @cached_property
    def _member_positions(self) -> dict[str | None, int]:
        return {name: position for position, name in enumerate(self.member_names or ())}

    def position(self, value: Any, what: str = "it") -> int:
        """Labels match by value, as in Python: 2.0 and np.int8(2) are 2, and "2" is not. Raises `BadValue`."""
        if type(value) is Codes:
            try:
                return Categories(range(len(self))).position(value.positions)
            except BadValue:
                expected = f"a position in 0..{len(self) - 1}"
                raise BadValue(value.positions, expected, "Codes count the categories from 0") from None
        label = as_tuples(plain_scalar(value))
        with contextlib.suppress(KeyError, TypeError, ValueError, ArithmeticError):
            if isinstance(label, Enum) and _member_name(label) in self._member_positions:
                return self._member_positions[_member_name(label)]
            if self.member_names or not isinstance(self.labels, range):
                if label in self.lookup:
                    return self.lookup[label]
            elif isinstance(label, numbers.Number | np.bool_) and not isinstance(label, np.timedelta64):
                whole = int(label.real)  # type: ignore[union-attr]
                if whole == label:
                    return self.labels.index(whole)
        if self.member_names or not isinstance(self.labels, range):
            raise BadValue(value, f"one of {self}", f"add the label to {what}, or mark positions as Codes")
        too_high = isinstance(label, numbers.Real) and label >= self.labels.stop  # type: ignore[operator]
        raise BadValue(value, str(self), f"raise the cap of {what}" if too_high else f"give a category of {what}")

    def positions(self, column: Column) -> Array | None:
        """`position` for a whole column, or None unless it is 1-D and all of it plainly fits."""
        labels = self.labels
        if isinstance(column, Codes):
            column, labels = column.positions, range(len(labels))
            if column.dtype.char not in NUMERIC_CHARS:
                return None
        if type(column) is not np.ndarray or column.ndim != 1 or column.dtype.kind not in "biufUTO":
            return None
        if type(labels) is range and column.dtype.char in NUMERIC_CHARS:
            return positions_in(labels, column)
        if column.dtype.kind == "i" == self._as_array.dtype.kind and len(column) > FEW_ROWS:
            integers, order = self._sorted
            found = integers.searchsorted(column)
            return None if np.count_nonzero(integers.take(found, mode="clip") != column) else order[found]
        try:
            return np.fromiter(map(self.lookup.__getitem__, column.tolist()), np.int64, len(column))
        except (KeyError, TypeError, BadValue):
            return None

    def mapping_from(self, old: Categories, renamed: Mapping[int, int] | None = None) -> Callable[[Array], Array]:
        """From positions among `old` to those of the same categories here. Raises `SpecError` if one is lost.

        `renamed` has the new positions of those that go by another label now.
        """
        if self.is_numbered and old.is_numbered and not renamed:
            shift = old.labels[0] - self.labels[0]
            lost = [label for label in (old.labels[0], old.labels[-1]) if label not in self.labels]
            if not lost:
                return lambda positions: positions + shift
        elif len(old) > MAX_LABELS:
            lost = [next(label for label in old.labels if label not in self.lookup)]
        else:
            # An Enum's members match by name, so that their values may change.
            by_name = {name: position for position, name in enumerate(self.names())} if self.member_names else {}
            names = old.names() if old.member_names and by_name else [None] * len(old)
            found = [by_name.get(name) if name else self._find(label) for name, label in zip(names, old, strict=True)]
            found = [renamed.get(*each) for each in enumerate(found)] if renamed else found
            lost = [label for label, position in zip(old, found, strict=True) if position is None]
            if not lost:
                return np.array(found).take
        raise SpecError(
            f"the label {show(lost[0])} is gone (keep it among {self}, or say in renamed= which it has become)"
        )

    def _find(self, label: Label) -> int | None:
        for candidate in (label, plain_label(label, "")):
            with contextlib.suppress(BadValue):
                return self.position(candidate)
        return None

    def at(self, positions: Array) -> Array:
        """The `values` at these positions."""
        return positions + self.values.start if isinstance(self.values, range) else self._as_array[positions]

    @cached_property
    def _as_array(self) -> Array:
        plain = all(type(value) is int and abs(value) < 2**63 for value in self.values)
        return np.fromiter(self.values, np.int64 if plain else object, len(self))

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        return np.sort(self._as_array), self._as_array.argsort()

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)

    def __getitem__(self, position: int) -> Any:
        return self.values[position]

    def __str__(self) -> str:
        if self.is_numbered:
            return f"{self.labels[0]}..{self.labels[-1]}"
        member_names = self.member_names or [None] * 9
        first = [name or show(label) for label, name in zip(self.labels[:8], member_names, strict=False)]
        return ", ".join(first) + (f", ... ({len(self):,} in all)" if len(self) > 8 else "")

    def __repr__(self) -> str:
        if isinstance(self.labels, range) and not self.member_names:
            return repr(self.labels if self.labels.start else len(self))
        return f"[{self}]"

    def __deepcopy__(self, memo: Any) -> Categories:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        carrier = self.members and _MemberCarrier("Members", (), {"members": self.members})
        return _unpickle, (self.labels, self.member_names, carrier)


class _AskOnMiss(dict[Any, int]):
    """For a range too long to list, and for the members of an Enum that is known only by name."""

    def __init__(self, table: dict[Any, int], categories: Categories) -> None:
        super().__init__(table)
        self.categories = categories

    def __missing__(self, value: Any) -> int:
        return self.categories.position(value)


class _MemberCarrier(type):
    """Makes a class that carries Enum members through a pickle.

    cloudpickle sends a class that it cannot import by value, so the members travel with the script's game, and
    stay of the Enum that it compares them with. Plain pickle asks `copyreg` instead, and gets the members
    pickled apart, so that an Enum which cannot be imported costs only them.
    """

    members: tuple[Enum, ...]


def _pickle_apart(carrier: _MemberCarrier) -> tuple[type, tuple[bytes]]:
    try:
        return bytes, (pickle.dumps(carrier.members),)
    except (pickle.PicklingError, AttributeError, TypeError):
        return bytes, (b"",)


copyreg.pickle(_MemberCarrier, _pickle_apart)


def _unpickle(labels: Any, member_names: Any, carrier: _MemberCarrier | bytes | None) -> Categories:
    categories = Categories(labels, member_names)
    if isinstance(carrier, _MemberCarrier):  # whose members cloudpickle may still be rebuilding
        return Categories(labels, member_names, carrier.members)
    with contextlib.suppress(ImportError, AttributeError, LookupError, ValueError):
        if carrier and (found := Categories.of(pickle.loads(carrier), "the Enum")) == categories:
            return found
    return categories


def as_tuples(label: Any, depth: int = 0) -> Any:
    """JSON gives a tuple as a list."""
    if type(label) is list and depth < MAX_LABEL_NESTING:
        return tuple(as_tuples(part, depth + 1) for part in label)
    return label


def _member_name(label: Any) -> str | None:
    return f"{type(label).__name__}.{label.name}" if isinstance(label, Enum) else None


def plain_label(label: Any, what: str, depth: int = 0) -> Any:
    if isinstance(label, Enum) and depth == 0:
        label = label.value if isinstance(label, int | str | float) else label.name
    if isinstance(label, np.generic) and label.dtype.kind in "biufU":
        label = label.item()
    if label is None or type(label) in (bool, str) or (type(label) is int and label.bit_length() <= 256):
        return label
    if type(label) is float and math.isfinite(label):
        return label
    if isinstance(label, tuple) and depth < MAX_LABEL_NESTING:
        return tuple(plain_label(part, what, depth + 1) for part in label)
    raise SpecError(
        f"{what} label {show(label)}: expected None, a bool, an int, a finite float, a string, an Enum member "
        f"or a tuple of plain values at most {MAX_LABEL_NESTING} deep"
    )


def _refuse_repeats(labels: tuple[Any, ...], what: str) -> None:
    seen = set()
    for label in labels:
        if label in seen:
            raise SpecError(f"{what} label {show(label)} equals an earlier one (give each category once)")
        seen.add(label)
