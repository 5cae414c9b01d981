"""A reward for each entity: checking what a game gives, and following rows from one observation to the next.

A reward's *parts* are a dict. Each rewarded entity has a number for each row of the observation that was last acted
on, and "global" has the team's own reward. Until a player has acted, its parts have "global" alone.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from entityspec import tree
from entityspec.encoding.batch_rows import BatchRows
from entityspec.encoding.ragged import Ragged, offsets_of, ranges
from entityspec.env.actions import ActionReader, Ids, Illegal
from entityspec.env.context import ActionContext
from entityspec.env.decisions import Decisions
from entityspec.env.record import Parts, States
from entityspec.env.time_step import number_formats
from entityspec.errors import EncodeError, show, suggest
from entityspec.spec.arrays import Array, DType, as_array, is_numeric
from entityspec.spec.checks import BadValue
from entityspec.spec.layout import GLOBAL

ENTITY_REWARDS = "entity_rewards"  # where a recording's extras have the parts
_FEW = 64  # numbers, which Python goes through sooner than NumPy
_LARGEST = float(np.finfo(np.float32).max)


class _DecisionsWithIds(Decisions):
    ids: Mapping[str, Sequence[Any]]  # of the rows that were acted on; a range where the game gave none


class RewardedReader(ActionReader):
    """Also notes whose rows the actions were for, where a `Ledger` finds them."""

    def read(
        self, given: Any, context: ActionContext, number: int, known: Ids, strict: bool, are_checked: bool = False
    ) -> tuple[Decisions, Illegal]:
        actions, illegal = super().read(given, context, number, known, strict, are_checked)
        actions = _DecisionsWithIds(actions)
        actions.ids = context.ids(number, known)
        return actions, illegal


class Ledger:
    """The rows that one player last acted on, and the `parts` of its latest reward."""

    def __init__(self, rewarded: Sequence[str]) -> None:
        self.rewarded = rewarded
        self.ids: Mapping[str, Sequence[Any]] | None = None
        self.parts: Parts = {}
        self.steps = 0  # in all episodes

    def note(self, actions: object) -> None:
        """Take what `act` is about to get for this player, which is anything else if it sits out."""
        if isinstance(actions, _DecisionsWithIds):
            for name in self.rewarded if self.ids else ():
                before, now = self.ids[name], actions.ids[name]  # type: ignore[index]
                if type(now) is range and before and now and before != now:
                    raise _rows_without_ids(name)
            self.ids = actions.ids

    def settle(self, team: Any, given: object, place: str = ENTITY_REWARDS) -> Any:
        """The whole reward, in the dtype of the team's."""
        team = team if isinstance(team, np.generic) else np.asarray(team)[()]
        if team.ndim:
            raise _not_one_reward(team.shape)
        (rewards, dtype), parts = _formats(team.dtype), Parts()
        given, total = by_name(given, self.rewarded, place), float(team)
        for name in self.rewarded:
            ids = None if self.ids is None else self.ids[name]
            parts[name] = values = _by_row(given.get(name), ids, dtype, f"{place}[{name!r}]")
            total += sum(values.tolist()) if len(values) < _FEW else float(values.sum(dtype=np.float64))
        self.parts = {GLOBAL: dtype.type(total)} if self.ids is None else {**parts, GLOBAL: dtype.type(team)}
        self.steps += 1
        return rewards.typed(total)


def by_name(given: object, names: Sequence[str], place: str = ENTITY_REWARDS, kind: str = "rewarded entity") -> Any:
    """`given` as a dict that has only these names."""
    if given is None:
        return {}
    if not names:
        raise EncodeError(f"{place} was given, and the spec rewards no entity (name them in Spec(rewarded=...))")
    if type(given) is not dict and not isinstance(given, Mapping):
        raise EncodeError(f"{place} = {show(given)}: expected a dict by {kind}, out of {list(names)}")
    for name in given:
        if name not in names:
            raise EncodeError(f"{place} has {show(name)}, which is no {kind} ({suggest(name, names)})")
    return given


def _by_row(given: Any, ids: Sequence[Any] | None, dtype: DType, place: str) -> Array:
    """A number for each of `ids`. If those are None, any numbers will do."""
    if given is None:
        return np.zeros(len(ids or ()), dtype)
    if type(given) is not list and isinstance(given, Mapping):
        rows = dict.fromkeys(ids or (), 0)
        rows.update(given)
        if ids is not None and len(rows) > len(ids):
            raise EncodeError(
                f"{place} has the id {show([*rows][len(ids)])}: expected one of {show(list(ids))}, which were acted "
                "on (add a newcomer's reward to the team's)"
            )
        given = list(rows.values())
    values = _numbers(given, place)
    if values.ndim != 1 or (ids is not None and len(values) != len(ids)):
        raise EncodeError(
            f"{place} has shape {values.shape}: expected a number for each of the {len(ids or ())} rows that were "
            "acted on (count those that have just ended and no new ones, or give a dict by id)"
        )
    return _finite(values, dtype, place)


def _numbers(given: object, place: str) -> Array:
    try:
        if is_numeric(values := as_array(given)):
            return values
    except ValueError:
        pass
    raise EncodeError(f"{place} = {show(given)}: expected numbers")


def _finite(values: Array, dtype: DType, place: str) -> Array:
    """A copy in that dtype."""
    if len(values) < _FEW and sum(map(abs, values.tolist())) <= _LARGEST:
        return values.astype(dtype)
    wide = values.astype(np.float64)
    if np.count_nonzero(fits := abs(wide) <= np.finfo(dtype).max) < len(wide):
        raise EncodeError(f"{place} has {wide[~fits][0]}: expected finite numbers that {dtype} can hold")
    return wide.astype(dtype, copy=False)


@cache
def _formats(of_team: DType) -> tuple[Any, DType]:
    """The format of the whole reward, and the dtype of its parts."""
    return number_formats((), of_team, None)[0], np.promote_types(of_team, np.float32)


def _not_one_reward(shape: tuple[int, ...]) -> EncodeError:
    return EncodeError(f"the reward has shape {shape}: expected one number for the team, as the spec has rewarded=")


def _rows_without_ids(name: str) -> EncodeError:
    return EncodeError(
        f"the number of {name!r} rows changed, and they have no ids to tell whose each reward is (give them as "
        "Rows(rows, ids=...))"
    )


def stacked(each: Sequence[Parts], rewarded: Iterable[str]) -> Parts:
    """The parts of several envs as a batch. Those that have not moved give an empty dict."""
    none, zero, batch = np.empty(0, np.float32), np.float32(0), Parts()
    for name in rewarded:
        items = [parts.get(name, none) for parts in each]
        batch[name] = Ragged.unchecked(np.concatenate(items), offsets_of([*map(len, items)]))
    return batch | {GLOBAL: np.array([parts.get(GLOBAL, zero) for parts in each])}


def unstacked(batch: Parts) -> list[Parts]:
    """Each env's parts. Where an entity has no rows, it is left out."""
    return [{name: part for name, part in each.items() if np.size(part)} for each in tree.unbatch(batch)]


def settle_batch(team: Array, given: object, rows: Mapping[str, BatchRows], moved: Array) -> tuple[Array, Parts]:
    """`Ledger.settle` for the columns of a `BatchEnv`, whose rewarded `rows` were acted on. Also returns the parts."""
    if team.ndim > 1:
        raise _not_one_reward(team.shape[1:])
    (rewards, dtype), parts = _formats(team.dtype), Parts()
    given, total = by_name(given, list(rows)), team.astype(np.float64)
    for name, own in rows.items():
        place, values = f"{ENTITY_REWARDS}[{name!r}]", given.get(name)
        if isinstance(values, Ragged) and np.array_equal(values.offsets, own.offsets):
            values = values.values
        values = np.zeros(own.total) if values is None else _numbers(values, place)
        try:
            values = own.pick(values, place) if values.ndim > 1 else values
        except BadValue as bad:
            raise EncodeError(str(bad)) from None
        if values.shape != (own.total,):
            raise EncodeError(
                f"{place} has shape {values.shape}: expected a number for each of the {own.total} rows that were acted "
                "on (lay them out as the columns that observe gave)"
            )
        counts = moved[own.envs]
        parts[name] = Ragged.unchecked(_finite(values[counts], dtype, place), offsets_of(own.counts * moved))
        total += np.bincount(own.envs[counts], parts[name].values, own.size)
    return rewards.typed_batch(total, ~moved, 0), parts | {GLOBAL: team.astype(dtype)}


def require_ids(name: str, before: BatchRows, after: BatchRows, goes_on: Array) -> None:
    """Row numbers can stand for ids only while no row comes or goes in the games that go on."""
    if (goes_on & (before.counts != after.counts) & (before.counts * after.counts > 0)).any():
        raise _rows_without_ids(name)


def row_ids(states: States, name: str) -> Ragged:
    """The id of each of an entity's rows in ragged states: the game's, or else the row's number."""
    rows, ids = states.batch[name], states.ids.get(name)
    if ids is not None and len(ids.values) == len(rows.values):
        return ids
    numbers = ranges(np.zeros(len(rows), np.int64), rows.lengths)
    if ids is not None and len(ids.values):  # only some envs gave any
        numbers = numbers.astype(object)
        numbers[(ids.lengths > 0).repeat(rows.lengths)] = ids.values
    return Ragged.unchecked(numbers, rows.offsets)


def following_rows(before: Ragged, after: Ragged) -> Array:
    """For each id in `before`, where `after.values` has it in the same item, or -1 if its row has ended."""
    rows, items = BatchRows(after.offsets, 0), np.arange(len(before)).repeat(before.lengths)
    rows.keep_ids(after.values)
    ids = BatchRows(before.offsets, 0)
    ids.keep_ids(before.values)
    found = rows.find(ids.names, items)
    return np.where(found < 0, -1, found + after.offsets[items])
