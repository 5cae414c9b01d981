"""Reading the actions of all games at once: from what `step` takes to the arrays that a `BatchEnv`'s `act` gets."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from entityspec.encoding.batch_rows import BatchRows
from entityspec.encoding.ragged import joint_rows
from entityspec.env.actions import masked_out
from entityspec.env.infos import spread
from entityspec.env.time_step import Info
from entityspec.errors import ActionError
from entityspec.spec.actions.base import ActionLayout, Decision
from entityspec.spec.arrays import Array, as_array
from entityspec.tree import common_dtype

NOTHING = -1


class BatchAction(Decision):
    """What a `BatchEnv`'s `act` gets for an action: arrays with an item for each actor, game by game.

    `values` has the positions of a `Choice`, the numbers of a `Select`, or the rows of a `Continuous`. An actor
    is left out if its choice was masked out, if it sits out, or if the action's `when` does not hold for it.
    Rows are named by their ids, or else by their slots, which with `lengths=` are their numbers in their game.
    """

    def __init__(
        self, layout: ActionLayout, rows: Mapping[str, BatchRows], size: int, values: Array, keep: Array | None
    ) -> None:
        self._layout, self._rows, self._size, self._keep = layout, rows, size, keep
        self.values = self._kept(values)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def games(self) -> Array:
        """The number of each actor's game."""
        if not self._layout.actors:
            return self._kept(np.arange(self._size))
        return self._joined([self._rows[name].envs for name in self._layout.actors])

    @cached_property
    def actors(self) -> Array:
        """Each actor's id. It is 0 for a global action."""
        return self._joined([self._rows[name].names for name in self._layout.actors])

    @cached_property
    def actor_types(self) -> Array:
        """The position of each actor's entity in the action's `actors`."""
        totals = [self._rows[name].total for name in self._layout.actors]
        return self._joined([np.full(total, position) for position, total in enumerate(totals)])

    @cached_property
    def target_types(self) -> Array:
        """For a `Select`, the position of each target's entity in the action's `targets`, or -1 for no target."""
        if not self._layout.targets:
            raise ActionError(f"{self._layout.name!r} is no Select, so it has no targets (use .values)")
        types = np.searchsorted([*self._layout.targets.values()], self.values, "right") - 1
        return np.where(self.values == self._layout.no_target, NOTHING, types)

    @cached_property
    def targets(self) -> Array:
        """For a `Select`, each target's id, or -1 for no target."""
        types, rows = self.target_types, [self._rows[name] for name in self._layout.targets]
        targets = np.full(len(self), NOTHING, common_dtype([np.array([NOTHING]), *(each.names for each in rows)]))
        for position, (each, first) in enumerate(zip(rows, self._layout.targets.values(), strict=True)):
            chosen = (types == position).nonzero()[0]
            targets[chosen] = each.names[each.offsets[self.games[chosen]] + self.values[chosen] - first]
        return targets

    def by_slot(self, fill: ArrayLike, values: Array | None = None) -> Array:
        """`values`, or another array such as `targets`, as (games, slots, ...), with `fill` where nobody acts.

        The slots of several acting entities lie side by side. A global action has no slot axis.
        """
        values = self.values if values is None else values
        slots, width = [], 0
        for name in self._layout.actors:
            slots.append(self._rows[name].slots + width)
            width += self._rows[name].slot_count
        dtype = values.dtype if values.dtype.kind == "f" else common_dtype([values, as_array(fill)])
        array = np.full((self._size, width if slots else 1, *values.shape[1:]), fill, dtype)
        array[self.games, self._joined(slots)] = values
        return array if slots else array[:, 0]

    def _joined(self, parts: Sequence[Array]) -> Array:
        """A new array for the actors that act, from one for all rows of each acting entity."""
        if not parts:
            return np.zeros(len(self), np.int64)
        if len(parts) == 1:
            return parts[0].copy() if self._keep is None else self._kept(parts[0])
        actors = self._layout.actors
        places = joint_rows({name: self._rows[name].offsets for name in actors}, actors)
        joined = np.empty(sum(map(len, parts)), common_dtype(parts))
        for name, part in zip(actors, parts, strict=True):
            joined[places[name]] = part
        return self._kept(joined)

    def _kept(self, array: Array) -> Array:
        return array if self._keep is None else array.compress(self._keep, 0)

    def __repr__(self) -> str:
        return f"BatchAction(games={self.games!r}, actors={self.actors!r}, values={self.values!r})"


def report_illegal(action: ActionLayout, refused: BatchAction, size: int, strict: bool) -> Info:
    """Each env's list of refused actors, as an `EntityVectorEnv` gives it. With `strict`, an error."""
    actors = refused.actors.tolist() if action.actors else [None] * len(refused)
    if action.is_shared:
        actors = list(zip(map(action.actors.__getitem__, refused.actor_types.tolist()), actors, strict=True))
    games, starts = np.unique(refused.games, return_index=True)
    bounds = [*starts.tolist(), len(actors)]
    lists = np.fromiter(map(actors.__getitem__, map(slice, bounds, bounds[1:])), object, len(games))
    if strict:
        raise ActionError(f"env {games[0]}: {masked_out(action.name, lists[0])}")
    return {action.name: spread(lists, games, size), f"_{action.name}": spread(np.ones(len(games), bool), games, size)}
