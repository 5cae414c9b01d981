"""Reading actions: from the arrays that `step` takes to what `act` gets, in the author's own terms."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, TypeAlias

import numpy as np

from entityspec.encoding.ragged import Ragged
from entityspec.env.context import ActionContext
from entityspec.errors import ActionError, show, suggest
from entityspec.spec.actions.base import ActionLayout, Id
from entityspec.spec.actions.base import Ids as IdsByEntity
from entityspec.spec.arrays import Array, is_numeric
from entityspec.spec.layout import Layout

Actions: TypeAlias = dict[str, Any]
"""Actions by name. `step` takes an array or a `Ragged` for each, and `act` gets a `ChoiceAction` or the like."""

Ids: TypeAlias = dict[str, tuple[Id, ...]]
Illegal: TypeAlias = dict[str, list[Id]]  # by action, the actors whose choice was masked out


class ActionReader:
    """Reads all of a spec's actions. It raises `ActionError` before anything reaches the game."""

    def __init__(self, layout: Layout) -> None:
        self._actions = layout.conditions_first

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
            actors = ids[action.actors[0]] if action.actors and not action.is_shared else action.actor_ids(ids)
            if action.can_skip:
                skips = _Skips(action, actions, ids, context, number)
                values = action.check(given[name], len(actors), skips.is_ignored)
                keep: Sequence[int] | None = skips.applies
            else:
                skips, keep, values = None, None, action.check(given[name], len(actors))
            if action.is_restricted and not all(legal := context.allows(action, number, values)):
                rows = [row for row, allowed in enumerate(legal) if not (allowed or (skips and skips.is_ignored(row)))]
                for row in rows if action.must_choose else ():
                    if not context.has_choice(action, number, row):
                        raise action.nothing_legal(row, {entity: len(each) for entity, each in ids.items()})
                if rows:
                    illegal[name] = [actors[row] for row in rows]
                keep = legal if keep is None else list(map(min, legal, keep))
            if keep is not None:
                actors = list(compress(actors, keep))
                values = list(compress(values, keep)) if action.is_discrete else values[np.array(keep, bool)]
            actions[name] = action.decode(actors, values, ids)
        if illegal and strict:
            raise masked_out(*next(iter(illegal.items())))
        return actions, illegal

    def plainly_fit(self, batch: Mapping[str, Any], context: ActionContext) -> bool:
        """Whether `read` is sure to take each env's part whole. False means that the check of each must still run."""
        values: dict[str, Array] = {}
        for name, action in self._actions.items():
            given = batch[name]
            if action.actors:
                if type(given) is not Ragged or given.offsets.tobytes() != context.actor_offsets(action).tobytes():
                    return False
                given = given.values
            if not (type(given) is np.ndarray and is_numeric(given) and action.check_all(given) is not None):
                return False
            values[name] = given
            if (legal := context.legal(action)) is not None:
                allowed, acting = legal.allows(given), context.acting(action, values)
                if not (allowed if acting is None else allowed >= acting).all():
                    return False
        return True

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


def masked_out(name: str, actors: list[Id]) -> ActionError:
    who = "the choice" if actors == [None] else f"the choice of the actors {show(actors)}"
    return ActionError(f'{name}: {who} is masked out (follow the mask, or use on_illegal="ignore")')


class _Skips:
    """Which entries of one env's action count for nothing: its `when` does not hold, or the actor sits out."""

    def __init__(self, action: ActionLayout, earlier: Actions, ids: IdsByEntity, context: ActionContext, number: int):
        self.action, self.context, self.number = action, context, number
        self.applies: list[bool] | None = None
        for choice, allowed in action.conditions:
            # What reaches `act` has only the actors whose choice was legal and applied.
            made = earlier[choice.name]
            if choice.targets:
                who = {target for target in made.targets if target and choice.targets[target[0]] in allowed}
            else:
                who = {actor for actor, index in zip(made.actors, made.indices, strict=True) if index in allowed}
            if not choice.actors and choice.name not in action.picked_by:
                holds = [bool(who)] * len(action.actor_ids(ids))
            elif choice.is_shared or choice.targets:
                holds = [(entity, id) in who for entity in action.actors for id in ids[entity]]
            else:
                holds = [id in who for id in ids[action.actors[0]]]
            self.applies = holds if self.applies is None else list(map(min, holds, self.applies))

    def is_ignored(self, row: int) -> bool:
        if self.applies is not None and not self.applies[row]:
            return True
        return self.action.can_idle and not self.context.has_choice(self.action, self.number, row)
