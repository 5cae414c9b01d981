"""Each entity's own rewards, which a step's extras hold, as columns beside the rows that earned them."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from entityspec.encoding.encoder import Batch
from entityspec.encoding.padding import first_slots, scatter_rows
from entityspec.encoding.ragged import Ragged
from entityspec.env.entity_rewards import ENTITY_REWARDS, following_rows
from entityspec.env.record import Parts
from entityspec.errors import RecordingError, show
from entityspec.recording.format.values import ABSENT
from entityspec.recording.reading.catalog import Positions
from entityspec.recording.reading.infos import Infos
from entityspec.spec import Spec
from entityspec.spec.arrays import Array, Shape
from entityspec.spec.layout import GLOBAL

FOLLOWING_ROWS = "following_rows"
FIELDS = ENTITY_REWARDS, FOLLOWING_ROWS  # which are read like stored ones, if the spec has `rewarded`


def parts_of(acted_on: Batch, extras: Infos, rewards: Array) -> Parts:
    """`acted_on` has the rewarded entities' rows at each step. Where no parts are stored, all is the team's."""
    stored: list[Any] = [{} if each is ABSENT else each for each in extras._looked_up((ENTITY_REWARDS,))]
    dtype, parts = np.promote_types(rewards.dtype, np.float32), Parts()
    try:
        for name, rows in acted_on.items():
            found, counts = [each.get(name, ()) for each in stored], rows.lengths
            sizes = np.fromiter(map(len, found), np.int64, len(found))
            if np.count_nonzero((sizes != counts) & (sizes > 0)):
                raise ValueError(f"they do not have a number for each {show(name)}")
            values = np.zeros(len(rows.values), dtype)
            values[(sizes > 0).repeat(counts)] = np.concatenate(found)
            parts[name] = Ragged.unchecked(values, rows.offsets)
        team = [each.get(GLOBAL, reward) for each, reward in zip(stored, rewards.tolist(), strict=True)]
        return parts | {GLOBAL: np.array(team, dtype)}
    except (AttributeError, TypeError, ValueError) as error:
        raise RecordingError(
            f"the {ENTITY_REWARDS!r} in some extras are malformed: {error} (to read without them, give "
            "open_dataset spec=spec.replace(rewarded=None))"
        ) from None


def rows_after(states: Batch, ids: Infos, before: Positions) -> dict[str, Ragged]:
    """For each row of the states `before`, its row in the next state, or -1. Without ids, no row may come or go."""
    found, each_ids = {}, list(ids)
    for name, rows in states.items():
        counts = rows.lengths
        given = (own.get(name) or range(count) for own, count in zip(each_ids, counts.tolist(), strict=True))
        named = Ragged.unchecked(np.fromiter(chain.from_iterable(given), object), rows.offsets)
        now, after = named[before], named[before + 1]
        places = following_rows(now, after)
        is_unknown = np.array([name not in own for own in each_ids])[before] & (now.lengths != after.lengths)
        has_ended = (places < 0) | is_unknown.repeat(now.lengths)
        places -= after.offsets[:-1].repeat(now.lengths)
        found[name] = Ragged.unchecked(np.where(has_ended, -1, places), now.offsets)
    return found


def add_later(sums: Mapping[str, Any], later: Mapping[str, Any], weights: Array, goes_on: Array) -> None:
    """Lengthen spans by a step, in place, where they go on. Both dicts have the two `FIELDS`."""
    sums[ENTITY_REWARDS][GLOBAL] += np.where(goes_on, weights * later[ENTITY_REWARDS][GLOBAL], 0)
    for name, rows in sums[FOLLOWING_ROWS].items():
        spans = np.arange(len(rows)).repeat(rows.lengths)
        lives, earned = (rows.values >= 0) & goes_on[spans], later[ENTITY_REWARDS][name]
        places = (earned.offsets[spans] + rows.values)[lives]
        sums[ENTITY_REWARDS][name].values[lives] += weights[spans[lives]] * earned.values[places]
        rows.values[lives] = later[FOLLOWING_ROWS][name].values[places]


def clear(parts: Parts, steps: Array) -> None:
    """Set the parts of the steps that are true to 0."""
    for part in parts.values():
        if isinstance(part, Ragged):
            part.values[steps.ravel().repeat(part.lengths)] = 0
        else:
            part[steps] = 0


def padded(spec: Spec, by_entity: Parts, shape: Shape, fill: int) -> Parts:
    """With a slot for each possible row, after the leading axes `shape`."""
    found = dict(by_entity)
    for name in spec.rewarded:
        if (slots := spec.entities[name].max_count) is None:
            raise RecordingError(f"{name!r} has no max_count to pad its rewards to (leave them ragged)")
        part = by_entity[name]
        rows = np.full((len(part), slots), fill, part.dtype)
        scatter_rows(part.values, first_slots(part.lengths, slots), rows)
        found[name] = rows.reshape(*shape, slots)
    return found
