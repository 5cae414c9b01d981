"""What the page needs to know of a dataset's entities and actions. Users' names are never used as keys."""

import math
from collections.abc import Sequence
from typing import Any

from gymnasium import spaces

from entityspec.errors import SpecError, suggest
from entityspec.recording import Dataset
from entityspec.recording.reading.chunks import declared_actions
from entityspec.spec import Spec
from entityspec.spec.features.base import Slot
from entityspec.spec.layout import GLOBAL
from entityspec.spec.positions import Coordinate, Ground

Description = dict[str, Any]

_SIDES = {"side", "team", "player", "owner", "faction", "mine", "is_mine", "friendly", "enemy", "color", "colour"}
_MAX_COLORS = 256  # an index among more is an id, and no use as the first colouring
_MAX_CHOICES = 4096  # a larger `Discrete` is shown as a plain number


def describe_entities(spec: Spec | None, position: str | None) -> list[Description]:
    """The entities, and then the globals as one more."""
    if spec is None:
        if position:
            raise SpecError("--position needs entities, and this recording has no spec (leave it out)")
        return []
    placement, entities = spec.placement(position.split(",") if position else None), []
    for name, rows in spec.layout.rows.items():
        features = {slot.name: _feature(slot) for slot in rows.slots}
        for grid, ground in placement.grids.items() if name == GLOBAL else ():
            features[grid]["ground"] = _ground(ground)
        plane = [_coordinate(rows.slots, each) for each in placement.entities.get(name, ())[:2]]
        place = plane if len(plane) == 2 else None
        entities.append({"name": name, "global": name == GLOBAL, "features": [*features.values()], "position": place})
    if position and not any(entity["position"] for entity in entities):
        raise SpecError(f"--position {position} is one number: expected two, or a vector")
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
    if slot.targets:
        return feature | {"kind": "reference", "targets": list(slot.targets.items())}
    if column.is_flag:
        return feature | {"kind": "category", "count": 2, "labels": ["false", "true"]}
    if (categories := column.categories) is None:
        arguments = slot.feature.arguments()
        return feature | {"kind": "number", "period": arguments.get("period"), "isLog": arguments.get("scale") == "log"}
    labels = {"start": str(categories.labels[0])} if categories.is_numbered else {"labels": categories.texts()}
    return feature | {"kind": "category", "count": len(categories)} | labels


def _coordinate(slots: Sequence[Slot], coordinate: Coordinate) -> Description:
    """Which feature it is, which of its elements, and those of its bounds that are declared."""
    bounds = list(filter(math.isfinite, (coordinate.low, coordinate.high)))
    return {"number": slots.index(coordinate.slot), "element": coordinate.element, "bounds": bounds}


def _ground(ground: Ground) -> Description:
    axes = [
        {"axis": each.axis, "low": each.low, "size": each.cell_size, "isReversed": each.is_reversed}
        for each in (ground.x, ground.y)
    ]
    return {"axes": axes, "isDeclared": ground.is_declared, "isAmbiguous": ground.is_ambiguous}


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
