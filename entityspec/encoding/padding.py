"""The two fixed-shape forms: padded to each entity's `max_count`, and flattened to one vector."""

import math
from collections.abc import Mapping
from functools import cached_property
from types import EllipsisType
from typing import Any

import numpy as np

from entityspec.encoding.byte_padding import BytePadding
from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.encoding.structure import Conformed, Structure, check_keys, in_dtype, wrong_shape
from entityspec.errors import EncodeError, SpecError, show
from entityspec.spec.arrays import Array, Arrays, Counts, DType, as_items, row_count
from entityspec.spec.features.base import Field
from entityspec.spec.layout import GLOBAL, Layout, mask_key
from entityspec.spec.numbers import exact_integers


class Padding:
    """`fields` has each padded array's whole shape, and an entity's mask after its other arrays."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self._structure = layout, Structure(layout)
        self.max_counts: dict[str, int] = {}
        self.fields: dict[str, Field] = {}
        for name, row in layout.rows.items():
            if name != GLOBAL:
                if row.max_count is None:
                    raise SpecError(f"{name!r} has no max_count, which fixed shapes need (give its Entity one)")
                self.max_counts[name] = row.max_count
            self.fields |= {key: self._padded(field) for key, field in row.fields.items()}
            if name != GLOBAL:
                self.fields[mask_key(name)] = self._padded(Field(np.dtype(bool), (), (name,)))
        self.fields |= {key: self._padded(field) for key, field in layout.fields.items() if key not in self.fields}
        self._mask_keys = {name: mask_key(name) for name in self.max_counts}
        self._targets = {target for action in layout.masked for target in action.targets}
        self._targets |= {target for row in layout.rows.values() for slot in row.slots for target in slot.targets}
        self._not_zero = {key: field.padding for key, field in self.fields.items() if field.padding}
        self._groups = dict.fromkeys(field.entities for field in self.fields.values() if field.entities)

    def _padded(self, field: Field) -> Field:
        return Field(field.dtype, self.slots(field.entities) + field.shape, field.entities, field.padding)

    def slots(self, entities: tuple[str, ...]) -> tuple[int, ...]:
        """The padded row axis for these entities, one after the other: (slots,), or () for none."""
        return (row_count(self.max_counts, entities),) if entities else ()

    def real_slots(self, entities: tuple[str, ...], counts: Counts) -> Array | slice:
        """Which of those slots hold rows, as an index into a padded observation or batch."""
        if type(count := counts[entities[0]]) is int:
            if len(entities) == 1:
                return slice(count)
            flags = b""  # for one observation, bytes are several times quicker
            for entity in entities:
                flags += (b"\1" * counts[entity]).ljust(self.max_counts[entity], b"\0")
            return np.frombuffer(flags, bool)
        parts = [first_slots(counts[entity], self.max_counts[entity]) for entity in entities]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    def pad(self, observation: Mapping[str, Any], out: Arrays | None) -> Arrays:
        if out is None and (data := self._as_record.join(observation)):
            record, padded = np.ndarray((), self._as_record.record, data), {}
            for key in self.fields:
                padded[key] = record[key]
            return padded
        given = self._structure.conform(observation)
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
        real = {entities: self.real_slots(entities, given.counts) for entities in self._groups}
        for key, value in self._not_zero.items():
            zeros[key][...] = value
        for entity, key in self._mask_keys.items():
            zeros[key][real[entity,]] = True
        for key, field in self.layout.fields.items():
            scatter_rows(given.arrays[key], real.get(field.entities, ...), zeros[key])

    @cached_property
    def _as_record(self) -> BytePadding:
        return BytePadding(self.fields, self.max_counts, None)

    @cached_property
    def _as_vector(self) -> BytePadding:
        return BytePadding(self.fields, self.max_counts, self.flat_dtype)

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
                raise EncodeError(f"{mask_key(target)} has a gap, which would renumber its rows (put real rows first)")
        real = {group: np.concatenate([present[entity] for entity in group], axis=-1) for group in self._groups}
        offsets = {group: offsets_of(mask.sum(1)) for group, mask in real.items()} if batch else {}
        observation: dict[str, Any] = {}
        for key, field in self.layout.fields.items():
            rows = gather_rows(arrays[key], real[field.entities]) if field.entities else arrays[key].copy()
            observation[key] = Ragged.unchecked(rows, offsets[field.entities]) if field.entities in offsets else rows
        return observation

    @cached_property
    def flat_dtype(self) -> DType:
        """The narrowest dtype, at least the spec's, that holds every array exactly."""
        spec_dtype, floats, low, high = next(iter(self.fields.values())).dtype, 0, 0, 0
        for row in self.layout.rows.values():
            least, most = row.bounds()
            for key, field in row.fields.items():
                if field.dtype.kind == "f":
                    floats = max(floats, field.dtype.itemsize)
                elif least[key].size:
                    low, high = min(low, int(least[key].min()), field.padding), max(high, int(most[key].max()))
        for kind in "f" if floats else (spec_dtype.kind, "i"):
            for size in (1, 2, 4, 8):
                if size >= max(spec_dtype.itemsize, floats):
                    smallest, largest = exact_integers(dtype := np.dtype(f"{kind}{size}"))
                    if smallest <= low and high <= largest:
                        return dtype
        raise SpecError(
            f"no dtype holds the index or integer {max(high, -low):,} and the rest exactly "
            "(use pad, which keeps each array's dtype, or give integer grids bounds)"
        )

    @cached_property
    def flat_slices(self) -> dict[str, slice]:
        """Where each padded array lies in the flat vector."""
        offsets = offsets_of([math.prod(field.shape) for field in self.fields.values()]).tolist()
        return {key: slice(*ends) for key, *ends in zip(self.fields, offsets, offsets[1:], strict=False)}

    @cached_property
    def flat_size(self) -> int:
        return sum(math.prod(field.shape) for field in self.fields.values())

    def flatten(self, observation: Mapping[str, Any], out: Array | None) -> Array:
        if out is None and (data := self._as_vector.join(observation)):
            return np.ndarray(self.flat_size, self.flat_dtype, data)
        given = self._structure.conform(observation)
        shape = (self.flat_size,) if given.size is None else (given.size, self.flat_size)
        if out is None:
            out = np.zeros(shape, self.flat_dtype)
        else:
            _check_out("out", out, shape, self.flat_dtype)
            given = _apart_from(given, [out])
            out.fill(0)
        self._fill(given, self._split(out))
        return out

    def unflatten(self, given: Any) -> dict[str, Any]:
        flat = in_dtype("the flat observation", given, self.flat_dtype)
        if flat.ndim not in (1, 2) or flat.shape[-1] != self.flat_size:
            raise wrong_shape("the flat observation", flat, *flat.shape[:-1][:1], self.flat_size)
        return self.unpad(self._split(flat))

    def _split(self, flat: Array) -> Arrays:
        """Views: splitting the last axis never copies, whatever the strides."""
        batch = flat.shape[:-1]
        return {key: flat[..., part].reshape(batch + self.fields[key].shape) for key, part in self.flat_slices.items()}


def _has_plain_rows(array: Array, leading_axes: int) -> bool:
    return array.ndim == leading_axes + 1 and array.size > 256 and array.strides[-1] == array.itemsize


def first_slots(counts: Array | int, max_count: int) -> Array:
    """For each count, `max_count` bools of which that many are true."""
    return np.arange(max_count) < np.asarray(counts)[..., None]


def scatter_rows(rows: Array, real: Array | slice | EllipsisType, out: Array) -> None:
    """`out[real] = rows`."""
    is_mask = type(real) is np.ndarray
    if is_mask and rows.dtype == out.dtype and _has_plain_rows(rows, 1) and _has_plain_rows(out, real.ndim):  # type: ignore[union-attr]
        rows, out = as_items(rows), as_items(out)
    out[real] = rows


def gather_rows(padded: Array, present: Array) -> Array:
    """`padded[present]`, C-contiguous."""
    if _has_plain_rows(padded, present.ndim):
        return as_items(padded)[present].view(padded.dtype).reshape(-1, padded.shape[-1])
    return np.ascontiguousarray(padded[present])


def _check_out(what: str, out: Any, shape: tuple[int, ...], dtype: DType) -> None:
    if not (isinstance(out, np.ndarray) and out.shape == shape and out.dtype == dtype and out.flags.writeable):
        found = f"a {out.dtype} array of shape {out.shape}" if isinstance(out, np.ndarray) else show(out)
        raise EncodeError(f"{what} is {found}: expected a writable {dtype} array of shape {shape}")


def _apart_from(given: Conformed, outs: list[Array]) -> Conformed:
    """Copy any input that is a view of `out`, before `out` is cleared."""
    owners = {id(_owner(out)) for out in outs}
    for key, array in given.arrays.items():
        if id(_owner(array)) in owners:
            given.arrays[key] = array.copy()
    return given


def _owner(array: Any) -> object:
    """What holds its memory. The `base` of a view is not that where an array was made over a buffer."""
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array
