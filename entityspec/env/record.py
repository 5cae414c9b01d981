"""What an env did in its latest call. Recorders, trainers, collectors and checkers all go by this.

Each of our envs has it as `last_record`, and `adapters/` builds the same for an env inside wrappers or from
elsewhere. `last_record` is None from when the game starts to move until its step is published, so a call that the
env refuses leaves the same record in place. Nothing writes to a record, and later steps do not change it.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from entityspec import tree
from entityspec.encoding.encoder import Batch
from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.env.actions import Ids
from entityspec.env.context import ActionContext
from entityspec.env.infos import column_of, merge_infos, split_infos
from entityspec.env.time_step import Info
from entityspec.spec.arrays import Array
from entityspec.spec.layout import Layout

Parts: TypeAlias = dict[str, Any]  # of a reward, as `entity_rewards.py` describes them


class StepRecord(NamedTuple):
    """The latest call of one env. In a game for several players, `by_player` gives each player's part."""

    observation: Any
    info: Any
    ids: Any
    reward: Any = None
    discount: Any = None  # None if the env has none of its own
    terminated: Any = False
    truncated: Any = False
    moved: bool = False  # false if the call was a reset
    acted: Any = False  # whether the action reached the game; in a game, the players whose actions did
    acting: Any = True  # the same for the next action
    rows: Any = None  # `row_bytes` of the observation if it has ids, out of reach of wrappers that edit it in place
    entity_rewards: Any = None  # the `Parts` of the game's own reward, if the spec has `rewarded`

    def by_player(self, players: Iterable[str]) -> Iterator["StepRecord"]:
        """The part of each of the game's `players`, in turn."""
        view, info, ids, rewards, discounts, terminated, truncated, moved, acted, acting, _, parts = self
        acted, acting = set(acted), set(acting)
        for seat, player in enumerate(players):
            numbers = None if rewards is None else rewards[seat], None if discounts is None else discounts[seat]
            state = view[player], info.get(player), ids and ids.get(player)
            turns = moved, player in acted, player in acting
            yield StepRecord(*state, *numbers, terminated, truncated, *turns, None, parts and parts[player])


def row_keys(layout: Layout) -> list[str]:
    """The keys of the arrays that have entity rows."""
    return [key for key, field in layout.fields.items() if field.entities]


def row_bytes(observation: Mapping[str, Array], keys: list[str]) -> list[bytes]:
    """A snapshot of those arrays."""
    return [observation[key].tobytes() for key in keys]


class States:
    """The observations, infos and ids of the envs `numbers`, with an item for each of them. Do not write to it.

    `batch` has the ragged form, `infos` Gymnasium's vector format, and `ids` a `Ragged` for each entity that has any.
    """

    are_columns = True  # whether `infos` and `ids` are exact, so that nothing needs `each_info` and `each_ids`

    def __init__(self, numbers: Array, batch: Batch, infos: Info, ids: dict[str, Ragged], like: Info | None) -> None:
        self.numbers, self.batch, self.infos, self.ids = numbers, batch, infos, ids
        self.like = like  # as `split_infos` takes it

    @cached_property
    def each_info(self) -> list[Info]:
        """Each env's own info."""
        return split_infos(self.infos, len(self.numbers), self.like)

    @cached_property
    def each_ids(self) -> list[Ids]:
        """Each env's own ids."""
        if not self.ids:
            return [{} for _ in self.numbers]
        return [{name: tuple(ids.tolist()) for name, ids in each.items()} for each in tree.unbatch(self.ids)]

    def showing(self, batch: Any) -> "States":
        """The same states, with their observations in another form."""
        states = object.__new__(type(self))
        vars(states).update(vars(self), batch=batch)
        return states


class SeparateStates(States):
    """The states of envs that each gave their own info and ids."""

    are_columns = False

    def __init__(self, numbers: Array, batch: Batch, each_info: list[Info], each_ids: list[Ids]) -> None:
        self.numbers, self.batch, self.each_info, self.each_ids = numbers, batch, each_info, each_ids

    @cached_property
    def infos(self) -> Info:  # type: ignore[override]
        """The infos as columns."""
        return merge_infos(self.each_info, np.arange(len(self.numbers)), len(self.numbers))

    @cached_property
    def ids(self) -> dict[str, Ragged]:  # type: ignore[override]
        """The ids as columns. An env that gave none for an entity has an empty item."""
        columns = {}
        for name in dict.fromkeys(chain.from_iterable(self.each_ids)):
            items = [ids.get(name, ()) for ids in self.each_ids]
            values = column_of([*chain.from_iterable(items)]) if any(items) else np.empty(0, np.int64)
            columns[name] = Ragged.unchecked(values, offsets_of([*map(len, items)]))
        return columns


class BatchRecord(NamedTuple):
    """The latest call of a vector env, in columns with an item for each env, or for each player of each game.

    It means the same in every autoreset mode. An env that has not moved has reward 0 and discount 1.
    """

    states: States  # what the envs show now
    finals: States | None  # the last states of the envs that ended and began again in this call
    rewards: Array
    discounts: Array
    terminated: Array
    truncated: Array
    moved: Array  # false where the call only reset the env, or left it alone
    began: Array  # where the state is the first of an episode
    acted: Array  # where the action reached the game
    acting: Array  # where the next one will: the player has a turn, and the env does not wait for its reset
    context: ActionContext | None = None  # of `states.batch`, if that is ragged
    # The parts of the game's own rewards. Each entity's is a `Ragged`, with no rows where an env has not moved.
    entity_rewards: Parts | None = None

    @property
    def ended(self) -> Array:
        """Where this call ended an episode."""
        ended: Array = self.terminated | self.truncated
        return ended

    def final_batch(self, chosen: Array) -> Batch:
        """The last observations of the envs that are true in `chosen`, all of which have just ended."""
        states = self.finals or self.states
        batch: Batch = tree.take(states.batch, chosen[states.numbers])
        return batch
