"""The check of a small frame of ragged entities, on its bytes.

For a short episode, making arrays and calling NumPy for each feature would take longer than playing it. This only
accepts what clearly fits, and never words an error: what it declines goes through the full check.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from entityspec.encoding.ragged import Ragged
from entityspec.errors import EncodeError
from entityspec.recording.format.columns import Stored
from entityspec.recording.format.description import Schema
from entityspec.recording.format.values import Unstorable
from entityspec.spec.arrays import Array
from entityspec.spec.features.base import Slot
from entityspec.spec.layout import RowLayout
from entityspec.spec.spec import Spec

_MOST_BYTES = 1 << 12  # of one column; for more, NumPy is the quicker
_MOST_VALUES = 1 << 10  # of a feature whose values are listed

_Match = Callable[[bytes], object]


class QuickCheck:
    """For a ragged schema whose entities stand alone: no `Ref`, no mask of a `Select`, and no shared action."""

    @classmethod
    def of(cls, schema: Schema) -> "QuickCheck | None":
        if (spec := schema.spec) is None or schema.form != "ragged" or not schema.has_declared_actions:
            return None
        is_linked = any(len(each.actors) > 1 or (each.masked and each.targets) for each in spec.layout.actions.values())
        return None if is_linked or spec.compile().references else cls(schema, spec)

    def __init__(self, schema: Schema, spec: Spec) -> None:
        layout, (matches, action_matches) = spec.layout, _matches(spec)
        places = {key: place for place, key in enumerate(layout.fields)}
        self._leaves = dict(zip(layout.fields, enumerate(schema.observations.leaves), strict=True))
        self._ragged = [
            (places[key], places[field.entities[0]], layout.rows[field.entities[0]].max_count or 255)
            for key, field in layout.fields.items()
            if field.entities
        ]
        self._encoders = spec.compile().entity_encoders
        self._entities = [(name, matches[name], places[name]) for name in layout.rows]
        self._actions = [
            (leaf, action_matches[action.name], places[action.actors[0]] if action.actors else None)
            for leaf, action in zip(schema.actions.leaves, layout.actions.values(), strict=True)
        ]

    def passes(self, observations: list[Stored], actions: list[Stored], counts: Sequence[int]) -> bool:
        """Whether the full check is sure to find nothing in a frame whose pieces have `counts` steps."""
        steps = sum(counts)
        states = steps + len(counts)
        for form, _, _ in observations:
            if form is not None:
                return False
        for place, owner, max_count in self._ragged:  # row counts below 256 are stored as one byte each
            rows = observations[place][2]
            if len(rows) != states or max(rows) > max_count or rows != observations[owner][2]:
                return False
        try:
            for name, match, place in self._entities:
                if not (match and len(data := observations[place][1]) <= _MOST_BYTES and match(data)):
                    self._verify(name, observations, states)
            for place, (leaf, match, actor) in enumerate(self._actions):
                form, data, entries = actions[place]
                if form is not None or (actor is not None and entries != _all_but_last(observations[actor][2], counts)):
                    return False
                is_listed = match and len(data) <= _MOST_BYTES and match(data)
                if not is_listed and leaf.inspect(actions[place], steps):
                    return False
        except (EncodeError, Unstorable):
            return False
        return True

    def _verify(self, entity: str, observations: list[Stored], states: int) -> None:
        encoder, arrays = self._encoders[entity], dict[str, Array]()
        for key in encoder.layout.fields:
            place, leaf = self._leaves[key]
            arrays[key] = view.values if isinstance(view := leaf.view(observations[place], states), Ragged) else view
        encoder.verify(arrays, str)


def _all_but_last(row_counts: bytes, counts: Sequence[int]) -> bytes:
    """Those of the states that the steps leave, which are all but the last of each piece."""
    if len(counts) == 1:
        return row_counts[:-1]
    is_left = np.ones(len(row_counts), bool)
    is_left[np.add(counts, 1).cumsum() - 1] = False
    return np.frombuffer(row_counts, np.uint8)[is_left].tobytes()


@lru_cache(16)
def _matches(spec: Spec) -> tuple[dict[str, _Match | None], dict[str, _Match | None]]:
    """By entity and by action, a test that only valid rows pass, where some of those can be listed."""
    entities = {name: _match_all(_sound_values(rows)) for name, rows in spec.layout.rows.items()}
    choices = {name: np.arange(min(each.size, _MOST_VALUES))[:, None] for name, each in spec.layout.actions.items()}
    return entities, {name: _match_all([values]) for name, values in choices.items()}


def _sound_values(rows: RowLayout) -> list[Array]:
    """For each feature in turn, stored values that it has itself found sound: whole numbers, or one-hots."""
    if len(rows.fields) > 1 or not rows.slots:
        return []
    (low, high), field = (bound[rows.name].astype(float) for bound in rows.bounds()), rows.fields[rows.name]

    def tried(slot: Slot) -> Array:
        if (width := slot.stop - slot.start) == 1 and high[slot.start] - low[slot.start] < _MOST_VALUES:
            values = np.arange(np.ceil(low[slot.start]), np.floor(high[slot.start]) + 1)[:, None]
        else:
            values = np.eye(width if 1 < width <= 64 else 0, width)
        whole = np.zeros((len(values), *field.shape), field.dtype)
        whole[:, slot.start : slot.stop] = values
        return whole[: len(whole) if len(whole) and slot.is_sound({rows.name: whole}) else 0, slot.start : slot.stop]

    return list(map(tried, rows.slots))


def _match_all(parts: list[Array]) -> _Match | None:
    """A test for any number of rows, each made of one row from each of these arrays."""
    if not parts or not all(map(len, parts)):
        return None
    return re.compile(b"(?:%b)*" % b"".join(map(_one_of, parts))).fullmatch


def _one_of(rows: Array) -> bytes:
    """A pattern for the bytes of any of these rows. Those that differ in only one byte share an alternative."""
    matrix = np.ascontiguousarray(rows).view(np.uint8)
    at = max(range(matrix.shape[1]), key=lambda column: len(set(matrix[:, column].tolist())))
    groups = defaultdict[tuple[bytes, bytes], bytearray](bytearray)
    for row in map(bytes, matrix):
        groups[row[:at], row[at + 1 :]].append(row[at])
    each = (b"%b[%b]%b" % tuple(map(re.escape, (head, bytes(middle), tail))) for (head, tail), middle in groups.items())
    return b"(?:%b)" % b"|".join(each)
