"""Random observations that fit a spec, and random actions that are legal."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from entityspec.env.actions import Actions
from entityspec.env.context import ActionContext
from entityspec.env.fixed_actions import FixedActions
from entityspec.spec.arrays import Array, row_count
from entityspec.spec.layout import GLOBAL, Layout, RowLayout
from entityspec.spec.spec import Spec, check_spec_argument

EnvActions: TypeAlias = Any  # `Actions`, or the one array that a padded or flat env may take

_MOST_SAMPLED_ROWS = 4096


def sample_actions(
    spec: Spec,
    observation: dict[str, Any] | Array,
    rng: np.random.Generator | int | None = None,
    *,
    padded: bool | None = None,
) -> EnvActions:
    """Uniformly random legal actions for an observation or a batch, in the form that its env takes.

    That is a dict of arrays, or of `Ragged` for a batch. For a padded or flat observation it is what
    `PadEntities` and `FlattenEntities` take; `padded` asks for one form or the other, which a spec with no
    entities needs. Raises `ActionError` if an actor has no legal choice.

    >>> spec = Spec({"unit": Entity("x")}, actions={"go": Choice(3, actors="unit", masked=True)})
    >>> observation = spec.compile().encode({"unit": [(0,), (1,)], "go_mask": [[0, 0, 1], [0, 1, 0]]})
    >>> sample_actions(spec, observation)
    {'go': array([2, 1])}
    """
    check_spec_argument(spec)
    context, is_fixed = ActionContext.of_any_form(spec, observation)
    actions = legal_actions(spec.layout, context, np.random.default_rng(rng))
    return FixedActions(spec).pad(actions, context) if (is_fixed if padded is None else padded) else actions


def legal_actions(
    layout: Layout, context: ActionContext, rng: np.random.Generator, ended: Sequence[bool] | Array = ()
) -> Actions:
    """An observation marked in `ended` may leave actors no choice: nothing will be done with its actions."""

    def choose(sizes: Array) -> Array:
        return (rng.random(len(sizes)) * sizes).astype(np.int64)

    values: dict[str, Array] = {}
    for name, action in layout.conditions_first.items():
        if (legal := context.legal(action)) is None:
            values[name] = action.sample(context.actor_count(action), rng)
        else:
            values[name] = context.pick(action, legal, choose, values, ended)
    return {name: context.as_given(action, values[name]) for name, action in layout.actions.items()}


def sample_count(max_count: int | None, rng: np.random.Generator) -> int:
    """No rows and all rows are the cases that code most often gets wrong, so they come often."""
    if max_count is None:
        return int(rng.geometric(0.25)) - 1
    most = min(max_count, _MOST_SAMPLED_ROWS)
    return min(max(round(rng.uniform(-0.2, 1.2) * most), 0), most)


def sample_rows(layout: RowLayout, counts: Mapping[str, int], rng: np.random.Generator) -> Any:
    """Raw rows. `counts` has their number, and that of each entity that they refer to."""
    count = counts[layout.name]
    columns = {slot.name: slot.to_raw(slot.sample_among(count, counts, rng)) for slot in layout.slots}
    return columns or [()] * count


def sample_raw(layout: Layout, rng: np.random.Generator) -> dict[str, Any]:
    """A raw observation. Each actor has a legal choice, unless it needs a target and none is present."""
    counts = {name: 1 if name == GLOBAL else sample_count(rows.max_count, rng) for name, rows in layout.rows.items()}
    while lacking := layout.lacking_rows(counts):
        counts[lacking[0]] = 1
    raw = {name: sample_rows(rows, counts, rng) for name, rows in layout.rows.items()}
    if GLOBAL in raw:
        raw[GLOBAL] = [column[0] for column in raw[GLOBAL].values()]
    for action in layout.masked:
        width = action.mask_width(counts)
        draws = rng.random((row_count(counts, action.actors), width) if action.actors else width)
        raw[action.mask_key] = draws >= np.minimum(0.5, draws.max(-1, keepdims=True, initial=0))
    return raw
