"""A dataset as a stream of tables of bounded size, for loading, exports, summaries and the viewer."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from entityspec.encoding.ragged import Ragged, offsets_of, ranges
from entityspec.env.context import ActionContext
from entityspec.env.ignored import mask_ignored
from entityspec.recording.format.description import Schema
from entityspec.recording.format.index import TERMINATED, TRUNCATED
from entityspec.recording.reading.blocks import blocks_of
from entityspec.recording.reading.catalog import Positions
from entityspec.recording.reading.infos import Infos, values_by_path
from entityspec.recording.reading.turns import are_marked
from entityspec.spec.actions.base import ActionLayout
from entityspec.spec.arrays import Array, absent_rows, mask_rows
from entityspec.tree import KeyPath, Tree, take

if TYPE_CHECKING:
    from entityspec.recording.reading.steps import Steps

CHUNK_BYTES = 1 << 23
_MAX_NESTING = 32  # of JSON; what lies deeper is given as its repr


def chunks_of(data: Steps, max_bytes: int | None = None) -> Iterator[Chunk]:
    """Every step once, in order. A long episode spans several chunks."""
    done = 0
    for source, episodes in data._sources.runs(data._episodes):
        catalog, start = source.catalog, 0
        numbers = catalog.pieces_of(episodes)
        owners = np.repeat(np.arange(len(episodes)), catalog.bounds[episodes + 1] - catalog.bounds[episodes])
        first_steps = catalog.step_offsets[numbers] - catalog.step_offsets[catalog.bounds[episodes]][owners]
        for block in blocks_of(catalog, numbers, max_bytes or CHUNK_BYTES, source.stored_keys):
            part = slice(start, start + len(block.steps))
            yield Chunk(data, partial(source.read_block, block), done + owners[part], first_steps[part], block.steps)
            start = part.stop
        done += len(episodes)


def schema_of(data: Steps) -> Schema:
    """The spaces, spec and form that the dataset shows."""
    return data._sources.schema


def declared_actions(data: Steps) -> dict[str, ActionLayout]:
    """The spec's actions, unless a wrapper has put others in their place."""
    schema = schema_of(data)
    return schema.spec.layout.actions if schema.spec and schema.has_declared_actions else {}


class Chunk:
    """Some steps, and the *states* around them: an episode of T steps has T+1. Step `t` leaves state `t`.

    `state_keys` and `step_keys` give the position of the episode and `t`. Entity observations and `declared`
    actions are ragged, in whichever form they were recorded.

    It holds `counts` steps of each of the episodes `owners`, from `first_steps` on. `read` gives a field for them.
    """

    def __init__(
        self, data: Steps, read: Callable[[str], Tree], owners: Positions, first_steps: Positions, counts: Positions
    ) -> None:
        self._data, self._schema, self._field = data, schema_of(data), cache(read)
        self.spec, self.declared = self._schema.spec, declared_actions(data)
        self._owners, self._first_steps, self._counts = owners, first_steps, counts.astype(np.int64)
        self._starts = offsets_of(self._counts + 1)[:-1]
        # A later piece of an episode starts with the state that ended the one before it.
        self._shared = (first_steps > 0).astype(np.int64)
        self._first_pieces = np.flatnonzero(first_steps == 0)
        self.begun: Positions = owners[self._first_pieces]  # the episodes that start here

    def __len__(self) -> int:
        return int(self._counts.sum())

    @cached_property
    def step_keys(self) -> tuple[Positions, Positions]:
        return self._owners.repeat(self._counts), ranges(self._first_steps, self._counts)

    @cached_property
    def state_keys(self) -> tuple[Positions, Positions]:
        counts = self._counts + 1 - self._shared
        return self._owners.repeat(counts), ranges(self._first_steps + self._shared, counts)

    @cached_property
    def _before(self) -> Positions:
        return ranges(self._starts, self._counts)

    @cached_property
    def _new(self) -> Positions | None:
        return ranges(self._starts + self._shared, self._counts + 1 - self._shared) if self._shared.any() else None

    def states(self, name: str) -> Tree:
        """The "observations" as they were recorded, the "infos" or the "ids" of each state."""
        return self._each_once(self._field(name))

    def steps(self, name: str) -> Tree:
        """The "actions" as they were recorded, the "rewards", the "discounts" or the "extras" of each step."""
        return self._field(name)

    def step_ids(self) -> Infos:
        """The ids of the state that each step leaves."""
        return take(self._field("ids"), self._before)  # type: ignore[no-any-return]

    def _each_once(self, states: Tree) -> Tree:
        if self._new is None:
            return states
        return states[: len(self._new)] if isinstance(states, Infos) and states._are_blank else take(states, self._new)

    def starts(self) -> Infos:
        """For each of `begun`, a dict with whichever it has of an id, a seed, options and metadata."""
        return self._field("starts")[self._first_pieces]  # type: ignore[no-any-return]

    def writer_metadata(self) -> list[dict[Any, Any]]:
        """The writer's metadata for each episode in `begun`. Episodes of one file share one dict."""
        return [
            source.catalog.files[file][1].metadata
            for source, numbers in self._data._sources.runs(self._data._episodes[self.begun])
            for file in source.catalog.file_numbers[source.catalog.bounds[numbers]].tolist()
        ]

    def endings(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Whether each step terminated its episode, and whether it truncated it."""
        sources, episodes = self._data._sources, self._data._episodes[self.step_keys[0]]
        flags = sources.flags[episodes] * (self.step_keys[1] + 1 == sources.lengths[episodes])
        return flags & TERMINATED != 0, flags & TRUNCATED != 0

    @cached_property
    def sat_out(self) -> NDArray[np.bool_]:
        """Whether the player sat each step out, so that the game ignored its action. See `turns.py`."""
        in_infos, in_extras = self._data._where_marks_count[self.step_keys[0]].T
        found = in_extras & are_marked(self._field("extras")) if in_extras.any() else np.zeros(len(self), bool)
        return found | (in_infos & are_marked(self._field("infos"))[self._before]) if in_infos.any() else found

    @cached_property
    def _ragged(self) -> Tree:
        return self._schema.ragged(self._field("observations"))

    @cached_property
    def observations(self) -> Tree:
        return self._each_once(self._ragged)

    @cached_property
    def context(self) -> ActionContext:
        """What the actions refer to."""
        assert self._schema.spec
        return ActionContext(self._schema.spec.layout, take(self._ragged, self._before), len(self))

    @cached_property
    def actions(self) -> Tree:
        fixed, stored = self._schema.fixed_actions, self._field("actions")
        return stored if fixed is None else fixed.unpad(stored, self.context)

    @cached_property
    def action_rows(self) -> dict[str, Array]:
        """For each `declared` action, the values of all its actors, masked where the game ignored them."""
        if self.spec and any(layout.can_skip for layout in self.declared.values()):
            rows = mask_ignored(self.spec.layout, self.actions, self.context)
        else:
            rows = {name: rows_of(self.actions[name]) for name in self.declared}
        for name, layout in self.declared.items() if self.sat_out.any() else ():
            ignored = absent_rows(rows[name]) | self.sat_out.repeat(self.actions[name].lengths if layout.actors else 1)
            values = np.ma.getdata(rows[name]).astype(np.result_type(rows[name], layout.dtype))
            values[ignored] = layout.filler()
            rows[name] = mask_rows(values, ignored)
        return rows

    @cached_property
    def features(self) -> dict[str, list[Array]]:
        """For each entity and "global", the values of its layout's `table_columns()`."""
        assert self._schema.spec
        return self._schema.spec.compile().tabulate(self.observations)


def rows_of(batch: Array | Ragged) -> Array:
    return batch.values if isinstance(batch, Ragged) else batch


def distinct(infos: Infos) -> tuple[list[dict[Any, Any]], Positions]:
    """The different dicts, each decoded once, and which of them each one is. Most envs repeat a few."""
    if infos._are_blank:
        return [{}], np.zeros(len(infos), np.int64)
    packed = infos.packed.tolist()
    numbers = {each: number for number, each in enumerate(dict.fromkeys(packed))}
    return list(Infos(np.fromiter(numbers, object))), np.fromiter(
        map(numbers.__getitem__, packed), np.int64, len(packed)
    )


def by_path(dicts: list[Any]) -> dict[KeyPath, tuple[list[int], list[Any]]]:
    """For each path to something other than a filled dict: the positions of the dicts that have it, and its values."""
    columns: dict[KeyPath, tuple[list[int], list[Any]]] = {}
    for position, each in enumerate(dicts):
        for path, value in values_by_path(each if type(each) is dict else {"value": each}):
            positions, values = columns.get(path) or columns.setdefault(path, ([], []))
            positions.append(position)
            values.append(value)
    return columns


def dotted(path: KeyPath) -> str:
    return valid_text(".".join(map(str, path)))


def valid_text(text: str) -> str:
    """Escape lone surrogates, which UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode()


def plain(value: object, depth: int = 0) -> Any:
    """Convert a value for JSON. Arrays, tuples and sets become lists, and other types that JSON lacks become text."""
    if isinstance(value, np.ndarray | np.generic):
        value = (value if value.dtype.kind not in "mM" else value.astype(str)).tolist()
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int):
        return value if value.bit_length() <= 1024 else hex(value)
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, dict) and depth < _MAX_NESTING:
        spell = str if len(set(map(str, value))) == len(value) else repr
        return {spell(key): plain(child, depth + 1) for key, child in value.items()}
    if isinstance(value, list | tuple | set | frozenset) and depth < _MAX_NESTING:
        return [plain(child, depth + 1) for child in value]
    return repr(value)


def json_text(value: object) -> str:
    return valid_text(json.dumps(plain(value), ensure_ascii=False))
