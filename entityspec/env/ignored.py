"""Telling, outside a step, which entries of some actions the game never sees."""

from collections.abc import Mapping

import numpy as np

from entityspec.encoding.ragged import Ragged
from entityspec.env.context import ActionContext
from entityspec.spec.arrays import Array, mask_rows
from entityspec.spec.layout import Layout


def mask_ignored(layout: Layout, actions: Mapping[str, Array | Ragged], context: ActionContext) -> dict[str, Array]:
    """For each action of a batch, the values of all its actors in one array.

    Where an actor can sit out, or the action has a `when`, that is a masked array. The entries that are ignored
    may have held anything, so they are masked, and hold the action's filler.
    """
    rows: dict[str, Array] = {}
    choices: dict[str, Array] = {}
    for name, action in layout.conditions_first.items():
        values = given.values if isinstance(given := actions[name], Ragged) else given
        if (acting := context.acting(action, choices)) is not None:
            values = values.astype(np.result_type(values, action.dtype))
            values[~acting] = action.filler()
        if action.is_discrete:
            choices[name] = np.nan_to_num(values).clip(0, action.size - 1)  # a `Writer` has yet to check them
        rows[name] = values if acting is None else mask_rows(values, ~acting)
    return rows
