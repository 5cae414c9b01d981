"""Reading actions: from the arrays that `step` takes to what `act` gets, in the author's own terms."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, TypeAlias

import numpy as np

from entityspec.encoding.ragged import Ragged
from entityspec.env.context import ActionContext
from entityspec.errors import ActionError, show, suggest
from entityspec.spec.actions.base import ActionLayout, Id
from entityspec.spec.arrays import is_numeric
from entityspec.spec.layout import Layout

Actions: TypeAlias = dict[str, Any]
"""Actions by name. `step` takes an array or a `Ragged` for each, and `act` gets a `ChoiceAction` or the like."""

Ids: TypeAlias = dict[str, tuple[Id, ...]]
Illegal: TypeAlias = dict[str, list[Id]]  # by action, the actors whose choice was masked out

_THE_ENV = (None,)  # the actors of a global action


class ActionReader:
    """Reads all of a spec's actions. It raises `ActionError` before anything reaches the game."""

    def __init__(self, layout: Layout) -> None:
        self._actions = layout.actions

    def read(
        self, given: Any, context: ActionContext, number: int, known: Ids, strict: bool
    ) -> tuple[Actions, Illegal]:
        """For the observation `number`, what `act` gets and the actors left out of it, which `strict` refuses."""
        if type(given) is not dict or len(given) != len(self._actions):
            self.check_names(given)
        actions: Actions = {}
        illegal: Illegal = {}
        ids = context.ids(number, known)
        for name, action in self._actions.items():
            if name not in given:
                self.check_names(given)
            actors: Sequence[Id] = ids[action.actors[0]] if action.actors else _THE_ENV
            values = action.check(given[name], len(actors))
            if action.is_restricted and not all(legal := context.allows(action, number, values)):
                rows = [row for row, allowed in enumerate(legal) if not allowed]
                for row in rows if action.must_choose else ():
                    if not context.has_choice(action, number, row):
                        raise action.nothing_legal(row)
                illegal[name] = [actors[row] for row in rows]
                actors, values = list(compress(actors, legal)), list(compress(values, legal))
            actions[name] = action.decode(actors, values, ids)
        if illegal and strict:
            name, actors = next(iter(illegal.items()))
            who = "the choice" if actors == [None] else f"the choice of the actors {show(actors)}"
            raise ActionError(f'{name}: {who} is masked out (follow the mask, or use on_illegal="ignore")')
        return actions, illegal

    def plainly_fit(self, batch: Mapping[str, Any], context: ActionContext) -> bool:
        """Whether `read` is sure to take each env's part whole. False means that the check of each must still run."""
        return all(_plainly_fits(action, batch[name], context) for name, action in self._actions.items())

    def check_names(self, given: object) -> None:
        names = list(self._actions)
        if not isinstance(given, Mapping):
            remedy = "a vector env takes one dict of batches; only padded envs take one array"
            raise ActionError(f"action = {show(given)}: expected a dict with {names} ({remedy})")
        for name in given:
            if name not in self._actions:
                raise ActionError(f"unknown action {show(name)} ({suggest(name, names)})")
        for name in names:
            if name not in given:
                raise ActionError(f"the action {name!r} is missing (give [] when it has no actors)")


def _plainly_fits(action: ActionLayout, given: Any, context: ActionContext) -> bool:
    if action.actors:
        if type(given) is not Ragged or given.offsets.tobytes() != context.actor_offsets(action).tobytes():
            return False
        given = given.values
    if not (type(given) is np.ndarray and is_numeric(given) and action.plainly_fit(given)):
        return False
    return (legal := context.legal(action)) is None or bool(legal.allows(given).all())
