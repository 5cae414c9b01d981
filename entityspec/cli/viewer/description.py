"""What the page needs to know of a dataset's entities and actions. Users' names are never used as keys."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from entityspec.errors import SpecError, suggest
from entityspec.recording import Dataset
from entityspec.recording.reading.chunks import declared_actions
from entityspec.spec import Spec
from entityspec.spec.features.base import Slot
from entityspec.spec.layout import GLOBAL

Description = dict[str, Any]

_PAIRS = [("x", "y"), ("pos_x", "pos_y"), ("position_x", "position_y"), ("col", "row"), ("column", "row")]
_VECTORS = [("position",), ("pos",), ("location",), ("xy",), ("coordinates",)]
_SIDES = {"side", "team", "player", "owner", "faction", "mine", "is_mine", "friendly", "enemy", "color", "colour"}
_MAX_COLORS = 256  # an index among more is an id, and no use as the first colouring
_MAX_CHOICES = 4096  # a larger `Discrete` is shown as a plain number


def describe_entities(spec: Spec | None, position: str | None) -> list[Description]:
    """The entities, and then the globals as one more."""
    candidates = [tuple(position.split(","))] if position else [*_PAIRS, *_VECTORS]
    entities: list[Description] = []
    for name, rows in spec.layout.rows.items() if spec else ():
        features = list(map(_feature, rows.slots))
        place = None if name == GLOBAL else _position(rows.slots, candidates)
        entities.append({"name": name, "global": name == GLOBAL, "features": features, "position": place})
    if position and not any(entity["position"] for entity in entities):
        numbers = dict.fromkeys(each["name"] for each in _entity_features(entities) if each["kind"] == "number")
        raise SpecError(f"no entity has {position!r} as two numbers or a vector (the numbers are {list(numbers)})")
    return entities


def _entity_features(entities: list[Description]) -> list[Description]:
    return [feature for entity in entities if not entity["global"] for feature in entity["features"]]


def has_tags(slot: Slot) -> bool:
    """Whether its table columns are a flag for each label, which the page shows together."""
    return slot.table_columns()[0].name != slot.name


def _feature(slot: Slot) -> Description:
    column, *_ = columns = slot.table_columns()
    feature = {"name": slot.name, "shape": column.shape}
    if has_tags(slot):
        return feature | {"kind": "tags", "labels": [each.name[len(slot.name) + 1 :] for each in columns]}
    if column.refers_to:
        return feature | {"kind": "reference", "target": column.refers_to}
    if column.is_flag:
        return feature | {"kind": "category", "count": 2, "labels": ["false", "true"]}
    if (categories := column.categories) is None:
        return feature | {"kind": "number"}
    labels = {"start": str(categories.labels[0])} if categories.is_numbered else {"labels": categories.texts()}
    return feature | {"kind": "category", "count": len(categories)} | labels


def _position(slots: Sequence[Slot], candidates: list[tuple[str, ...]]) -> list[Description] | None:
    """For x and for y: which feature, which of its elements, and those of its bounds that are declared."""
    numbers = {slot.name.lower(): (n, slot.shape) for n, slot in enumerate(slots) if _feature(slot)["kind"] == "number"}

    def axis(number: int, element: int) -> Description:
        feature: Any = slots[number].feature
        bounds = [float(np.broadcast_to(end, feature.shape).flat[element]) for end in (feature.low, feature.high)]
        return {"number": number, "element": element, "bounds": list(filter(math.isfinite, bounds))}

    for names in candidates:
        match [numbers.get(name.lower()) for name in names]:
            case [(int() as x, ()), (int() as y, ())]:
                return [axis(x, 0), axis(y, 0)]
            case [(int() as vector, (int() as length,))] if length >= 2:
                return [axis(vector, 0), axis(vector, 1)]
    return None


def describe_colors(entities: list[Description], color: str | None) -> list[str]:
    """The categories that can colour the board, the default first. An empty name stands for the entity's type."""
    features = _entity_features(entities)
    counts = {each["name"]: each["count"] for each in features if each["kind"] == "category" and not each["shape"]}
    if color is not None and color not in counts:
        raise SpecError(f"no entity has the category {color!r} ({suggest(color, counts)})")
    few = [name for name, count in counts.items() if count <= _MAX_COLORS]
    sides = [name for name in few if name.lower() in _SIDES]
    # Where no feature names the side, the types are most likely the sides.
    by_type = [""] * (sum(bool(entity["position"]) for entity in entities) > 1)
    return list(dict.fromkeys([*[color or ""] * bool(color), *sides, *by_type, *few, "", *counts]))


def plain_choices(data: Dataset) -> range:
    """The values of a `Discrete` action that no spec declares, which the page shows like a `Choice`."""
    space = data.action_space
    if declared_actions(data) or not isinstance(space, spaces.Discrete) or space.n > _MAX_CHOICES:
        return range(0)
    return range(int(space.start), int(space.start + space.n))


def describe_actions(data: Dataset) -> list[Description]:
    if choices := plain_choices(data):
        return [{"name": "action", "actors": [], "size": len(choices), "labels": [*map(str, choices)], "targets": []}]
    return [
        {
            "name": name,
            "actors": layout.actors,
            "size": layout.size,
            "labels": None if layout.targets else layout.texts(),
            "targets": list(layout.targets.items()),
            "none": layout.no_target,
            "masked": layout.masked,
        }
        for name, layout in declared_actions(data).items()
    ]
