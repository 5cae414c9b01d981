"""Random observations that fit a spec, and random actions that are legal."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.encoding.structure import Structure, in_observation
from entityspec.encoding.tables import Codes
from entityspec.env.actions import nothing_legal
from entityspec.env.fixed_actions import FixedActions
from entityspec.env.scene import Scene, SceneTaker
from entityspec.spec.actions import Continuous
from entityspec.spec.categories import Categories
from entityspec.spec.layout import GLOBAL, ActionLayout, Layout, RowLayout, mask_key
from entityspec.spec.numbers import NumberRule
from entityspec.spec.spec import Spec, check_spec_argument

_MOST_SAMPLED_ROWS = 4096


def sample_actions(
    spec: Spec, observation: Any, rng: np.random.Generator | int | None = None, *, padded: bool | None = None
) -> Any:
    """Uniformly random legal actions for an observation or a batch, in the form that its env takes.

    That is a dict of arrays, or of `Ragged` for a batch. For a padded or flat observation it is what
    `PadEntities` and `FlattenEntities` take; `padded` asks for one form or the other, which a spec with no
    entities needs. Raises `ActionError` if an actor has no legal choice.
    """
    check_spec_argument(spec)
    scene, is_fixed = scene_of(spec, observation)
    actions = legal_actions(spec.layout, scene, np.random.default_rng(rng))
    return FixedActions(spec).pad(actions, scene) if (is_fixed if padded is None else padded) else actions


def scene_of(spec: Spec, observation: Any) -> tuple[Scene, bool]:
    """The scene of an observation or a batch in any form, and whether that form is padded or flat."""
    is_flat = not isinstance(observation, Mapping)
    is_fixed = is_flat or any(mask_key(name) in observation for name in spec.entities)
    if is_fixed:
        observation = spec.compile().unflatten(observation) if is_flat else spec.compile().unpad(observation)
    arrays, _, size = Structure(spec.layout).conform(observation)
    if size is None:
        return SceneTaker(spec.layout).single(arrays), is_fixed
    batch = {key: _like(observation[key], array) for key, array in arrays.items()}
    return SceneTaker(spec.layout).batch(batch, size), is_fixed


def _like(given: Any, values: NDArray[Any]) -> Any:
    return Ragged.unchecked(values, given.offsets) if isinstance(given, Ragged) else values


def legal_actions(layout: Layout, scene: Scene, rng: np.random.Generator, ended: Sequence[Any] = ()) -> dict[str, Any]:
    """An observation marked in `ended` may leave actors no choice: nothing will be done with its actions."""
    actions: dict[str, Any] = {}
    for name, each in layout.actions.items():
        counts = scene.actor_counts(each)
        if isinstance(each.action, Continuous):
            assert each.rule
            values = sample_numbers(each.rule, (sum(counts), *each.action.shape), rng).astype(each.rule.dtype)
        else:
            values = _sample_choices(each, scene, counts, rng, ended)
        if scene.size is None:
            actions[name] = values if each.action.actors else values[0]
        else:
            actions[name] = Ragged.unchecked(values, offsets_of(counts)) if each.action.actors else values
    return actions


def _sample_choices(
    layout: ActionLayout, scene: Scene, counts: list[int], rng: np.random.Generator, ended: Sequence[Any]
) -> NDArray[np.int64]:
    legal, draws = scene.legal_table(layout), rng.random(sum(counts))
    if legal is None:
        draws *= layout.size
        return draws.astype(np.int64)
    # Each actor's legal choices are one run of `options`; pick a place in that run.
    options = legal.table.ravel().nonzero()[0]
    bounds = options.searchsorted(np.arange(0, legal.table.size + 1, layout.size))
    starts = bounds[legal.rows]
    sizes = bounds[1:][legal.rows] - starts
    if np.count_nonzero(sizes) < len(sizes):
        offsets = offsets_of(counts)
        for row in (sizes == 0).nonzero()[0].tolist():
            number = int(offsets.searchsorted(row, "right")) - 1
            if not (len(ended) and ended[number]):
                prefix = in_observation(None if scene.size is None else number)
                raise nothing_legal(layout, row - offsets.item(number), prefix)
        options = np.append(options, 0)
    draws *= sizes
    picked: NDArray[np.int64] = options[starts + draws.astype(np.int64)] % layout.size
    return picked


def sample_numbers(rule: NumberRule, shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[Any]:
    """Uniform between two bounds. Where the range is as good as endless, near its end or near zero."""
    low, high = rule.low, rule.high
    if not rule.bounded or max(-low, high) >= _reach(rule):
        middle = min(max(0, low), high)
        low, high = max(low, middle - 100), min(high, middle + 100)
    if rule.integer:
        return rng.integers(int(low), int(high), shape, rule.plain_dtype, endpoint=True)
    values = rng.random(shape)
    values *= high - low
    values += low
    return np.minimum(values, high, out=values)


def _reach(rule: NumberRule) -> float:
    return np.inf if rule.integer else float(np.finfo(np.float64 if rule.normalize else rule.dtype).max) / 2


def sample_count(max_count: int | None, rng: np.random.Generator) -> int:
    """No rows and all rows are the cases that code most often gets wrong, so they come often."""
    if max_count is None:
        return int(rng.geometric(0.25)) - 1
    most = min(max_count, _MOST_SAMPLED_ROWS)
    return min(max(round(rng.uniform(-0.2, 1.2) * most), 0), most)


def sample_rows(layout: RowLayout, count: int, rng: np.random.Generator) -> Any:
    columns: dict[str, Any] = {}
    for slot in layout.slots:
        if isinstance(slot.rule, Categories):
            columns[slot.feature.name] = Codes(rng.integers(len(slot.rule), size=count))
        else:
            columns[slot.feature.name] = sample_numbers(slot.rule, (count, *slot.feature.shape), rng)
    return columns or [()] * count


def sample_raw(layout: Layout, rng: np.random.Generator) -> dict[str, Any]:
    """A raw observation. Each actor has a legal choice, unless it needs a target and none is present."""
    raw: dict[str, Any] = {}
    counts = {name: 1 if name == GLOBAL else sample_count(rows.max_count, rng) for name, rows in layout.rows.items()}
    for name, rows in layout.rows.items():
        raw[name] = sample_rows(rows, counts[name], rng)
    if GLOBAL in raw:
        raw[GLOBAL] = [
            slot.rule.labels[column.positions[0]] if isinstance(slot.rule, Categories) else column[0]
            for slot, column in zip(layout.rows[GLOBAL].slots, raw[GLOBAL].values(), strict=True)
        ]
    for name, each in layout.actions.items():
        if each.action.masked:
            width = sum(counts[target] for target in each.targets) if each.targets else each.size
            draws = rng.random((counts[each.action.actors], width) if each.action.actors else width)
            raw[mask_key(name)] = draws >= np.minimum(0.5, draws.max(-1, keepdims=True, initial=0))
    return raw
