"""Plain data to bytes and back, exactly: MessagePack, with tags for the types that it would blur."""

import re
import struct
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any
from uuid import UUID

import msgpack
import numpy as np
from gymnasium.spaces import GraphInstance
from numpy.typing import NDArray

from entityspec.errors import show
from entityspec.spec.arrays import as_array

# What parsing bytes that we did not write can raise, from MessagePack, NumPy, Gymnasium or our own code.
MALFORMED = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    MemoryError,
    RecursionError,
    TypeError,
    ValueError,
    msgpack.UnpackException,
    struct.error,
)

_INTEGER, _SCALAR, _ARRAY, _MARK = range(101, 105)
_DTYPE = re.compile(r"[<>|][biufcSU]\d{1,8}|[<>][Mm]8(\[\w+\])?")
_UNCHECKED_BYTES = 1 << 14
_FOREIGN_DTYPE = 2  # the `isbuiltin` of a dtype that another library has added to NumPy
_NO_ARRAY = (ValueError, TypeError, RuntimeError)  # from uneven lists, a sparse tensor or a JAX key
ABSENT = object()
EMPTY = b"\x80"  # a packed {}


class Unstorable(Exception):
    """A value cannot be stored. The message starts with its field; the writer adds episode and step."""


def _object_array(items: list[Any]) -> NDArray[np.object_]:
    return np.fromiter(items[1:], object, len(items) - 1).reshape(items[0])


# A type that MessagePack lacks is a list that starts with a mark: its position here. Only ever append.
_MARKED: list[tuple[type, Callable[[Any], Any], Callable[[list[Any]], Any]]] = [
    (tuple, iter, tuple),
    (set, iter, set),
    (frozenset, iter, frozenset),
    (complex, lambda value: (value.real, value.imag), lambda parts: complex(*parts)),
    (np.str_, lambda value: [str.__str__(value)], lambda parts: np.str_(str.__str__(*parts))),
    (np.bytes_, lambda value: [b"".join([value])], lambda parts: np.bytes_(b"".join(parts))),
    (GraphInstance, iter, lambda parts: GraphInstance(*parts)),
    (np.ndarray, lambda value: [list(value.shape), *value.flat], _object_array),
    (UUID, lambda value: [value.bytes], lambda parts: UUID(bytes=parts[0])),
]
_MARKS = {kind: (msgpack.ExtType(_MARK, bytes([position])), parts) for position, (kind, parts, _) in enumerate(_MARKED)}


class _Mark(int):
    """A mark as read back, which no stored value can pass for."""


class _NotPlainData(Exception):
    pass


# Takes (code, data). ExtType's own constructor costs more than the packing does.
_extension = partial(tuple.__new__, msgpack.ExtType)


@lru_cache(256)
def _array_prefix(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    return dtype.str.encode() + struct.pack(f"<xB{len(shape)}Q", len(shape), *shape)


_SCALAR_PREFIXES = {np.dtype(code).type: np.dtype(code).str.encode() + b"\0" for code in "?bhilqBHILQefdgFDG"}

_IMMUTABLE = {type(None), bool, int, float, str, bytes, *_SCALAR_PREFIXES}
_COLLECTIONS = (tuple, list, set, frozenset)

# A subclass, such as an IntEnum or a named tuple, is stored as its base, which compares equal to it.
_BASES: dict[type, Callable[[Any], Any]] = {
    Mapping: dict,
    tuple: tuple,
    int: int.__int__,
    str: str.__str__,
    float: float.__float__,
    bytes: bytes,
    list: list,
    set: set,
    frozenset: frozenset,
}


def _tag(value: Any, any_type: bool = False) -> Any:
    """Without `any_type`, it refuses what could be a key now and would be none when read back."""
    kind = type(value)
    if kind in _SCALAR_PREFIXES:
        return _extension((_SCALAR, b"".join((_SCALAR_PREFIXES[kind], value))))
    if kind is np.ndarray and value.dtype.kind != "O" and value.dtype.isbuiltin != _FOREIGN_DTYPE:
        if value.dtype.kind not in "biufcSUMm" or not value.itemsize:
            raise _NotPlainData(value)
        return _extension((_ARRAY, _array_prefix(value.dtype, value.shape) + value.tobytes()))
    if kind in _MARKS and (kind is not np.ndarray or value.dtype.kind == "O"):
        mark, parts = _MARKS[kind]
        return [mark, *parts(value)]
    if kind is int and not -(2**63) <= value < 2**64:
        return _extension((_INTEGER, value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)))
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _extension((_SCALAR, value.dtype.str.encode() + b"\0" + value.tobytes()))
    if kind in (dict, list, int, str, float, bytes):
        return value
    plain = _as_plain(value)
    if isinstance(value, Hashable) and not (any_type or isinstance(plain, Hashable)):
        raise _NotPlainData(value)
    try:
        return _tag(plain)
    except _NotPlainData:
        raise _NotPlainData(value) from None


def _as_plain(value: Any) -> Any:
    for base, convert in _BASES.items():
        if isinstance(value, base):
            return convert(value)
    # Other subclasses of NumPy's array hold more than their values, such as a mask or a unit.
    is_tensor = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
    if is_tensor or type(value) in (np.ndarray, np.memmap) or isinstance(value, np.generic):
        with suppress(*_NO_ARRAY):
            return _as_numpy(value)
    raise _NotPlainData(value)


def _as_numpy(value: Any) -> NDArray[Any]:
    """Also for a torch or JAX tensor. Types that NumPy lacks, such as bfloat16, widen exactly."""
    array = as_array(value)
    return array.astype(np.float32, casting="safe") if array.dtype.isbuiltin == _FOREIGN_DTYPE else array


@lru_cache(256)
def parse_dtype(text: str) -> np.dtype[Any]:
    """The dtype that `dtype.str` names. Never one that holds objects."""
    if not _DTYPE.fullmatch(text):
        raise ValueError(f"unknown dtype {show(text)}")
    return np.dtype(text)


def _untag(code: int, data: bytes) -> Any:
    if code == _MARK:
        return _Mark(data[0])
    if code == _INTEGER:
        return int.from_bytes(data, "little", signed=True)
    if code not in (_SCALAR, _ARRAY):
        return msgpack.ExtType(code, data)
    end = data.index(0)
    dtype = parse_dtype(data[:end].decode())
    if code == _SCALAR:
        return np.frombuffer(data, dtype, offset=end + 1)[0]
    shape = struct.unpack_from(f"<{data[end + 1]}Q", data, end + 2)
    return np.frombuffer(data, dtype, offset=end + 2 + 8 * len(shape)).reshape(shape).copy()


def _unmark(items: list[Any]) -> Any:
    if items and type(items[0]) is _Mark:
        return _MARKED[items[0]][2](items[1:])
    return items


# MessagePack packs these without asking `_tag`. They would read back as something else, or not at all.
_PACKED_UNASKED = {memoryview, msgpack.ExtType, msgpack.Timestamp}


def _refuse_packed_unasked(root: Any) -> None:
    """Search a value that has been packed, and so does not contain itself."""
    if type(root) is np.ndarray and not root.dtype.hasobject:
        return
    pending = [root]
    for value in pending:
        kind = type(value)
        if kind in _IMMUTABLE:
            continue
        if kind is np.ndarray:
            if value.dtype.hasobject:
                pending.extend(value.flat)
        elif kind in _PACKED_UNASKED:
            raise _NotPlainData(value)
        elif isinstance(value, _COLLECTIONS):
            if not _IMMUTABLE.issuperset(map(type, value)):
                pending += value
        elif kind is dict or isinstance(value, Mapping):
            pending += value
            pending += value.values()


class ValuePacker:
    """Turns plain data into bytes, for one thread. `bare` is quicker, and may fail with any exception."""

    def __init__(self) -> None:
        # Allowing for lone surrogates doubles the time of all text.
        self._pack: Callable[[Any], bytes] = msgpack.Packer(default=_tag, strict_types=True).pack

    def bare(self, value: Any) -> bytes:
        packed = self._pack(value)
        if type(value) is not dict:
            _refuse_packed_unasked(value)
            return packed
        for key, item in value.items():  # every step's info comes this way, and most hold only numbers
            if type(item) not in _IMMUTABLE or type(key) is not str:
                _refuse_packed_unasked(value)
                break
        return packed

    @cached_property
    def _pack_anything(self) -> Callable[[Any], bytes]:
        default = partial(_tag, any_type=True)
        return msgpack.Packer(default=default, strict_types=True, unicode_errors="surrogatepass").pack  # type: ignore[no-any-return]

    def __call__(self, value: Any, field: str) -> bytes:
        try:
            try:
                return self.bare(value)
            except (_NotPlainData, UnicodeEncodeError):
                packed = self._pack_anything(value)
            _refuse_packed_unasked(value)
            try:
                unpack(packed)
            except TypeError:
                raise Unstorable(
                    f"{field} has a tensor or a dict as a key or in a set "
                    f"(make it a number or a tuple in {_where(field)})"
                ) from None
            return packed
        except _NotPlainData as error:
            culprit = error.args[0]
            raise Unstorable(
                f"{_path_to(culprit, value, field)} = {show(culprit)}: {type(culprit).__name__} is not "
                f"plain data (convert it to numbers, text, arrays, lists or dicts, or drop it, in {_where(field)})"
            ) from None
        except BufferError:
            raise Unstorable(
                f"{field} has a memoryview, which is not plain data (convert it in {_where(field)})"
            ) from None
        except (ValueError, RecursionError) as error:
            raise Unstorable(
                f"{field} is too large, is nested too deeply or contains itself: {error} "
                f"(flatten it, or drop it, in {_where(field)})"
            ) from None


def _where(field: str) -> str:
    return "the env or in transform=" + "; infos=False, or --no-infos, stores no infos" * (field == "info")


def _path_to(culprit: Any, root: Any, field: str) -> str:
    queue, seen = deque([(root, field)]), set()
    while queue:
        value, path = queue.popleft()
        if value is culprit:
            return path
        if id(value) not in seen and isinstance(value, Mapping | list | tuple):
            seen.add(id(value))
            children = value.items() if isinstance(value, Mapping) else enumerate(value)
            queue.extend((child, f"{path}[{show(key)}]") for key, child in children)
    return f"a key or member in {field}"


def check_structure(data: bytes) -> None:
    """Walk long MessagePack without building it, as lists that claim false lengths would be allocated."""
    if len(data) > _UNCHECKED_BYTES:
        walker = msgpack.Unpacker(max_buffer_size=len(data))
        walker.feed(data)
        walker.skip()


_unpack = partial(
    msgpack.unpackb, ext_hook=_untag, list_hook=_unmark, strict_map_key=False, unicode_errors="surrogatepass"
)


def unpack(data: bytes) -> Any:
    """The value that a `ValuePacker` made `data` from. Raises one of `MALFORMED` for other bytes."""
    check_structure(data)
    return _unpack(data)


def unpack_each(items: list[bytes]) -> Iterator[Any]:
    """Many at a time, as one list, since a call costs more than a small dict does."""
    for start in range(0, len(items), 256):
        part, together = items[start : start + 256], None
        with suppress(*MALFORMED):  # the list around them may be one level too many
            together = unpack(struct.pack(">BH", 0xDC, len(part)) + b"".join(part))
        yield from together if type(together) is list else map(unpack, part)


def _postpone(code: int, data: bytes) -> list[Any]:
    return [_postpone, code, data]


_outline = partial(msgpack.unpackb, ext_hook=_postpone, strict_map_key=False, unicode_errors="surrogatepass")


def look_up_each(path: tuple[Any, ...], items: list[bytes]) -> list[Any]:
    """What each packed dict holds under `path`, or `ABSENT`, mostly without building the NumPy values beside it."""
    found: list[Any] = []
    for start in range(0, len(items), 256):
        part = items[start : start + 256]
        data = struct.pack(">BH", 0xDC, len(part)) + b"".join(part)
        try:
            check_structure(data)
            level = _outline(data)
            for key in path:
                level = [each.get(key, ABSENT) if type(each) is dict else ABSENT for each in level]
        except MALFORMED:  # such as a tagged key; or the list around them is one level too many
            level = [[]] * len(part)
        if not {list, dict}.isdisjoint(map(type, level)):
            level = [_completed(path, *pair) for pair in zip(level, part, strict=True)]
        found += level
    return found


def _completed(path: tuple[Any, ...], outline: Any, data: bytes) -> Any:
    if type(outline) is list and outline and outline[0] is _postpone:
        return _untag(outline[1], outline[2])
    return _follow(path, unpack(data)) if type(outline) in (list, dict) else outline


def _follow(path: tuple[Any, ...], value: Any) -> Any:
    for key in path:
        value = value.get(key, ABSENT) if type(value) is dict else ABSENT
    return value


def as_numbers(value: Any, field: str) -> NDArray[Any]:
    try:
        array = _as_numpy(value)
    except _NO_ARRAY:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" or type(array) is not np.ndarray:
        raise Unstorable(f"{field} = {show(value)}: expected a number or an array of numbers (convert it)")
    return array
