"""Specs as plain data. Everything ordered is a list, so a tool that sorts JSON keys does no harm."""

from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

import attrs

from entityspec.errors import SpecError, show, suggest
from entityspec.spec.actions import ACTION_KINDS
from entityspec.spec.actions.base import Action
from entityspec.spec.categories import Categories, as_tuples
from entityspec.spec.declaration import Declaration, parameters_of
from entityspec.spec.entity import Entity
from entityspec.spec.features import FEATURE_KINDS
from entityspec.spec.features.base import Feature

VERSION = 3

# A spec is written in the earliest version that holds it, so that earlier releases read it. These are the kinds of
# version 1, each with the arguments of version 2. Later arguments are left out where they have their defaults.
_FEATURE_ARGUMENTS = ("optional", "default")
_ADDED_SINCE_1 = dict.fromkeys(["scalar", "vector", "flag", "categorical"], _FEATURE_ARGUMENTS) | {
    "choice": ("can_idle", "when"),
    "select": ("can_idle", "when"),
    "continuous": ("clip", "when"),
}
_ARGUMENTS_OF_3 = ("scale", "axes", "origin", "cell_size")
_OPTIONS = ("position", "renamed", "rewarded")  # of the spec itself, since version 3


def write(
    entities: Mapping[str, Entity],
    globals: tuple[Feature, ...],
    actions: Mapping[str, Action],
    dtype: str,
    **options: Any,
) -> dict[str, Any]:
    data: dict[str, Any] = {
        "dtype": dtype,
        "entities": [
            {"name": name, "max_count": entity.max_count, "features": list(map(_write_part, entity.features))}
            for name, entity in entities.items()
        ],
        "globals": list(map(_write_part, globals)),
        "actions": [{"name": name, **_write_part(action)} for name, action in actions.items()],
    } | _write_value(options)
    return {"version": _earliest_version(data)} | data


def _earliest_version(data: dict[str, Any]) -> int:
    parts = list(chain(data["globals"], data["actions"], *(entity["features"] for entity in data["entities"])))
    selects = {action["name"] for action in data["actions"] if action["kind"] == "select"}
    if data.keys() & _OPTIONS or not all(_is_in_version_2(part, selects) for part in parts):
        return 3
    return 1 if all(map(_is_in_version_1, parts)) else 2


def _write_part(part: Declaration) -> dict[str, Any]:
    kind, parameters = type(part).__name__.lower(), parameters_of(type(part))
    added = _ADDED_SINCE_1.get(kind, _FEATURE_ARGUMENTS) + _ARGUMENTS_OF_3
    return {"kind": kind} | {
        name: _write_value(value)
        for name, value in part.arguments().items()
        if name not in added or value is not parameters[name].default
    }


def _is_in_version_2(part: dict[str, Any], selects: set[str]) -> bool:
    return (
        part["kind"] != "angle"
        and part.keys().isdisjoint(_ARGUMENTS_OF_3)
        and not isinstance(part.get("target"), list)
        and selects.isdisjoint(part.get("when", ()))
    )


def _is_in_version_1(part: dict[str, Any]) -> bool:
    return (
        part["kind"] in _ADDED_SINCE_1
        and part.keys().isdisjoint(_ADDED_SINCE_1[part["kind"]])
        and not any(isinstance(part.get(name), list) for name in ("low", "high", "actors"))
        and (part["kind"] != "select" or part["actors"] is not None)
    )


def _write_value(value: Any) -> Any:
    if isinstance(value, Categories):
        labels = value.labels
        data: dict[str, Any] = (
            {"range": [labels.start, labels.stop]} if isinstance(labels, range) else {"labels": _write_value(labels)}
        )
        return data | {"members": list(value.member_names)} if value.member_names else data
    if isinstance(value, dict):
        return {name: _write_value(part) for name, part in value.items()}
    return list(map(_write_value, value)) if isinstance(value, tuple | list) else value


def read(data: Any) -> dict[str, Any]:
    """The arguments of `Spec`. Raises `SpecError` with the path to whatever is wrong."""
    version = data.get("version") if isinstance(data, dict) else None
    if type(version) is int and version > VERSION:
        raise SpecError(f"spec format version {version} is newer than {VERSION} (upgrade entityspec)")
    check_keys(data, "spec", ["version", "dtype", "entities", "globals", "actions", *_OPTIONS], ["version", "dtype"])
    if type(version) is not int or version < 1:
        raise SpecError(f"spec.version = {show(version)}: expected 1 to {VERSION}")
    if not isinstance(data["dtype"], str):
        raise SpecError(f'spec.dtype = {show(data["dtype"])}: expected a name such as "float32"')
    return {
        "entities": _read_named(data, "entities", _read_entity),
        "globals": [_read_part(item, path, FEATURE_KINDS) for item, path in _items(data, "globals", "spec")],
        "actions": _read_named(data, "actions", lambda item, path: _read_part(item, path, ACTION_KINDS)),
        "dtype": data["dtype"],
    } | {name: data[name] for name in _OPTIONS if name in data}


def check_keys(data: Any, path: str, known: list[str], required: list[str]) -> None:
    if not isinstance(data, dict):
        raise SpecError(f"{path} = {show(data)}: expected an object with {', '.join(known)}")
    for key in data:
        if key not in known:
            raise SpecError(f"{path} has the unknown key {show(key)} ({suggest(key, known)})")
    for key in required:
        if key not in data:
            raise SpecError(f"{path} lacks the key {key!r} (add it)")


def _items(data: dict[str, Any], key: str, path: str) -> list[tuple[dict[str, Any], str]]:
    items = data.get(key, [])
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise SpecError(f"{path}.{key} = {show(items)}: expected a list of objects")
    return [(dict(item), f"{path}.{key}[{position}]") for position, item in enumerate(items)]


def _read_named(data: dict[str, Any], key: str, read_one: Callable[[Any, str], Any]) -> dict[str, Any]:
    named = {}
    for item, path in _items(data, key, "spec"):
        name = item.pop("name", None)
        if not isinstance(name, str) or name in named:
            raise SpecError(f"{path}.name = {show(name)}: expected a name that no other has")
        named[name] = read_one(item, path)
    return named


def _read_entity(data: dict[str, Any], path: str) -> Any:
    check_keys(data, path, ["name", "max_count", "features"], required=["features"])
    features = [_read_part(item, place, FEATURE_KINDS) for item, place in _items(data, "features", path)]
    return _build(path, Entity, *features, max_count=data.get("max_count"))


def _read_part(data: dict[str, Any], path: str, classes: tuple[type, ...]) -> Any:
    kind, kinds = data.pop("kind", None), {cls.__name__.lower(): cls for cls in classes}
    if not isinstance(kind, str) or kind not in kinds:
        raise SpecError(f"{path}.kind = {show(kind)}: unknown ({suggest(kind, kinds)})")
    parameters = parameters_of(kinds[kind])
    required = [name for name, each in parameters.items() if each.default is each.empty or name == "name"]
    check_keys(data, path, list(parameters), required)
    for key, value in data.items():
        if key in ("categories", "choices", "labels") and (value is not None or key != "categories"):
            data[key] = _read_categories(value, f"{path}.{key}")
        elif key == "default":
            data[key] = as_tuples(value)
        elif key == "when" and isinstance(value, dict):
            data[key] = {name: [*map(as_tuples, each)] if type(each) is list else each for name, each in value.items()}
    return _build(path, kinds[kind], **data)


def _read_categories(data: Any, path: str) -> Categories:
    check_keys(data, path, ["range", "labels", "members"], required=[])
    match data:
        case {"range": [int(start), int(stop)]} if "labels" not in data:
            categories = Categories.of(range(start, stop), path)
        case {"labels": list(labels)} if "range" not in data:
            categories = Categories.of([as_tuples(label) for label in labels], path)
        case _:
            raise SpecError(f'{path} = {show(data)}: expected "range": [start, stop] or "labels": [...]')
    match data.get("members"):
        case None:
            return categories
        case list(names) if len(names) == len(categories) and all(isinstance(name, str | None) for name in names):
            return attrs.evolve(categories, member_names=tuple(names))
    raise SpecError(f'{path}.members = {show(data["members"])}: expected "Class.NAME" or null for each label')


def _build(path: str, cls: type, /, *arguments: Any, **keywords: Any) -> Any:
    try:
        return cls(*arguments, **keywords)
    except SpecError as error:
        raise SpecError(f"{path}: {error}") from None
