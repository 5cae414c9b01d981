"""Masks of legal choices. A `Select`'s raw mask covers the targets present; the encoded one covers all numbers."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
from attrs import evolve
from numpy.typing import NDArray

from entityspec.encoding.arrays import as_array, as_objects, is_numeric
from entityspec.encoding.entity import check_array
from entityspec.errors import EncodeError, show
from entityspec.spec.actions import Select
from entityspec.spec.checks import Misfit
from entityspec.spec.features import Flag
from entityspec.spec.layout import ActionLayout, mask_key

_PLAIN_ROWS = frozenset({list, tuple, np.ndarray, bool, np.bool_, int})
_BOOLS = evolve(Flag().rule(np.dtype(np.uint8)), remedy="convert it with bool()")


def targets_present(layout: ActionLayout, counts: Mapping[str, Any]) -> NDArray[np.bool_]:
    """Which target numbers exist, given each target type's row count: (size,), or (batch, size) for arrays."""
    assert isinstance(layout.action, Select)
    batch_shape = np.shape(counts[layout.action.targets[0]])
    present = np.ones((*batch_shape, layout.size), bool)
    stops = [*list(layout.targets.values())[1:], layout.size - layout.action.optional]
    for (target, first), stop in zip(layout.targets.items(), stops, strict=True):
        if batch_shape:
            present[:, first:stop] = np.arange(stop - first) < counts[target][:, None]
        else:
            present[first + counts[target] : stop] = False
    return present


class MaskEncoder:
    """`counts` gives the number of rows of the acting entity and of each target type."""

    def __init__(self, layout: ActionLayout) -> None:
        self.layout = layout
        self.key = mask_key(layout.name)
        self.actors = layout.action.actors
        self.entities = list(dict.fromkeys([*filter(None, [self.actors]), *layout.targets]))
        self._optional = isinstance(layout.action, Select) and layout.action.optional

    def encode(self, given: Any, counts: Mapping[str, int]) -> NDArray[np.bool_]:
        layout = self.layout
        if self.actors is None:
            return self._as_bools(given, (layout.size,))
        actors = counts[self.actors]
        if not layout.targets:
            return self._as_bools(given, (actors, layout.size))
        raw = self._as_bools(given, (actors, sum([counts[target] for target in layout.targets])))
        mask, start = np.zeros((actors, layout.size), bool), 0
        for target, first in layout.targets.items():
            count = counts[target]
            mask[:, first : first + count] = raw[:, start : start + count]
            start += count
        if self._optional:
            mask[:, -1] = True
        return mask

    def encode_rows(self, given: Any, counts: Mapping[str, int]) -> NDArray[np.bool_]:
        """One observation's rows of a batch. A global choice has one."""
        mask = self.encode(given, counts)
        return mask if self.actors else mask[None]

    def encode_batch(
        self, masks: list[Any], counts: Mapping[str, list[int]], prefix: Callable[[int], str]
    ) -> NDArray[np.bool_]:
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
        if self.actors is None:
            return masks
        if {list} == set(map(type, masks)) and list(map(len, masks)) == counts[self.actors]:
            return reduce(iadd, masks, [])
        return None

    def decode(self, mask: NDArray[np.bool_], counts: Mapping[str, int]) -> NDArray[np.bool_]:
        if not self.layout.targets:
            return mask.copy()
        parts = [mask[:, first : first + counts[target]] for target, first in self.layout.targets.items()]
        return np.concatenate(parts, axis=1)

    def fault(self, mask: NDArray[np.bool_], counts: Mapping[str, Any]) -> tuple[int, str] | None:
        """The first row of a `Select`'s masks that `encode` could not have given, and why."""
        if self.actors is None or not self.layout.targets:
            return None
        present = targets_present(self.layout, counts)
        wrong = mask > (present.repeat(counts[self.actors], axis=0) if present.ndim == 2 else present)
        if self._optional:
            wrong[:, -1] = ~mask[:, -1]
        if not np.count_nonzero(wrong):
            return None
        row, number = np.argwhere(wrong)[0].tolist()
        reason = "there is no such target" if mask[row, number] else '"no target" is always legal'
        return row, f"[{number}] = {mask[row, number]}: expected {not mask[row, number]} ({reason})"

    def _as_bools(self, given: Any, shape: tuple[int, ...]) -> NDArray[np.bool_]:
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
            return np.array(check_array(_BOOLS, shape, array), bool).reshape(shape)
        except Misfit as misfit:
            raise EncodeError(f"{self.key}{misfit}") from None

    def _wrong_shape(self, found: str, shape: tuple[int, ...]) -> EncodeError:
        columns = f"each {' and '.join(self.layout.targets)} present" if self.layout.targets else "each choice"
        rows = "" if self.actors is None else f"a row for each {self.actors}, with "
        return EncodeError(f"{self.key} has {found}: expected shape {shape} (give {rows}a bool for {columns})")
