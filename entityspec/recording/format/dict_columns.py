"""The dicts of many envs, given as columns, packed as plain data with no Python for each env."""

from collections.abc import Mapping
from types import NoneType
from typing import Any

import numpy as np

from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.recording.format.values import EMPTY, ValuePacker
from entityspec.spec.arrays import Array

# Some bytes of each env's record: a row for each env or one for all, and which of them count, if not all do.
_Part = tuple[Array, Array | None]
_MAX_TEXT_BYTES = 128  # every env's record is padded to the longest for a moment


class NotColumns(Exception):
    """These values are no arrays of numbers or short texts, so each env's must be packed by itself."""


def pack_dicts(pack: ValuePacker, columns: Mapping[Any, Any], size: int, masked: bool, like: object = None) -> Ragged:
    """One record for each env. If `masked`, "_key" says which envs have "key", as in Gymnasium's infos.

    A single number is NumPy's, unless the dict `like` has its path too. Then it is Python's.
    """
    return _joined(_dict_parts(pack, columns, size, masked, like, None), size)


def _dict_parts(
    pack: ValuePacker, columns: Mapping[Any, Any], size: int, masked: bool, like: object, owners: Array | None
) -> list[_Part]:
    masks = {name: columns[name] for key in columns if masked and (name := f"_{key}") in columns}
    if not all(type(mask) is np.ndarray and mask.shape == (size,) and mask.dtype == bool for mask in masks.values()):
        raise NotColumns
    parts, counts = [], np.zeros(size, np.int64)
    for key in columns:
        if key in masks:
            continue
        column, mask = columns[key], masks.get(f"_{key}")
        if mask is not None and not mask.any():
            continue
        present = owners if mask is None or mask.all() else mask if owners is None else mask & owners[:, 0]
        present = None if present is None else present.reshape(size, 1)
        counts += 1 if present is None else present[:, 0]
        original = like.get(key) if isinstance(like, dict) else None
        parts.append((_constant(pack(key, "a key")), present))
        if type(column) is dict:
            parts += _dict_parts(pack, column, size, masked, original, present)
            continue
        if type(column) is not np.ndarray or column.shape[:1] != (size,):
            raise NotColumns
        kind = column.dtype.kind
        is_own = column.ndim == 1 and isinstance(original, np.ndarray) and original.dtype.kind == kind
        if kind in "biuf":
            form = _python if is_own and column.itemsize <= 8 else _numpy
            parts += [(each, present) for each in form(pack, column)]
        elif (kind == "O" and column.ndim == 1) or (kind == "U" and is_own):
            parts.append(_texts(pack, column, slice(None) if present is None else present.nonzero()[0]))
        else:
            raise NotColumns
    header = [_rows(counts + 0x80, "u1")] if len(columns) < 16 else [_constant(b"\xdf"), _rows(counts, ">u4")]
    return [*((each, owners) for each in header), *parts]


def _constant(data: bytes) -> Array:
    return np.frombuffer(data, np.uint8)[None]


def _rows(column: Array, dtype: Any) -> Array:
    return np.ascontiguousarray(column, dtype).reshape(len(column), -1).view(np.uint8)


def _python(pack: ValuePacker, column: Array) -> list[Array]:
    """MessagePack's own numbers, in its forms that have one size for all values."""
    if column.dtype == bool:
        return [_rows(np.where(column, 0xC3, 0xC2), "u1")]
    code, dtype = {"f": (b"\xcb", ">f8"), "i": (b"\xd3", ">i8"), "u": (b"\xcf", ">u8")}[column.dtype.kind]
    if column.dtype.kind != "f" and column.min() >= 0 and column.max() < 128:
        return [_rows(column, "u1")]
    return [_constant(code), _rows(column, dtype)]


def _texts(pack: ValuePacker, column: Array, present: slice | Array) -> _Part:
    """Short texts, such as the cause of an ending, of which each different one is packed once."""
    values = column[present].tolist()
    if not {str, NoneType}.issuperset(map(type, values)):
        raise NotColumns
    codes = {value: code for code, value in enumerate(dict.fromkeys(values), 1)}
    packed = [b"", *(pack(value, "a value") for value in codes)]  # the first is for the envs that have none
    lengths, chosen = np.array(list(map(len, packed))), np.zeros(len(column), np.intp)
    chosen[present] = np.fromiter(map(codes.__getitem__, values), np.intp)
    if (width := lengths.max()) > _MAX_TEXT_BYTES:
        raise NotColumns
    rows = np.frombuffer(b"".join(each.ljust(width) for each in packed), np.uint8).reshape(len(packed), width)
    return rows.take(chosen, axis=0), (np.arange(width) < lengths[:, None]).take(chosen, axis=0)


def _numpy(pack: ValuePacker, column: Array) -> list[Array]:
    """A packed array or scalar ends with its bytes, and what comes before those is the same for every env."""
    first = column[0]
    if not first.nbytes:
        return [_constant(pack(first, "a value"))]
    return [_constant(pack(first, "a value")[: -first.nbytes]), _rows(column, first.dtype)]


def pack_ids(pack: ValuePacker, ids: Mapping[str, Ragged], size: int) -> Ragged:
    """One record for each env, with a tuple of integers for each entity."""
    parts: list[_Part] = [(_constant(b"\xdf" + len(ids).to_bytes(4)), None)]
    for name, each in ids.items():
        if each.dtype != np.int64:
            raise NotColumns
        parts += [(_constant(pack(name, "ids")), None), *_tuples(pack, each)]
    return _joined(parts, size)


def with_numbers(pack: ValuePacker, dicts: Ragged | None, key: str, columns: Mapping[str, Any], size: int) -> Ragged:
    """Records of `pack_dicts`, or empty ones, with a further dict under `key`: a number or a tuple for each column."""
    if dicts is not None and (np.ptp(dicts.lengths) or not 0x80 <= dicts.values[0] < 0x8F):  # of few and equal keys
        raise NotColumns
    records = _constant(EMPTY) if dicts is None else dicts.values.reshape(size, -1)
    start = [records[:, :1] + 1, records[:, 1:], _constant(pack(key, "a key") + b"\xdf" + len(columns).to_bytes(4))]
    parts: list[_Part] = [(part, None) for part in start]
    for name, column in columns.items():
        parts.append((_constant(pack(name, "a key")), None))
        parts += _tuples(pack, column) if type(column) is Ragged else [(each, None) for each in _numpy(pack, column)]
    return _joined(parts, size)


def _tuples(pack: ValuePacker, rows: Ragged) -> list[_Part]:
    """Of MessagePack's own int64, float32 or float64."""
    lengths, code, width = rows.lengths, {"i8": 0xD3, "f4": 0xCA, "f8": 0xCB}[rows.dtype.str[1:]], rows.dtype.itemsize
    if lengths.max() * len(rows) > 16 * len(rows.values) + (1 << 16):  # too much padding
        raise NotColumns
    is_used = np.arange(lengths.max()) < lengths[:, None]
    slots = np.full((*is_used.shape, width + 1), code, np.uint8)
    slots[is_used, 1:] = rows.values.astype(rows.dtype.newbyteorder(">")).view(np.uint8).reshape(-1, width)
    start = [_constant(b"\xdd"), _rows(lengths + 1, ">u4"), _constant(pack((), "a tuple")[1:])]
    return [*((part, None) for part in start), (slots.reshape(len(rows), -1), is_used.repeat(width + 1, axis=1))]


def _joined(parts: list[_Part], size: int) -> Ragged:
    records = np.empty((size, sum(part.shape[1] for part, _ in parts)), np.uint8)
    kept = None if all(mask is None for _, mask in parts) else np.ones(records.shape, bool)
    start, lengths = 0, np.zeros(size, np.int64)
    for part, mask in parts:
        width = part.shape[1]
        records[:, start : start + width] = part
        if kept is not None and mask is not None:
            kept[:, start : start + width] = mask
        # Counting by the masks is several times as fast as counting along the rows of `kept`.
        lengths += width if mask is None else mask[:, 0] * width if mask.shape[1] == 1 else mask.sum(axis=1)
        start += width
    return Ragged.unchecked(records.reshape(-1) if kept is None else records[kept], offsets_of(lengths))
