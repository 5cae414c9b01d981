"""Observations and actions in whatever form a caller has them, as a ragged batch and a value for each actor."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from entityspec.encoding.encoder import Batch
from entityspec.encoding.forms import as_batch, is_padded
from entityspec.encoding.structure import in_observation
from entityspec.env.actions import ActionReader, Actions, coerced
from entityspec.env.context import ActionContext
from entityspec.env.fixed_actions import FixedActions
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import Array, as_array
from entityspec.spec.spec import Spec


class Observed:
    """One observation or a batch, as the ragged `batch`. It converts actions from and to the caller's form.

    That form is padded if `padded` is true, and by default if the observations are padded or flat.
    """

    def __init__(self, spec: Spec, observations: Batch | Array, padded: bool | None) -> None:
        self.layout = spec.layout
        self.batch, self.is_single = as_batch(spec, observations)
        self.size = len(next(iter(self.batch.values())))
        self.context = self._as_given = ActionContext(spec.layout, self.batch, self.size)
        if self.is_single:
            self._as_given = ActionContext(spec.layout, {key: each[0] for key, each in self.batch.items()})
        if padded is None:
            padded = not isinstance(observations, Mapping) or is_padded(spec, observations)
        self._fixed = FixedActions(spec) if padded else None

    def as_actions(self, values: Mapping[str, Array]) -> Actions | Array:
        """From a value for each actor to the form that `step` takes."""
        actions = {
            name: self._as_given.as_given(action, values[name].astype(action.dtype, copy=False))
            for name, action in self.layout.actions.items()
        }
        return actions if self._fixed is None else self._fixed.pad(actions, self._as_given)

    def checked(self, actions: Actions | Array) -> dict[str, Array]:
        """The entries of each action, actor by actor. Those that count must be in its space, or `ActionError`."""
        given: Any = actions
        if self._fixed is not None:
            if self._fixed.is_flat and self._fixed.size == 1 and as_array(given).ndim == (0 if self.is_single else 1):
                given = as_array(given)[..., None]  # `discrete=True` gives a number, and no array of one slot
            given = self._fixed.unpad(given, self._as_given)
        ActionReader(self.layout).check_names(given)
        values: dict[str, Array] = {}
        everyone, prefix = np.ones(self.size, bool), partial(_place, self.is_single)
        for name, action in self.layout.conditions_first.items():
            batch, counted = [given[name]] if self.is_single else given[name], partial(self._counting, action, values)
            values[name] = coerced(action, batch, self.context.actor_offsets(action), everyone, counted, prefix)
        return {name: values[name] for name in self.layout.actions}

    def _counting(self, action: ActionLayout, values: Mapping[str, Array]) -> Array:
        acting, legal = self.context.acting(action, values), self.context.legal(action)
        counting = np.ones(self.context.actor_count(action), bool) if legal is None else legal.has_choice()
        return counting if acting is None else counting & acting

    def counted(self, name: str, values: Mapping[str, Array]) -> Array:
        """Those of an action's checked entries for which its `when` holds."""
        acting = self.context.acting(self.layout.actions[name], values)
        return values[name] if acting is None else values[name][acting]


def _place(is_single: bool, number: int) -> str:
    return in_observation(None if is_single else number)
