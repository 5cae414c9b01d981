"""Reading values out of a game's own objects, by attribute, key and list position alike.

`Cursor` says what a step along a path means. `write_reads` generates the same reads for the types that need no
care, and hands every other object to a cursor.
"""

import types
from collections.abc import Mapping, Sequence, Set
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from entityspec.encoding.generated import Source
from entityspec.errors import show, suggest
from entityspec.spec.checks import BadValue

REQUIRED: Any = object()

Gap: TypeAlias = Literal["no attribute", "no key", "none", "unset"] | None

_MAX_TYPES = 64  # that one step of a path remembers
# Their public attributes lead out of the game's data, such as from a generator to its module's globals.
_CODE = (
    types.ModuleType,
    types.FunctionType,
    types.MethodType,
    types.GeneratorType,
    types.CoroutineType,
    types.AsyncGeneratorType,
    types.FrameType,
    types.TracebackType,
)


class Read(NamedTuple):
    """The value at `keys`, and what stands for it where the path ends early."""

    keys: tuple[str, ...]
    no_attribute: object = REQUIRED
    no_key: object = REQUIRED  # or no such position in a list
    absent: object = REQUIRED  # a None on the way, or an unset field of a protobuf message
    remedy: str = ""  # for a path that ends early
    is_located: bool = False  # whether a cursor stays one, so that later reads know their place


class Cursor:
    """A value, and its `place` in the user's terms. After a `gap` it stays at the last value, which `lacks` a key."""

    __slots__ = ("gap", "lacks", "place", "value")

    def __init__(self, value: Any, place: str = "", gap: Gap = None, lacks: str = "") -> None:
        self.value, self.place, self.gap, self.lacks = value, place, gap, lacks

    def step(self, key: str) -> "Cursor":
        value, gap, position = self.value, self.gap, _position(key)
        if gap and gap != "unset":
            return self
        if isinstance(value, _CODE):
            raise BadValue(value, f"data that has {key!r}", "a path never reads into code", self.place)
        found, lacking = REQUIRED, "no key"
        if value is None:
            lacking = "none"
        elif (known := _keys_of(value)) is not None:
            if key in known or (position is not None and position in known):  # so that a defaultdict invents nothing
                found = value[key if key in known else position]
            elif isinstance(value, Mapping) and _is_property(value, key):
                found = getattr(value, key)
        elif position is not None:
            is_list = hasattr(value, "__getitem__") and hasattr(value, "__len__") and not isinstance(value, str | bytes)
            found = value[position] if is_list and -len(value) <= position < len(value) else REQUIRED
        else:
            found, lacking = attribute_or(value, key, REQUIRED), "no attribute"
            if is_message(value) and _is_unset(value, key):
                gap = "unset"
            elif found is REQUIRED and _is_of_each_item(value, key):  # for which no default may stand in
                raise BadValue(value, f"one object with {key!r}", f'for that of each item, write "*.{key}"', self.place)
        if found is REQUIRED:
            return Cursor(value, self.place, lacking, key)  # type: ignore[arg-type]
        return Cursor(found, self.place + place_of([key]), gap)

    def finish(self, read: Read) -> Any:
        """The value at the end of `read`. Raises `BadValue` after a gap for which it has nothing."""
        if self.gap:
            stand_in = {"no attribute": read.no_attribute, "no key": read.no_key}.get(self.gap, read.absent)
            if stand_in is not REQUIRED:
                return stand_in
            if self.gap != "unset":  # which reads as the message's own default
                raise _Missing(self, read)
        return self if read.is_located else self.value


class _Missing(BadValue):
    def __init__(self, cursor: Cursor, read: Read) -> None:
        owner, known = cursor.value, _keys_of(cursor.value)
        names = [name for name in dir(owner) if name[0] != "_"] if known is None else list(map(str, known))
        is_record = names and not isinstance(owner, list | tuple | str | int | float)
        remedy = "; ".join(filter(None, [suggest(cursor.lacks, names) if is_record else "", read.remedy])) or "give it"
        super().__init__(owner, f"a value named {cursor.lacks!r}", remedy)
        self.args = (f"{cursor.place}{place_of([cursor.lacks])} is missing from {show(owner)} ({remedy})",)


def place_of(keys: Sequence[str]) -> str:
    return "".join(f".{key}" if _position(key) is None else f"[{key}]" for key in keys)


def _position(key: str) -> int | None:
    return int(key) if key.isascii() and key.removeprefix("-").isdigit() and len(key) < 20 else None


def has_keys(value: Any) -> bool:
    """An object may also have a feature named "keys"."""
    return isinstance(value, Mapping) or (hasattr(value, "__getitem__") and callable(getattr(value, "keys", None)))


def _keys_of(value: Any) -> Any:
    return value.dtype.names if isinstance(value, np.void) else value.keys() if has_keys(value) else None


def _is_of_each_item(value: object, key: str) -> bool:
    if not isinstance(value, list | tuple | Set) or hasattr(value, "_fields") or not value:
        return False
    known = _keys_of(first := next(iter(value)))
    return hasattr(first, key) if known is None else key in known


def is_message(value: object) -> bool:
    """Whether it is protobuf's, which is not imported to find out."""
    return hasattr(type(value), "HasField") and hasattr(type(value), "DESCRIPTOR")


def _is_unset(message: Any, name: str) -> bool:
    field = message.DESCRIPTOR.fields_by_name.get(name)
    return field is not None and field.has_presence and not message.HasField(name)


def _is_property(value: object, name: str) -> bool:
    return isinstance(getattr(type(value), name, None), property | cached_property)


def attribute_or(row: object, name: str, default: object) -> object:
    """Like `getattr` with a default, except that an `AttributeError` from within a property is not hidden."""
    try:
        return getattr(row, name)
    except AttributeError:
        if _is_property(row, name):
            raise
        return default


def write_reads(source: Source, owner: str, reads: Mapping[str, Read], depth: int = 0) -> None:
    """Write statements that give each variable of `reads` its value from the object `owner`. They raise `BadValue`.

    An object that several paths pass through is fetched once. `owner` may be a `Cursor`.
    """
    steps: dict[str, tuple[str, Read | None]] = {}  # the key of each variable, and its read if that ends there
    deeper: dict[str, dict[str, Read]] = {}
    for variable, read in reads.items():
        if len(read.keys) == depth:
            cursor = f"type({owner}) is {source.constant(Cursor)}"
            source.add(f"{variable} = {owner}" + f".value if {cursor} else {owner}" * (not read.is_located))
        elif len(read.keys) == depth + 1:
            steps[variable] = read.keys[depth], read
        else:
            deeper.setdefault(read.keys[depth], {})[variable] = read
    parts = {key: source.variable("part") for key in deeper}
    steps |= {part: (key, None) for key, part in parts.items()}
    if steps:
        _Step(source, steps, list(reads.values()), depth).write(source, owner)
    for key, part in parts.items():
        write_reads(source, part, deeper[key], depth + 1)


class _Step:
    """What some paths take from one object."""

    def __init__(
        self, source: Source, steps: dict[str, tuple[str, Read | None]], reads: list[Read], depth: int
    ) -> None:
        self.steps, self.place = steps, place_of(reads[0].keys[:depth])
        self.heeds_unset = any(read.absent is not REQUIRED for read in reads)
        self.attribute_types: set[type] = set()  # those seen so far that are read by attribute alone
        # A global with the latest of those, since to compare with one type is quicker than to look in a set.
        self.namespace, self.usual = source.namespace, source.constant(REQUIRED, "usual_type")

    def write(self, source: Source, owner: str) -> None:
        by_key, by_attribute, by_position, if_none = [], [], [], []
        for variable, (key, read) in self.steps.items():
            name = source.constant(key, "key")
            may_lack = read is not None and read.no_key is not REQUIRED
            get = f".get({name}, {source.constant(read.no_key)})" if read and may_lack else f"[{name}]"
            by_key.append(f"{variable} = {owner}{get}")
            by_attribute.append(f"{variable} = {owner}.{source.attribute(key)}")
            if (position := _position(key)) is not None:
                by_position.append(f"{variable} = {owner}[{position}]")
            if read and read.absent is not REQUIRED:
                if_none.append(f"{variable} = {source.constant(read.absent)}")
        first, kind = source.types.get(owner, f"(kind := type({owner}))"), source.types.get(owner, "kind")
        if by_position:
            branches = {f"{first} is tuple or {kind} is list": by_position}
        else:
            known = source.constant(self.attribute_types, "attribute_types")
            branches = {f"{first} is {self.usual}": by_attribute, f"{kind} is dict": by_key}
            branches[f"{kind} in {known}"] = by_attribute
        branches[f"{owner} is None"] = if_none
        carefully = f"{', '.join(self.steps)}, = {source.constant(self.carefully, 'read')}({owner})"
        whole = [f"if {test}: {'; '.join(lines)}" for test, lines in branches.items() if len(lines) == len(self.steps)]
        if not whole:
            return source.add(carefully)
        with source.block("try"):
            source.add(whole[0], *(f"el{line}" for line in whole[1:]), f"else: {carefully}")
        return source.add(f"except (LookupError, AttributeError): {carefully}")

    def carefully(self, owner: Any) -> list[Any]:
        is_located = type(owner) is Cursor
        if not is_located and len(self.attribute_types) < _MAX_TYPES and self._is_plain(owner):
            self.attribute_types.add(type(owner))
            self.namespace[self.usual] = type(owner)
        cursor, values = owner if is_located else Cursor(owner, self.place), []
        for key, read in self.steps.values():
            found = cursor.step(key)
            value = found.finish(read) if read else found
            values.append(found.value if value is found and not is_located and (read or not found.gap) else value)
        return values

    def _is_plain(self, owner: object) -> bool:
        is_special = owner is None or isinstance(owner, (np.void, *_CODE)) or has_keys(owner)
        return not (is_special or (self.heeds_unset and is_message(owner)))
