"""`Observer`: reads a game's state as a raw observation."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

from entityspec.encoding.encoder import RawObservation
from entityspec.encoding.paths import Cursor
from entityspec.errors import EncodeError, SpecError, show, suggest
from entityspec.observer.plan import plan
from entityspec.observer.program import generate
from entityspec.observer.reading import EnumValues
from entityspec.observer.sources import From
from entityspec.spec.categories import Categories
from entityspec.spec.checks import BadValue
from entityspec.spec.declaration import parameters_of
from entityspec.spec.layout import GLOBAL
from entityspec.spec.serialization import check_keys
from entityspec.spec.spec import Spec, check_spec_argument, parse_json

VERSION = 1


class Observer:
    """Called with a game's own state, it gives a raw observation, for `encode`, `transition` or a `Writer`.

    `sources` has a `From` for each entity, or just its path, and may have one for "global". The state may be made
    of any objects, dicts, lists, pydantic models and protobuf messages. What is wrong with it raises `EncodeError`
    with its path in the state, here or when the values are encoded.

    >>> spec = Spec({"me": Entity("x", "y", max_count=1), "rock": Entity("x", "y", max_count=2)})
    >>> observe = Observer(spec, {"me": "ship", "rock": From("map.rocks", relative_to="me", nearest=True)})
    >>> rocks = [{"x": 0, "y": 0}, {"x": 5, "y": 7}, {"x": 4, "y": 5}]
    >>> spec.compile().encode(observe({"ship": {"x": 5, "y": 5}, "map": {"rocks": rocks}}))["rock"].tolist()
    [[-1.0, 0.0], [0.0, 2.0]]
    """

    def __init__(self, spec: Spec, sources: Mapping[str, From | str]) -> None:
        self._compile(spec, sources, {})

    def _compile(self, spec: Spec, sources: Mapping[str, From | str], enum_values: EnumValues) -> None:
        check_spec_argument(spec)
        self.spec, self._enum_values = spec, enum_values
        self.sources: Mapping[str, From] = MappingProxyType(_checked_sources(spec, sources))
        self._plans = plan(spec, self.sources)
        self._observe = generate(spec, self._plans, enum_values, self._find_fault)

    def __call__(self, state: object) -> RawObservation:
        try:
            return self._observe(state)
        except (BadValue, TypeError, ArithmeticError) as error:
            problem = error
        if fault := self._find_fault(state):
            raise EncodeError(fault)
        # An iterator in the state cannot be read again.
        raise EncodeError(f"a part of the state{problem}") if isinstance(problem, BadValue) else problem

    @cached_property
    def _observe_carefully(self) -> Callable[[Cursor], object]:
        return generate(self.spec, self._plans, self._enum_values, None)

    def _find_fault(self, state: object) -> str | None:
        try:
            self._observe_carefully(Cursor(state))
        except EncodeError as error:
            return str(error)
        return None

    def to_dict(self) -> dict[str, Any]:
        """The observer, with its spec, as the plain data that `to_json` writes."""
        defaults = {name: each.default for name, each in parameters_of(From).items() if name != "path"}
        sources = {
            entity: {name: value for name, value in source.arguments().items() if value is not defaults.get(name, "-")}
            for entity, source in self.sources.items()
        }
        enum_values = {**dict(_enum_values(self.spec)), **self._enum_values}
        rows = [[*name, value, label] for name, labels in enum_values.items() for value, label in labels.items()]
        data = {"version": VERSION, "sources": sources, "enum_values": rows, "spec": self.spec.to_dict()}
        return json.loads(json.dumps(data))  # type: ignore[no-any-return]

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Observer:
        """Read what `to_dict` gave. Raises `SpecError` with the path to whatever is wrong."""
        version = data.get("version") if isinstance(data, dict) else None
        if type(version) is int and version > VERSION:
            raise SpecError(f"observer format version {version} is newer than {VERSION} (upgrade entityspec)")
        check_keys(data, "observer", ["version", "sources", "enum_values", "spec"], ["version", "sources", "spec"])
        if type(version) is not int or version < 1:
            raise SpecError(f"observer.version = {show(version)}: expected {VERSION}")
        sources = data["sources"]
        if isinstance(sources, dict):
            sources = {name: _read_source(each, f"observer.sources[{show(name)}]") for name, each in sources.items()}
        return _restore(Spec.from_dict(data["spec"]), sources, _read_enum_values(data.get("enum_values", [])))

    def to_json(self, *, indent: int | None = None) -> str:
        """The observer, with its spec, as JSON, which every later release reads."""
        return json.dumps(self.to_dict(), indent=indent)

    @classmethod
    def from_json(cls, text: str | bytes) -> Observer:
        """Read what `to_json` wrote. This never imports anything, and its paths never run as code."""
        return cls.from_dict(parse_json(text, "an observer"))

    def __reduce__(self) -> tuple[Any, ...]:
        # A spec whose Enums cannot be imported arrives without their values.
        return _restore, (self.spec, dict(self.sources), {**dict(_enum_values(self.spec)), **self._enum_values})

    def __deepcopy__(self, memo: object) -> Observer:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Observer) and (self.spec, self.sources) == (other.spec, other.sources)

    def __hash__(self) -> int:
        return hash(self.spec)

    def __repr__(self) -> str:
        return f"Observer({self.spec!r}, {dict(self.sources)!r})"


def _restore(spec: Spec, sources: Mapping[str, From], enum_values: EnumValues) -> Observer:
    known, observer = dict(_enum_values(spec)), Observer.__new__(Observer)
    observer._compile(spec, sources, {name: labels for name, labels in enum_values.items() if name not in known})
    return observer


def _checked_sources(spec: Spec, given: object) -> dict[str, From]:
    if not isinstance(given, Mapping):
        raise SpecError(f"sources = {show(given)}: expected a dict that gives each entity a From")
    names = [*spec.entities, GLOBAL] if spec.layout.has_globals else list(spec.entities)
    for name, source in given.items():
        if name not in names:
            raise SpecError(f"sources names {show(name)}, of which the spec has nothing ({suggest(name, names)})")
        if not isinstance(source, From | str):
            raise SpecError(f"sources[{name!r}] = {show(source)}: expected a From, or a path")
    if missing := [name for name in spec.entities if name not in given]:
        raise SpecError(f"sources lacks the entity {missing[0]!r} (give it a From)")
    return {name: From(source) if isinstance(source := given.get(name, ""), str) else source for name in names}


def _read_source(data: Any, path: str) -> From:
    check_keys(data, path, list(parameters_of(From)), required=["path"])
    try:
        return From(**data)
    except SpecError as error:
        raise SpecError(f"{path}: {error}") from None


def _enum_values(spec: Spec) -> Iterator[tuple[tuple[str, str], dict[object, object]]]:
    """A spec's JSON has only the names of a plain Enum's members, while the game's JSON may have their values."""
    parts = {(name, slot.name): slot.feature for name, rows in spec.layout.rows.items() for slot in rows.slots}
    for name, part in (parts | {("", name): action for name, action in spec.actions.items()}).items():
        for each in part.arguments().values():
            if isinstance(each, Categories) and each.members:
                names = each.names()
                if values := {
                    alias: names[position] for alias, position in each.aliases.items() if alias != names[position]
                }:
                    yield name, dict[object, object](values.items())


def _read_enum_values(rows: object) -> EnumValues:
    found: dict[tuple[str, str], dict[object, object]] = {}
    for row in rows if isinstance(rows, list) else [rows]:
        match row:
            case [str(entity), str(name), str() | int() | float() as value, str(label)]:
                found.setdefault((entity, name), {})[value] = label
            case _:
                raise SpecError(f"observer.enum_values has {show(row)}: expected [entity, feature, value, name]")
    return found
