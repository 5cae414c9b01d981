"""A spec and its steps, in the form that the page's script reads."""

import base64
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entityspec.encoding.ragged import Ragged
from entityspec.errors import SpecError, suggest
from entityspec.recording import Dataset
from entityspec.recording.reading.chunks import (
    Chunk,
    declared_actions,
    distinct,
    dotted,
    json_text,
    plain,
    rows_of,
)
from entityspec.recording.reading.infos import Infos
from entityspec.spec import Spec
from entityspec.spec.features.base import TableColumn
from entityspec.spec.layout import GLOBAL, RowLayout
from entityspec.tree import leaves_by_path

_PAIRS = [("x", "y"), ("pos_x", "pos_y"), ("position_x", "position_y"), ("col", "row"), ("column", "row")]
_VECTORS = [("position",), ("pos",), ("location",), ("xy",), ("coordinates",)]
_MOST_COLORS = 256  # an index among more is an id, and no use as the first colouring
_MOST_TEXT = 2000  # characters of one value
_MOST_IDS = 64  # of one entity in one step; the page lists no more rows than that


def describe_entities(spec: Spec | None, position: str | None, color: str | None) -> tuple[list[Any], list[Any]]:
    """The entities and the globals, and the categories that can colour them, the default first; None is the type."""
    rows = list(spec.layout.rows.values()) if spec else []
    columns = [column for each in rows if each.name != GLOBAL for column in each.table_columns()]
    candidates = [tuple(position.split(","))] if position else [*_PAIRS, *_VECTORS]
    entities = [
        {
            "name": each.name,
            "global": each.name == GLOBAL,
            "features": list(map(_feature, each.table_columns())),
            "position": _position(each, candidates),
        }
        for each in rows
    ]
    if position and not any(entity["position"] for entity in entities):
        numbers = dict.fromkeys(each.name for each in columns if not each.categories)
        raise SpecError(f"no entity has {position!r} as two numbers or a vector (the numbers are {list(numbers)})")
    sizes = {each.name: len(each.categories) for each in columns if each.categories}
    sizes |= {each.name: 2 for each in columns if each.is_flag}
    if color is not None and color not in sizes:
        raise SpecError(f"no entity has the category {color!r} ({suggest(color, sizes)})")
    few = [name for name, size in sizes.items() if size <= _MOST_COLORS]
    return entities, list(dict.fromkeys([*([color] if color else []), *few, None, *sizes]))


def _feature(column: TableColumn) -> dict[str, Any]:
    if column.is_flag:
        return {"name": column.name, "labels": ["false", "true"]}
    if column.categories is None:
        low, high = (bound if math.isfinite(bound) else None for bound in (column.low, column.high))
        return {"name": column.name, "low": low, "high": high}
    if column.categories.is_numbered:
        return {"name": column.name, "start": str(column.categories.labels[0])}
    return {"name": column.name, "labels": column.categories.texts()}


def _position(rows: RowLayout, candidates: list[tuple[str, ...]]) -> list[tuple[int, int]] | None:
    """For x and for y: which feature, and which of its elements."""
    columns = enumerate(rows.table_columns())
    numbers = {each.name.lower(): (number, each.shape) for number, each in columns if not each.categories}
    for names in candidates:
        match [numbers.get(name.lower()) for name in names]:
            case [(int() as x, ()), (int() as y, ())]:
                return [(x, 0), (y, 0)]
            case [(int() as vector, (int() as length,))] if length >= 2:
                return [(vector, 0), (vector, 1)]
    return None


def describe_actions(data: Dataset) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "actors": next(iter(layout.actors), None),
            "labels": layout.texts() or None,
            "targets": list(layout.targets.items()),
            "none": layout.no_target,
        }
        for name, layout in declared_actions(data).items()
    ]


def part_of(chunk: Chunk, data: Dataset) -> dict[str, Any]:
    """Lists stand where the keys would be users' names, which in JavaScript could be `__proto__`."""
    spec, entities = data.entity_spec, []
    ids, which = distinct(chunk.states("ids"))
    for name in spec.layout.rows if spec else ():
        columns = list(map(_array, chunk.features[name]))
        offsets = np.arange(len(which) + 1) if name == GLOBAL else chunk.observations[name].offsets
        shown_ids = [list(map(str, each[name][:_MOST_IDS])) if name in each else None for each in ids]
        entities.append({"offsets": _array(offsets), "columns": columns, "ids": shown_ids})
    return {
        "firstState": int(chunk.state_keys[1][0]),
        "firstStep": int(chunk.step_keys[1][0]),
        "entities": entities,
        "whichIds": _array(which),
        "observations": [] if spec else _leaves(chunk.observations, "observation"),
        "declared": [_batch(chunk.actions[name]) for name in chunk.declared],
        "actions": [] if chunk.declared else _leaves(chunk.actions, "action"),
        "rewards": _array(chunk.steps("rewards")),
        "infos": _dicts(chunk.states("infos")),
        "extras": _dicts(chunk.steps("extras")),
    }


def _leaves(batch: Any, name: str) -> list[dict[str, Any]]:
    return [{"name": dotted(path[1:] or path)} | _batch(leaf) for path, leaf in leaves_by_path(batch, (name,)).items()]


def _batch(batch: Any) -> dict[str, Any]:
    if isinstance(batch, list) or batch.dtype.kind not in "biuf":
        return {"texts": list(map(_text, batch))}
    return {"values": _array(rows_of(batch)), "offsets": _array(batch.offsets) if isinstance(batch, Ragged) else None}


def _array(array: NDArray[Any]) -> dict[str, Any]:
    if array.dtype.kind in "iu" and array.itemsize > 1:
        least, most = int(array.min(initial=0)), int(array.max(initial=0))
        fitting = (
            name for name in ("int8", "int16", "int32") if np.iinfo(name).min <= least <= most <= np.iinfo(name).max
        )
        array = array.astype(next(fitting, array.dtype))
    name = "float64" if array.itemsize > 8 else array.dtype.name
    content = array.astype(np.dtype(name).newbyteorder("<"), copy=False).tobytes()
    return {"dtype": name, "shape": array.shape[1:], "base64": base64.b64encode(content).decode()}


def _dicts(infos: Infos) -> dict[str, Any]:
    dicts, which = distinct(infos)
    items = (each.items() if type(each) is dict else [("value", each)] for each in dicts)
    return {"distinct": [[(str(key), _text(value)) for key, value in each] for each in items], "which": _array(which)}


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size > _MOST_TEXT:
        return f"{value.dtype} {value.shape}: {json_text(value.ravel()[:50])[:-1]}, ..."
    text = simple if isinstance(simple := plain(value), str) else json_text(simple)
    return text if len(text) <= _MOST_TEXT else f"{text[:_MOST_TEXT]}... ({len(text):,} characters)"
