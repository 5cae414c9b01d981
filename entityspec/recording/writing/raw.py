"""Steps in a game's own terms: raw observations, and actions as labels and ids."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from entityspec.encoding.encoder import Encoder, Observation
from entityspec.env.actions import ids_of
from entityspec.env.context import ActionContext
from entityspec.env.time_step import EntityRewards
from entityspec.errors import ActionError, EncodeError, show, suggest
from entityspec.recording.format.columns import as_sequence
from entityspec.recording.format.values import Unstorable
from entityspec.recording.writing.episode_writer import EpisodeWriter
from entityspec.recording.writing.open_file import refusal
from entityspec.spec import Spec
from entityspec.spec.actions.base import ActionLayout, Decision, Id, Ids
from entityspec.spec.arrays import Array, plain_scalar
from entityspec.spec.checks import BadValue

_LEFT_OUT = object()


class RawEpisodeWriter(EpisodeWriter):
    """Encodes each observation, and each action against the observation before it."""

    __slots__ = ("_encoder", "_state")

    def begin(self, observation: Any, info: Any, ids: Any, *start: Any) -> None:
        assert self._writer.schema.spec
        self._encoder = self._writer.schema.spec.compile()
        try:
            self._state = _RawState(self._encoder, observation, ids)
        except Unstorable as problem:
            raise self._refusal(problem, 0) from None
        super().begin(self._state.observation, info, self._state.ids, *start)

    def step(
        self,
        action: object,
        observation: object,
        reward: object,
        terminated: bool = False,
        truncated: bool = False,
        info: Mapping[Any, object] | None = None,
        discount: object = None,
        ids: Ids | None = None,
        extras: Mapping[Any, object] | None = None,
        entity_rewards: EntityRewards | None = None,
    ) -> None:
        if self.closed:
            self._refuse_as_over()
        try:
            action, state = self._state.encode_actions(action), _RawState(self._encoder, observation, ids)
        except BaseException as error:
            self.abandon(error)
        self._state = state
        result = state.observation, reward, terminated, truncated, info
        super().step(action, *result, discount, state.ids, extras, entity_rewards)


def encode_episode(spec: Spec, id: str | int, observations: Any, actions: Any, ids: Any) -> tuple[Any, Any, Any]:
    """Lists of raw observations and actions as lists of encoded ones, and the ids of each observation."""
    encoder, states, encoded = spec.compile(), list[_RawState](), []
    try:
        observations, actions = as_sequence(observations, "observations"), as_sequence(actions, "actions")
        if len(observations) != len(actions) + 1 or (ids is not None and len(ids) != len(observations)):
            raise Unstorable(f"{len(actions)} actions need {len(actions) + 1} observations, and as many ids if any")
        for step, observation in enumerate(observations):
            encoded += [states[-1].encode_actions(actions[step - 1])] if step else []
            states.append(_RawState(encoder, observation, None if ids is None else ids[step]))
    except Unstorable as problem:
        raise refusal(id, len(states), problem, False) from None
    return [state.observation for state in states], encoded, [state.ids for state in states]


class _RawState:
    """A raw observation, encoded, with the `ids` of its `Rows`. It gives the actions taken there as arrays."""

    def __init__(self, encoder: Encoder, raw: Any, ids: Ids | None) -> None:
        self._layout = encoder.spec.layout
        try:
            self.observation: Observation = encoder.encode(raw)
        except EncodeError as error:
            raise Unstorable(str(error)) from None
        self.ids = {**ids_of(raw), **{name: tuple(each) for name, each in (ids or {}).items()}}

    def encode_actions(self, given: object) -> dict[str, Any]:
        try:
            return self._encode_actions(given)
        except ActionError as error:
            raise Unstorable(str(error)) from None

    def _encode_actions(self, given: object) -> dict[str, Any]:
        """What `step` takes. Only what the game would ignore may be left out, or an optional `Select`."""
        if not isinstance(given := {} if given is None else given, Mapping):
            raise ActionError(f"action = {show(given)}: expected a dict with {[*self._layout.actions]}")
        for name in given.keys() - self._layout.actions.keys():
            raise ActionError(f"unknown action {show(name)} ({suggest(name, self._layout.actions)})")
        context = ActionContext(self._layout, self.observation)
        ids = context.ids(0, self.ids)
        values: dict[str, Array] = {}
        for name, action in self._layout.conditions_first.items():
            actors, acting = action.actor_ids(ids), context.acting(action, values)
            values[name] = np.full((len(actors), *action.shape), action.filler(), action.dtype)
            targets = _Names(action.targets, ids)
            for row, value in enumerate(_by_row(action, given.get(name, _LEFT_OUT), ids, len(actors))):
                place = f"{name}[{show(actors[row])}]" if action.actors else name
                if (value is not _LEFT_OUT and value is not None) or acting is None or acting[row]:
                    try:
                        values[name][row] = _number(action, value, targets)
                    except BadValue as bad:
                        raise ActionError(f"{place}{bad}") from None
                    except _Missing:
                        raise ActionError(f"{place} is missing (give every actor's choice, a wait too)") from None
        return {name: context.as_given(action, values[name]) for name, action in self._layout.actions.items()}


class _Missing(Exception):
    """An actor whose entry counts has none."""


def _number(action: ActionLayout, value: Any, targets: _Names) -> Any:
    if action.no_target is not None and (value is None or value is _LEFT_OUT):
        return action.no_target
    if value is _LEFT_OUT:
        raise _Missing
    if action.targets:
        entity, row = targets.find(value)
        return action.targets[entity] + row
    if (choices := action.table_columns()[0].categories) is not None:
        return choices.position(tuple(value) if isinstance(value, list) else value, f"the Choice {action.name!r}")
    return action.check([value] if action.actors else value, 1)[0]


def _by_row(action: ActionLayout, given: Any, ids: Ids, count: int) -> list[Any]:
    """A value for each actor, from a dict by id, a list in the order of the rows, or what `act` got."""
    if not action.actors:
        return [dict(given).get(None, _LEFT_OUT) if isinstance(given, Decision) else given]  # type: ignore[call-overload]
    if given is _LEFT_OUT or given is None or isinstance(given, Mapping | Decision):
        values, actors = [_LEFT_OUT] * count, _Names(action.actors, ids)
        for actor, value in () if given is _LEFT_OUT or given is None else dict(cast(Any, given)).items():
            try:
                entity, row = actors.find(actor)
            except BadValue as bad:
                raise ActionError(f"an actor of {action.name}{bad}") from None
            row += sum(len(ids[name]) for name in action.actors[: action.actors.index(entity)])
            if values[row] is not _LEFT_OUT:
                raise ActionError(f"{action.name} names the actor {show(actor)} twice (give it one choice)")
            values[row] = value
        return values
    if isinstance(given, str) or not isinstance(given, Sequence | np.ndarray) or len(given) != count:
        remedy = f"give a dict by id, or a list with an entry for each {' and '.join(action.actors)}"
        raise ActionError(f"{action.name} = {show(given)}: expected the choices of {count} actors ({remedy})")
    return list(given)


class _Names:
    """Finds a row of some entities by (entity, id), or by its id alone. JSON makes a list of one and text of a key."""

    def __init__(self, entities: Sequence[str] | Mapping[str, int], ids: Ids) -> None:
        self._ids = {name: ids[name] for name in entities}
        self._rows = {name: {id: row for row, id in enumerate(each)} for name, each in self._ids.items()}
        # Beside an entity with ids, a bare number is an id. Or a dead unit's could pass for another entity's row.
        self._bare = [name for name, each in self._ids.items() if not isinstance(each, range)] or list(self._ids)
        self._by_text: dict[str, dict[Id, int]] | None = None

    def find(self, given: Any) -> tuple[str, int]:
        value = tuple(given) if isinstance(given, list) else plain_scalar(given)
        if not (found := _matches(self._rows, self._bare, value)):
            if self._by_text is None:
                self._by_text = {name: {str(id): row for id, row in rows.items()} for name, rows in self._rows.items()}
            is_pair = isinstance(value, tuple) and len(value) == 2
            found = _matches(self._by_text, self._bare, (value[0], str(value[1])) if is_pair else str(value))
        if len(found) > 1:
            raise BadValue(given, "an id that only one entity has", "give (entity, id)")
        if not found:
            raise BadValue(given, f"an id among {show(self._ids)}", "name a row of the observation before the action")
        return found[0]


def _matches(rows: Mapping[str, Mapping[Id, int]], bare: Sequence[str], value: Any) -> list[tuple[str, int]]:
    try:
        if isinstance(value, tuple) and len(value) == 2 and value[1] in rows.get(value[0], ()):
            return [(value[0], rows[value[0]][value[1]])]
        return [(name, rows[name][value]) for name in bare if value in rows[name]]
    except TypeError:  # it cannot be hashed
        return []
