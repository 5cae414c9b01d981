"""The two fixed-shape forms: padded to each entity's `max_count`, and flattened to one vector."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entityspec.encoding.arrays import Arrays
from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.encoding.structure import Conformed, check_keys, in_dtype, wrong_shape
from entityspec.errors import EncodeError, SpecError, show
from entityspec.spec.categories import Categories
from entityspec.spec.layout import GLOBAL, Field, Layout, mask_key
from entityspec.spec.numbers import exact_integers


class Padding:
    """`fields` has each padded array's whole shape, and an entity's mask after its other arrays."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.max_counts: dict[str, int] = {}
        self.fields: dict[str, Field] = {}
        for name, row in layout.rows.items():
            if name != GLOBAL:
                if row.max_count is None:
                    raise SpecError(f"{name!r} has no max_count, which fixed shapes need (give its Entity one)")
                self.max_counts[name] = row.max_count
            self.fields |= {key: self._padded(field) for key, field in row.fields.items()}
            if name != GLOBAL:
                self.fields[mask_key(name)] = self._padded(Field(np.dtype(bool), (), name))
        self.fields |= {key: self._padded(field) for key, field in layout.fields.items() if key not in self.fields}
        self._mask_keys = {name: mask_key(name) for name in self.max_counts}
        self._targets = {
            target for action in layout.actions.values() if action.action.masked for target in action.targets
        }

    def _padded(self, field: Field) -> Field:
        rows = () if field.entity is None else (self.max_counts[field.entity],)
        return Field(field.dtype, (*rows, *field.shape), field.entity)

    def pad(self, given: Conformed, out: Arrays | None) -> Arrays:
        batch = () if given.size is None else (given.size,)
        if out is None:
            out = {}
            for key, field in self.fields.items():
                out[key] = np.zeros(batch + field.shape, field.dtype)
        else:
            check_keys(out, self.fields, "out", "give what an earlier pad returned")
            for key, field in self.fields.items():
                _check_out(f"out[{key!r}]", out[key], batch + field.shape, field.dtype)
            given = _apart_from(given, list(out.values()))
            for array in out.values():
                array.fill(0)
        self._fill(given, out)
        return out

    def _fill(self, given: Conformed, zeros: Arrays) -> None:
        arrays, counts, size = given
        if size is None:
            for key, field in self.layout.fields.items():
                if field.entity is None:
                    zeros[key][...] = arrays[key]
                else:
                    zeros[key][: counts[field.entity]] = arrays[key]
            for entity, key in self._mask_keys.items():
                zeros[key][: counts[entity]] = True
            return
        present = {entity: np.arange(count) < counts[entity][:, None] for entity, count in self.max_counts.items()}
        for entity, key in self._mask_keys.items():
            zeros[key][...] = present[entity]
        for key, field in self.layout.fields.items():
            if field.entity is None:
                zeros[key][...] = arrays[key]
            else:
                scatter_rows(arrays[key], present[field.entity], zeros[key])

    def unpad(self, padded: Any) -> dict[str, Any]:
        check_keys(padded, self.fields, "the padded observation", "give what pad returned")
        arrays = {key: in_dtype(key, padded[key], field.dtype) for key, field in self.fields.items()}
        key, field = next(iter(self.fields.items()))
        batch = arrays[key].shape[:1] if arrays[key].ndim > len(field.shape) else ()
        for key, field in self.fields.items():
            if arrays[key].shape != batch + field.shape:
                raise wrong_shape(key, arrays[key], *batch, *field.shape)
        present = {entity: arrays[key] for entity, key in self._mask_keys.items()}
        for target in self._targets:
            if np.count_nonzero(present[target][..., 1:] > present[target][..., :-1]):
                raise EncodeError(
                    f"{mask_key(target)} has a gap, which would renumber a Select's targets (put real rows first)"
                )
        offsets = {entity: offsets_of(mask.sum(1)) for entity, mask in present.items()} if batch else {}
        observation: dict[str, Any] = {}
        for key, field in self.layout.fields.items():
            if field.entity is None:
                observation[key] = arrays[key].copy()
                continue
            rows = gather_rows(arrays[key], present[field.entity])
            observation[key] = Ragged.unchecked(rows, offsets[field.entity]) if batch else rows
        return observation

    @cached_property
    def flat_dtype(self) -> np.dtype[Any]:
        """The narrowest dtype, at least the spec's, that holds every index feature exactly."""
        dtype = next(iter(self.fields.values())).dtype
        slots = [slot for row in self.layout.rows.values() for slot in row.slots]
        largest = max(
            (len(slot.rule) - 1 for slot in slots if isinstance(slot.rule, Categories) and slot.is_index),
            default=0,
        )
        for size in (1, 2, 4, 8):
            if size >= dtype.itemsize and exact_integers(wider := np.dtype(f"{dtype.kind}{size}"))[1] >= largest:
                return wider
        raise SpecError(f"no float holds the index {largest:,} exactly (use pad, which keeps indices as integers)")

    @cached_property
    def flat_slices(self) -> dict[str, slice]:
        """Where each padded array lies in the flat vector."""
        offsets = offsets_of([math.prod(field.shape) for field in self.fields.values()]).tolist()
        return {key: slice(*ends) for key, *ends in zip(self.fields, offsets, offsets[1:], strict=False)}

    @cached_property
    def flat_size(self) -> int:
        return sum(math.prod(field.shape) for field in self.fields.values())

    def flatten(self, given: Conformed, out: NDArray[Any] | None) -> NDArray[Any]:
        shape = (self.flat_size,) if given.size is None else (given.size, self.flat_size)
        if out is None:
            out = np.zeros(shape, self.flat_dtype)
        else:
            _check_out("out", out, shape, self.flat_dtype)
            given = _apart_from(given, [out])
            out.fill(0)
        if given.size is not None:
            self._fill(given, self._split(out))
            return out
        # Real rows come first, so in one vector each array is a single run: no views are needed.
        slices = self.flat_slices
        for key, array in given.arrays.items():
            start = slices[key].start
            out[start : start + array.size] = array.ravel()
        for entity, key in self._mask_keys.items():
            start = slices[key].start
            out[start : start + given.counts[entity]] = 1
        return out

    def unflatten(self, given: Any) -> dict[str, Any]:
        flat = in_dtype("the flat observation", given, self.flat_dtype)
        if flat.ndim not in (1, 2) or flat.shape[-1] != self.flat_size:
            raise wrong_shape("the flat observation", flat, *flat.shape[:-1][:1], self.flat_size)
        return self.unpad(self._split(flat))

    def _split(self, flat: NDArray[Any]) -> Arrays:
        """Views: splitting the last axis never copies, whatever the strides."""
        batch = flat.shape[:-1]
        return {key: flat[..., part].reshape(batch + self.fields[key].shape) for key, part in self.flat_slices.items()}


def _as_items(array: NDArray[Any]) -> NDArray[Any]:
    """Each row as one opaque item, which NumPy moves several times faster than a short last axis."""
    return array.view(f"V{array.shape[-1] * array.itemsize}")[..., 0]


def _has_plain_rows(array: NDArray[Any], leading_axes: int) -> bool:
    return array.ndim == leading_axes + 1 and array.size > 256 and array.strides[-1] == array.itemsize


def scatter_rows(rows: NDArray[Any], present: NDArray[np.bool_], out: NDArray[Any]) -> None:
    """`out[present] = rows`."""
    if rows.dtype == out.dtype and _has_plain_rows(rows, 1) and _has_plain_rows(out, present.ndim):
        rows, out = _as_items(rows), _as_items(out)
    out[present] = rows


def gather_rows(padded: NDArray[Any], present: NDArray[np.bool_]) -> NDArray[Any]:
    """`padded[present]`, C-contiguous."""
    if _has_plain_rows(padded, present.ndim):
        return _as_items(padded)[present].view(padded.dtype).reshape(-1, padded.shape[-1])
    return np.ascontiguousarray(padded[present])


def _check_out(what: str, out: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if not (isinstance(out, np.ndarray) and out.shape == shape and out.dtype == dtype and out.flags.writeable):
        found = f"a {out.dtype} array of shape {out.shape}" if isinstance(out, np.ndarray) else show(out)
        raise EncodeError(f"{what} is {found}: expected a writable {dtype} array of shape {shape}")


def _apart_from(given: Conformed, outs: list[NDArray[Any]]) -> Conformed:
    """Copy any input that is a view of `out`, before `out` is cleared."""
    owners = {id(out if out.base is None else out.base) for out in outs}
    for key, array in given.arrays.items():
        if id(array if array.base is None else array.base) in owners:
            given.arrays[key] = array.copy()
    return given
