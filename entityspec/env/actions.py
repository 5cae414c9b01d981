"""Reading actions: from the arrays that `step` takes to what `act` gets, in the author's own terms."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from entityspec.encoding.inputs import Rows
from entityspec.encoding.ragged import Ragged
from entityspec.env.context import ActionContext
from entityspec.env.decisions import Decisions
from entityspec.errors import ActionError, show, suggest
from entityspec.spec.actions.base import ActionLayout, Id
from entityspec.spec.actions.base import Ids as IdsByEntity
from entityspec.spec.arrays import Array, as_array, is_numeric
from entityspec.spec.layout import Layout

Actions: TypeAlias = dict[str, Any]
"""Actions by name. `step` takes an array or a `Ragged` for each. What `act` gets is `Decisions`."""

Ids: TypeAlias = dict[str, tuple[Id, ...]]
Illegal: TypeAlias = dict[str, list[Id]]  # by action, the actors whose choice was masked out


def ids_of(raw: object) -> Ids:
    """The ids of each entity that a raw observation gives as `Rows`."""
    ids = {}
    if type(raw) is dict or isinstance(raw, Mapping):  # anything else is the encoder's to refuse
        for name in raw:
            if type(rows := raw[name]) is Rows and rows.ids is not None:
                ids[name] = rows.ids
    return ids


class ActionReader:
    """Reads all of a spec's actions. It raises `ActionError` before anything reaches the game."""

    def __init__(self, layout: Layout) -> None:
        self._actions = layout.conditions_first

    def read(
        self, given: Any, context: ActionContext, number: int, known: Ids, strict: bool, are_checked: bool = False
    ) -> tuple[Decisions, Illegal]:
        """For the observation `number`, what `act` gets and the actors left out of it, which `strict` refuses.

        If `read_batch` has seen them, the values `are_checked`.
        """
        if type(given) is not dict or len(given) != len(self._actions):
            self.check_names(given)
        actions = Decisions()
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
                skips, keep, values = None, None, given[name]
                if not (are_checked and type(values) is list):
                    values = action.check(values, len(actors))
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


class Entries(NamedTuple):
    """One action of a batch, with an item for each actor. None stands for all that act, and for none refused."""

    action: ActionLayout
    values: Array
    acting: Array | None  # whose entry reaches the game
    refused: Array | None  # whose entry should have counted, but was masked out


def read_batch(
    layout: Layout, given: Actions, context: ActionContext, acting: Array, prefix: Callable[[Any], str]
) -> Iterator[Entries]:
    """Check the actions of all envs at once. Nothing that is given for an env that is not `acting` is held against it.

    Raises `ActionError`, whose message starts with the `prefix` of the env's number.
    """
    values: dict[str, Array] = {}
    for name, action in layout.conditions_first.items():
        offsets, keep, refused = context.actor_offsets(action), context.acting(action, values), None

        def counted(offsets: Array = offsets, keep: Array | None = keep) -> Array:
            playing = np.repeat(acting, np.diff(offsets))
            return playing if keep is None else playing & keep

        values[name] = coerced(action, given[name], offsets, acting, counted, prefix)
        if (legal := context.legal(action)) is not None and not (allowed := legal.allows(values[name])).all():
            if np.count_nonzero(masked := counted() > allowed):
                refused = masked
                if action.must_choose:
                    context.refuse_stuck(action, masked > legal.has_choice(), values, prefix=prefix)
            keep = allowed if keep is None else allowed & keep
        yield Entries(action, values[name], keep, refused)


def coerced(
    action: ActionLayout,
    given: Any,
    offsets: Array,
    acting: Array,
    counted: Callable[[], Array],
    prefix: Callable[[Any], str],
) -> Array:
    """A value for each actor, in a new array. `counted()` says whose entries matter: others may hold anything."""
    if (array := _end_to_end(action, given, offsets)) is not None:
        if (values := action.check_all(array)) is not None:
            return values
        matters = counted().reshape(-1, *[1] * len(action.shape))
        if (values := action.check_all(np.where(matters, array, action.filler()))) is not None:
            return values
    if not (isinstance(given, Ragged | list | tuple) or np.ndim(given)) or len(given) != len(acting):
        raise ActionError(
            f"{action.name} = {show(given)}: expected an item for each of the {len(acting)} envs "
            "(give Ragged(values, offsets) with the acting entity's offsets, or a list)"
        )
    # Lists, and whatever does not plainly fit, go through the check of one env, which also words the error.
    values, ignored = np.full((offsets[-1], *action.shape), action.filler(), action.dtype), ~counted()
    for number, (start, stop) in compress(enumerate(pairwise(offsets.tolist())), acting.tolist()):
        try:
            values[start:stop] = action.check(given[number], stop - start, ignored[start:stop].item)
        except ActionError as error:
            raise ActionError(f"{prefix(number)}{error}") from None
    return values


def _end_to_end(action: ActionLayout, given: object, offsets: Array) -> Array | None:
    """The numbers of all actors as one array, or None if they do not plainly have the right shape."""
    if type(given) is Ragged:
        if not action.actors or given.offsets.tobytes() != offsets.tobytes():
            return None
        array = given.values
    elif hasattr(given, "__array__"):
        array = as_array(given)
        if action.actors:  # (envs, actors) serves when every env has that many
            if array.ndim < 2 or len(array) != len(offsets) - 1 or np.count_nonzero(np.diff(offsets) != array.shape[1]):
                return None
            array = array.reshape(offsets[-1], *array.shape[2:])
    else:
        return None
    return array if is_numeric(array) and array.shape == (offsets[-1], *action.shape) else None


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
