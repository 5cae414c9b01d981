"""The rule for categories: which labels there are, and the position of each."""

from __future__ import annotations

import contextlib
import math
import numbers
import pickle
import sys
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
from attrs import field, frozen

from entityspec.errors import SpecError, show
from entityspec.spec.checks import Misfit, check_count, check_sequence

MAX_LABELS = 1_000_000  # listed one by one; a count or a range has no such limit
MAX_CODE = 2**62
MAX_LABEL_NESTING = 8
_MAX_RANGE_TABLE = 4096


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
        labels = tuple(_plain_label(label, what) for label in given)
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

    @cached_property
    def lookup(self) -> dict[Any, int]:
        """`position` as a table, for hot loops. A miss raises `KeyError` or `Misfit`."""
        if isinstance(self.labels, range) and len(self) > _MAX_RANGE_TABLE:
            return _AskOnMiss({}, self)
        table = {label: position for labels in (self.labels, self.values) for position, label in enumerate(labels)}
        return _AskOnMiss(table, self) if self.member_names and not self.members else table

    @cached_property
    def _member_positions(self) -> dict[str | None, int]:
        return {name: position for position, name in enumerate(self.member_names or ())}

    def position(self, value: Any, what: str = "it") -> int:
        """Labels match by value, as in Python: 2.0 and np.int8(2) are 2, and "2" is not. Raises `Misfit`."""
        label = value
        if getattr(value, "ndim", None) == 0 and not isinstance(value, np.generic) and hasattr(value, "item"):
            label = value[()] if isinstance(value, np.ndarray) else value.item()  # a 0-d array or tensor
        with contextlib.suppress(KeyError, TypeError, ValueError, ArithmeticError):
            if isinstance(label, Enum) and _member_name(label) in self._member_positions:
                return self._member_positions[_member_name(label)]
            if not isinstance(self.labels, range):
                if label in self.lookup:
                    return self.lookup[label]
            elif isinstance(label, numbers.Number | np.bool_) and not isinstance(label, np.timedelta64):
                whole = int(label.real)  # type: ignore[union-attr]
                if whole == label:
                    return self.labels.index(whole)
        if self.member_names or not isinstance(self.labels, range):
            raise Misfit(value, f"one of {self}", f"add the label to {what}, or mark positions as Codes")
        too_high = isinstance(label, numbers.Real) and label >= self.labels.stop  # type: ignore[operator]
        raise Misfit(value, str(self), f"raise the cap of {what}" if too_high else f"give a category of {what}")

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)

    def __getitem__(self, position: int) -> Any:
        return self.values[position]

    def __str__(self) -> str:
        if isinstance(self.labels, range) and not self.member_names:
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
        # cloudpickle, or a copy of it, sends a script's Enum by value along with the game that uses it. The
        # members must go the same way, or they would be of another class than the game compares them with.
        if "cloudpickle" in sys._getframe(1).f_globals.get("__name__", ""):
            return Categories, (self.labels, self.member_names, self.members)
        # Otherwise the members are pickled apart, so that an Enum which cannot be imported costs only them.
        try:
            members = pickle.dumps(self.members)
        except (pickle.PicklingError, AttributeError, TypeError):
            members = pickle.dumps(None)
        return _unpickle, (self.labels, self.member_names, members)


class _AskOnMiss(dict[Any, int]):
    """For a range too long to list, and for the members of an Enum that is known only by name."""

    def __init__(self, table: dict[Any, int], categories: Categories) -> None:
        super().__init__(table)
        self.categories = categories

    def __missing__(self, value: Any) -> int:
        return self.categories.position(value)


def _unpickle(labels: Any, member_names: Any, pickled_members: bytes) -> Categories:
    categories = Categories(labels, member_names)
    with contextlib.suppress(ImportError, AttributeError, LookupError, ValueError):
        members = pickle.loads(pickled_members)
        if members and (found := Categories.of(members, "the Enum")) == categories:
            return found
    return categories


def _member_name(label: Any) -> str | None:
    return f"{type(label).__name__}.{label.name}" if isinstance(label, Enum) else None


def _plain_label(label: Any, what: str, depth: int = 0) -> Any:
    if isinstance(label, Enum) and depth == 0:
        label = label.value if isinstance(label, int | str | float) else label.name
    if isinstance(label, np.generic) and label.dtype.kind in "biufU":
        label = label.item()
    if label is None or type(label) in (bool, str) or (type(label) is int and label.bit_length() <= 256):
        return label
    if type(label) is float and math.isfinite(label):
        return label
    if isinstance(label, tuple) and depth < MAX_LABEL_NESTING:
        return tuple(_plain_label(part, what, depth + 1) for part in label)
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
