"""Observations and actions in whatever form a caller has them, as a ragged batch and a value for each actor."""

from collections.abc import Mapping

import numpy as np

from entityspec.encoding.encoder import Batch
from entityspec.encoding.forms import as_batch, is_padded
from entityspec.encoding.ragged import Ragged
from entityspec.env.actions import ActionReader, Actions
from entityspec.env.context import ActionContext
from entityspec.env.fixed_actions import FixedActions
from entityspec.errors import ActionError, show
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import Array, as_array, is_numeric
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

    def values_of(self, actions: Actions | Array) -> dict[str, Array]:
        """The entries of each action, actor by actor. Raises `ActionError` if there are too few or too many."""
        if self._fixed is not None:
            self._fixed.is_flat &= not isinstance(actions, Mapping)  # a dataset's padded actions stay a dict
            if self._fixed.is_flat and self._fixed.size == 1 and as_array(actions).ndim == (0 if self.is_single else 1):
                actions = as_array(actions)[..., None]  # `discrete=True` gives a number, and no array of one slot
            actions = self._fixed.unpad(actions, self._as_given)
        ActionReader(self.layout).check_names(actions)
        return {name: self._entries(action, actions[name]) for name, action in self.layout.actions.items()}

    def _entries(self, action: ActionLayout, given: object) -> Array:
        offsets = self.context.actor_offsets(action)
        shape = int(offsets[-1]), *action.shape
        if action.actors and not self.is_single:
            rows = Ragged.from_arrays(given) if isinstance(given, list | tuple) else given
            values = rows.values if isinstance(rows, Ragged) and np.array_equal(rows.offsets, offsets) else None
        else:
            values = as_array(given)[... if action.actors or not self.is_single else None]
        if (
            values is None
            or not is_numeric(values)
            or (values.shape != shape and not values.shape == (0,) == shape[:1])
        ):
            each = " and ".join(action.actors) or "env"
            raise ActionError(
                f"{action.name} = {show(given)}: expected an entry for each {each} (give what step takes)"
            )
        return values.reshape(shape)

    def checked(self, actions: Actions | Array) -> dict[str, Array]:
        """`values_of`, checked against each action's space. Entries that do not count may hold anything."""
        values = self.values_of(actions)
        for name, action in self.layout.conditions_first.items():
            checked = action.check_all(values[name]) if len(values[name]) else values[name].astype(action.dtype)
            values[name] = self._checked_carefully(action, values) if checked is None else checked
        return values

    def _checked_carefully(self, action: ActionLayout, values: Mapping[str, Array]) -> Array:
        entries, acting, legal = values[action.name], self.context.acting(action, values), self.context.legal(action)
        for counted in (acting, legal and legal.has_choice()):
            if counted is not None:
                entries = np.where(counted.reshape(-1, *[1] * len(action.shape)), entries, action.filler())
        if (checked := action.check_all(entries)) is not None:
            return checked
        if action.actors:
            return np.asarray(action.check(entries, len(entries)))
        return np.concatenate([action.check(each, 1) for each in entries])

    def counted(self, name: str, values: Mapping[str, Array]) -> Array:
        """Those of an action's checked entries for which its `when` holds."""
        acting = self.context.acting(self.layout.actions[name], values)
        return values[name] if acting is None else values[name][acting]
