"""The manifest: every array, column, label and step of arithmetic of a spec. docs/manifest.md defines it."""

import hashlib
import json
from typing import Any

from entityspec.encoding.padding import Padding
from entityspec.errors import SpecError
from entityspec.spec import Spec
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.features.base import NO_DEFAULT, Field, Slot
from entityspec.spec.layout import GLOBAL, RowLayout, mask_key
from entityspec.spec.spec import check_spec_argument

FORMAT, VERSION = "entityspec manifest", 1


def manifest_of(spec: Spec) -> dict[str, Any]:
    """All that it takes to encode this spec's observations and to read its actions, as JSON data.

    >>> manifest = manifest_of(Spec({"unit": Entity("x", Categorical("side", ["red", "blue"]))}))
    >>> manifest["arrays"]
    [{'key': 'unit', 'dtype': 'float32', 'rows': ['unit'], 'shape': [3]}]
    >>> side = manifest["entities"][0]["features"][1]
    >>> side["kind"], side["column"], side["labels"]
    ('one_hot', 1, ['red', 'blue'])
    """
    check_spec_argument(spec)
    layout = spec.layout
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "digest": digest_of(spec),
        "arrays": [_array(key, field) for key, field in layout.fields.items()],
        "entities": [_rows(layout.rows[name]) for name in spec.entities],
        "globals": _rows(layout.rows[GLOBAL]) if GLOBAL in layout.rows else None,
        "actions": list(map(_action, layout.actions.values())),
        "flat": _flat(spec.compile().padding) if can_flatten(spec) else None,
        "spec": spec.to_dict(),
    }
    return as_json(manifest)


def digest_of(spec: Spec) -> str:
    return hashlib.sha256(spec.to_json().encode()).hexdigest()


def as_json(data: dict[str, Any]) -> dict[str, Any]:
    """With lists in place of tuples, so that it equals what is read back from a file."""
    return dict(json.loads(json.dumps(data, allow_nan=False)))


def can_flatten(spec: Spec) -> bool:
    try:
        return bool(spec.compile().padding.flat_dtype.name)
    except SpecError:
        return False


def _array(key: str, field: Field) -> dict[str, object]:
    return {"key": key, "dtype": field.dtype.name, "rows": field.entities, "shape": field.shape}


def _rows(rows: RowLayout) -> dict[str, object]:
    return {
        "name": rows.name,
        "max_count": rows.max_count,
        "columns": [name for slot in rows.slots for name in slot.column_names()],
        "features": list(map(_feature, rows.slots)),
    }


def _feature(slot: Slot) -> dict[str, object]:
    feature = slot.feature
    place = {"name": slot.name, "key": slot.key, "column": 0 if slot.own else slot.start, "shape": slot.shape}
    default = {} if feature.default is NO_DEFAULT else {"default": feature.default}
    return place | {"optional": feature.optional, "presence": None, "tolerance": 0} | default | slot.manifest()


def _action(action: ActionLayout) -> dict[str, object]:
    conditions = [
        {"action": choice.name, "values": sorted(values), "picks_actor": choice.name in action.picked_by}
        for choice, values in action.conditions
    ]
    return {
        "name": action.name,
        "actors": action.actors,
        "names_entity": action.is_shared,
        "dtype": action.dtype.name,
        "shape": action.shape,
        "mask": action.mask_key if action.masked else None,
        "can_idle": action.can_idle,
        "when": conditions,
    } | action.manifest()


def _flat(padding: Padding) -> dict[str, object]:
    masks = {mask_key(name): name for name in padding.max_counts}
    parts = [
        {"key": key, "start": part.start, "shape": field.shape, "padding": field.padding, "marks": masks.get(key)}
        for (key, part), field in zip(padding.flat_slices.items(), padding.fields.values(), strict=True)
    ]
    return {"dtype": padding.flat_dtype.name, "size": padding.flat_size, "parts": parts}
