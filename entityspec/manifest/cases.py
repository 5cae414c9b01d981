"""Test cases for a port: raw observations with their exact arrays, and actions with what the game gets for them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from entityspec.encoding import Observation, Rows
from entityspec.errors import ActionError
from entityspec.manifest.description import VERSION, as_json, can_flatten, digest_of
from entityspec.spec import Spec
from entityspec.spec.arrays import is_absent, row_count
from entityspec.spec.checks import check_count
from entityspec.spec.features.base import NO_DEFAULT, Slot
from entityspec.spec.layout import GLOBAL, Layout, RowLayout
from entityspec.spec.spec import check_spec_argument

FORMAT = "entityspec test cases"
_USUAL_ROWS, _MOST_ROWS = 5, 64
_MOST_CASES = 100_000
_FLAT_CASES = 4  # a flat vector has room for every row, so it can be far larger than the rest of its case

Ids = dict[str, tuple[Any, ...]]


def cases_of(spec: Spec, count: int = 32, *, seed: int = 0) -> dict[str, Any]:
    """Generated observations and legal actions, with what this library makes of them, as JSON data.

    They have no rows and many, values at and past the bounds, absent and left-out values, and rows with and without
    ids. Take the result's `["cases"][n]` to `raw_observation` to encode one again.

    >>> cases = cases_of(Spec({}, globals=[Scalar("hp", 0, 10, integer=True, normalize=True)]))["cases"]
    >>> next(case["arrays"] for case in cases if case["observation"] == {"global": {"hp": 10}})
    {'global': {'shape': [1], 'data': [1.0]}}
    """
    check_spec_argument(spec)
    spec = Spec.from_dict(spec.to_dict())  # which gives plain labels in place of an Enum's members
    rng = np.random.default_rng(seed)
    cases = [_case(spec, number, rng) for number in range(check_count(count, "count", _MOST_CASES))]
    header = {"format": FORMAT, "version": VERSION, "digest": digest_of(spec)}
    return as_json(header | {"tolerances": _tolerances(spec.layout), "cases": cases})


def raw_observation(case: Mapping[str, Any]) -> dict[str, Any]:
    """The observation of a test case with its ids, as `encode` takes it."""
    return dict(case["observation"]) | {name: Rows(case["observation"][name], ids) for name, ids in case["ids"].items()}


def _case(spec: Spec, number: int, rng: np.random.Generator) -> dict[str, object]:
    layout, encoder = spec.layout, spec.compile()
    counts = {name: _row_count(rows, number, rng) for name, rows in layout.rows.items()}
    while lacking := layout.lacking_rows(counts):
        counts[lacking[0]] = 1
    ids: Ids = {}
    for name in spec.entities if number % 3 else ():  # numbers that several entities share, or else unique texts
        ids[name] = tuple(f"{name}-{n}" if number % 3 == 1 else n for n in rng.permutation(counts[name]).tolist())
    raw: dict[str, Any] = {name: _rows(rows, counts, ids, rng) for name, rows in layout.rows.items()}
    if GLOBAL in raw:
        (raw[GLOBAL],) = raw[GLOBAL]
    for action in layout.masked:
        rows = (row_count(counts, action.actors),) if action.actors else ()
        draws = rng.random((*rows, action.mask_width(counts)))
        least = 0.6 if action.can_idle else np.minimum(0.5, draws.max(-1, keepdims=True, initial=0))
        raw[action.mask_key] = (draws >= least).tolist()
    case: dict[str, object] = {"observation": raw, "ids": ids}
    arrays = encoder.encode(raw_observation(case))
    case["arrays"] = {key: {"shape": each.shape, "data": each.ravel().tolist()} for key, each in arrays.items()}
    if number < _FLAT_CASES and can_flatten(spec):
        case["flat"] = encoder.flatten(arrays).tolist()
    return case | _actions(layout, arrays, ids, rng)


def _row_count(rows: RowLayout, number: int, rng: np.random.Generator) -> int:
    if rows.name == GLOBAL:
        return 1
    most = min(rows.max_count or _MOST_ROWS, _MOST_ROWS)
    return 0 if number == 0 else most if number == 1 else int(rng.integers(min(most, _USUAL_ROWS), endpoint=True))


def _rows(layout: RowLayout, counts: Mapping[str, int], ids: Ids, rng: np.random.Generator) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = [{} for _ in range(counts[layout.name])]
    for slot in layout.slots:
        edges = slot.edge_values()
        for row, value in zip(rows, slot.to_raw(slot.sample_among(len(rows), counts, rng)), strict=True):
            if slot.feature.default is NO_DEFAULT or rng.random() < 0.75:
                is_edge = edges and rng.random() < 0.25
                row[slot.name] = edges[rng.integers(len(edges))] if is_edge else _plain(slot, value, ids)
    return rows


def _plain(slot: Slot, value: Any, ids: Ids) -> object:
    if is_absent(value):
        return None
    if isinstance(value, frozenset):
        return sorted(value, key=repr)
    if slot.targets and ids:
        entity, row = (slot.refers_to, value) if slot.refers_to else value
        id = ids[entity][row]
        return id if slot.refers_to or isinstance(id, str) else (entity, id)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _actions(layout: Layout, arrays: Observation, ids: Ids, rng: np.random.Generator) -> dict[str, object]:
    # These load Gymnasium, which a program that only reads a manifest does not need.
    from entityspec.env.actions import ActionReader
    from entityspec.env.context import ActionContext
    from entityspec.env.sampling import legal_actions

    context = ActionContext(layout, arrays)
    try:
        actions = legal_actions(layout, context, rng)
    except ActionError:  # an actor must pick a target, and there is none
        return {}
    decisions, _ = ActionReader(layout).read(actions, context, 0, ids, strict=True)
    return {
        "actions": {name: np.ravel(values).tolist() for name, values in actions.items()},
        "decisions": {name: decisions[name].to_dict() for name in actions},
    }


def _tolerances(layout: Layout) -> dict[str, Sequence[float]]:
    """For each array that has logarithms or angles: a tolerance for each column, or one for all its elements."""
    tolerances: dict[str, Any] = {}
    for rows in layout.rows.values():
        for slot in rows.slots:
            if tolerance := slot.manifest().get("tolerance"):
                columns = tolerances.setdefault(slot.key, [0] * (1 if slot.own else rows.slots[-1].stop))
                for column in [0] if slot.own else range(slot.start, slot.start + slot.feature.width):
                    columns[column] = tolerance
    return tolerances
