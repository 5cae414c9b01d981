"""Masks of legal choices. A `Select`'s raw mask covers the targets present; the encoded one covers all numbers."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from entityspec.errors import EncodeError, show
from entityspec.spec.actions.base import DiscreteLayout
from entityspec.spec.arrays import Array, Counts, Shape, as_array, as_objects, is_numeric, row_count
from entityspec.spec.checks import BadValue
from entityspec.spec.features.numbers import bool_rule
from entityspec.spec.number_arrays import NumberArray

_PLAIN_ROWS = frozenset({list, tuple, np.ndarray, bool, np.bool_, int})
_SEQUENCES = frozenset({list, tuple})
_BOOLS = NumberArray([bool_rule(np.dtype(np.uint8), "convert it with bool()")], ())


def _plain_bytes(given: Any, shape: Shape) -> bytearray | None:
    """Lists of bools of the right lengths as bytes, which is several times quicker than NumPy. Else None."""
    rows, width = given if len(shape) == 2 else (given,), shape[-1]
    if type(rows) not in _SEQUENCES or (len(shape) == 2 and len(rows) != shape[0]):
        return None
    data = bytearray()
    try:
        for row in rows:
            if type(row) not in _SEQUENCES or len(row) != width:
                return None
            data += bytes(row)
    except (TypeError, ValueError, DeprecationWarning):  # older NumPy only warns of its bools, which -W error raises
        return None
    return None if data.translate(None, b"\0\1") else data


class MaskEncoder:
    """`counts` gives the number of rows of each entity that the action refers to."""

    def __init__(self, layout: DiscreteLayout) -> None:
        self.layout, self.key, self.actors, self.entities = layout, layout.mask_key, layout.actors, layout.entities

    def _shape(self, counts: Mapping[str, int]) -> Shape:
        width = self.layout.mask_width(counts)
        return (row_count(counts, self.actors), width) if self.actors else (width,)

    def encode(self, given: object, counts: Mapping[str, int]) -> Array:
        shape = self._shape(counts)
        data = _plain_bytes(given, shape)
        raw = self.as_bools(given, shape) if data is None else np.ndarray(shape, bool, data)
        return self.layout.encode_mask(raw, counts)

    def raw_bytes(self, given: object, counts: Mapping[str, int]) -> bytes | bytearray:
        """One observation's checked raw mask, a byte for each bool, for `from_raw`."""
        shape = self._shape(counts)
        data = _plain_bytes(given, shape)
        return self.as_bools(given, shape).tobytes() if data is None else data

    def from_raw(self, raw: Array, counts: Counts) -> Array:
        """The rows of a batch's encoded masks, from all its raw ones as one flat array of bools."""
        if (available := self.layout.available(counts)) is None:
            return raw.reshape(-1, self.layout.size)
        mask = available.repeat(row_count(counts, self.actors), axis=0) if self.actors else available
        given = mask[:, : self.layout.no_target]  # "no target" stays true
        given[given.copy()] = raw
        return mask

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

    def as_bools(self, given: object, shape: Shape) -> Array:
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
