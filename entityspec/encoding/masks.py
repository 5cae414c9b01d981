"""Masks of legal choices. A `Select`'s raw mask covers the targets present; the encoded one covers all numbers."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from entityspec.errors import EncodeError, show
from entityspec.spec.actions.base import DiscreteLayout
from entityspec.spec.arrays import Array, Counts, Shape, as_array, as_objects, is_numeric, row_count
from entityspec.spec.checks import BadValue
from entityspec.spec.features.numbers import bool_rule
from entityspec.spec.number_arrays import NumberArray

_PLAIN_ROWS = frozenset({list, tuple, np.ndarray, bool, np.bool_, int})
_BOOLS = NumberArray([bool_rule(np.dtype(np.uint8), "convert it with bool()")], ())


class MaskEncoder:
    """`counts` gives the number of rows of each entity that the action refers to."""

    def __init__(self, layout: DiscreteLayout) -> None:
        self.layout, self.key, self.actors, self.entities = layout, layout.mask_key, layout.actors, layout.entities

    def encode(self, given: object, counts: Mapping[str, int]) -> Array:
        width = self.layout.mask_width(counts)
        raw = self._as_bools(given, (row_count(counts, self.actors), width) if self.actors else (width,))
        return self.layout.encode_mask(raw, counts)

    def encode_rows(self, given: object, counts: Mapping[str, int]) -> Array:
        """One observation's rows of a batch. A global choice has one."""
        mask = self.encode(given, counts)
        return mask if self.actors else mask[None]

    def encode_batch(self, masks: list[Any], counts: Mapping[str, list[int]], prefix: Callable[[int], str]) -> Array:
        """The rows of all masks back to back. `prefix(i)` begins an error message about the i-th."""
        if not self.layout.targets and (rows := self._joined(masks, counts)) is not None:
            with suppress(EncodeError):  # which the loop below places
                return self._as_bools(rows, (len(rows), self.layout.size))
        parts = [np.empty((0, self.layout.size), bool)]
        for number, given in enumerate(masks):
            try:
                parts.append(self.encode_rows(given, {name: counts[name][number] for name in self.entities}))
            except EncodeError as error:
                raise EncodeError(f"{prefix(number)}{error}") from None
        return np.concatenate(parts)

    def _joined(self, masks: list[Any], counts: Mapping[str, list[int]]) -> list[Any] | None:
        if not self.actors:
            return masks
        if {list} == set(map(type, masks)) and [list(map(len, masks))] == [counts[name] for name in self.actors]:
            return reduce(iadd, masks, [])
        return None

    def fault(self, mask: Array, counts: Counts) -> tuple[int, str] | None:
        """The first row of encoded masks that `encode` could not have given, and why."""
        if (available := self.layout.available(counts)) is None:
            return None
        if available.ndim == 2 and self.actors:
            available = available.repeat(row_count(counts, self.actors), axis=0)
        mask = mask.reshape(-1, self.layout.size)
        wrong = mask > available
        if self.layout.no_target is not None:
            wrong[:, self.layout.no_target] = ~mask[:, self.layout.no_target]
        if not np.count_nonzero(wrong):
            return None
        row, number = np.argwhere(wrong)[0].tolist()
        reason = "there is no such target" if mask[row, number] else '"no target" is always legal'
        return row, f"[{number}] = {mask[row, number]}: expected {not mask[row, number]} ({reason})"

    def _as_bools(self, given: object, shape: Shape) -> Array:
        if type(given) is np.ndarray and given.dtype.kind == "b" and given.shape == shape:
            return given.copy()
        array = None
        if type(given) is not list or _PLAIN_ROWS.issuperset(map(type, given)):
            with suppress(ValueError):
                array = np.array(given) if type(given) is list else as_array(given).copy()
        if array is None or not is_numeric(array):
            array = as_objects(given, len(shape))
        if array.shape != shape:
            if array.size == 0 and 0 in shape and len(array) in (0, shape[0]):  # [] says nothing of its width
                return np.zeros(shape, bool)
            if (
                array.dtype.kind == "O"
                and array.ndim == 1 < len(shape)
                and any(hasattr(row, "__len__") for row in array)
            ):
                raise self._wrong_shape("rows of unequal lengths", shape)
            raise self._wrong_shape(f"shape {array.shape}" if array.ndim else f"the value {show(given)}", shape)
        if array.dtype.kind == "b":
            return array
        if is_numeric(array) and not np.count_nonzero((mask := array != 0) != array):
            return mask  # type: ignore[no-any-return]
        try:
            return np.array(_BOOLS.check(array, shape), bool).reshape(shape)
        except BadValue as bad:
            raise EncodeError(f"{self.key}{bad}") from None

    def _wrong_shape(self, found: str, shape: Shape) -> EncodeError:
        rows = f"a row for each {' and '.join(self.actors)}, with " if self.actors else ""
        remedy = f"give {rows}a bool for {self.layout.mask_columns}"
        return EncodeError(f"{self.key} has {found}: expected shape {shape} ({remedy})")
