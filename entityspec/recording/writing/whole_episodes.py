"""Writing many whole episodes that come as columns, with no Python for each step's arrays."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from entityspec import tree
from entityspec.encoding.ragged import Ragged, offsets_of, ranges
from entityspec.errors import RecordingError, show
from entityspec.recording.format import index, steps
from entityspec.recording.format.columns import Values, as_records, pack_records
from entityspec.recording.format.values import EMPTY, Unstorable
from entityspec.recording.writing.open_file import FRAME_STEPS, PIECE_BYTES, OpenFile
from entityspec.spec.arrays import Array


class Dicts(NamedTuple):
    """Item `i` is `different[which[i]]`. Most envs repeat a few infos, and each is packed once."""

    different: Sequence[dict[Any, Any]]
    which: Array


class Episodes(NamedTuple):
    """Episodes end to end. The first four fields have a value for each, then three for each state, then each step."""

    lengths: Array
    terminated: Array
    truncated: Array
    starts: Sequence[dict[str, Any]]  # an id, and any of a seed, options and metadata
    observations: tree.Tree
    infos: Dicts | None
    ids: Dicts | None  # one for each row, which is not checked again
    actions: tree.Tree
    rewards: Array
    discounts: Array | None
    extras: Dicts | None


def add_episodes(file: OpenFile, episodes: Episodes) -> None:
    """Check and write them. Raises `RecordingError`, perhaps after some have been written."""
    try:
        file.append_frames(_frames(file, episodes))
    except Unstorable as problem:
        first, last = (show(episodes.starts[end]["id"]) for end in (0, -1))
        raise RecordingError(f"in the episodes {first} to {last}: {problem}") from None


def _records(pack: Callable[[Any], bytes], dicts: Dicts | None) -> Ragged | None:
    if dicts is None or not any(dicts.different):
        return None
    packed = [pack(each) if each else EMPTY for each in dicts.different]
    return as_records(list(map(packed.__getitem__, dicts.which.tolist())))


def _frames(file: OpenFile, episodes: Episodes) -> Iterator[Any]:
    schema, snapshots, lengths = file.schema, file.snapshots, episodes.lengths
    flags = episodes.terminated * index.TERMINATED | episodes.truncated * index.TRUNCATED
    total, discounts = int(lengths.sum()), episodes.discounts
    if discounts is not None and np.array_equal(discounts, steps.default_discounts(lengths, flags)):
        discounts = None
    states: list[Values | None] = [*schema.observations.freeze(episodes.observations, total + len(lengths))]
    states += [_records(snapshots.info, episodes.infos), _records(snapshots.ids, episodes.ids)]
    moves: list[Values | None] = [*schema.actions.freeze(episodes.actions, total)]
    moves += [snapshots.reward.column(episodes.rewards, total), discounts, _records(snapshots.extras, episodes.extras)]
    size = sum(np.asarray(each.values if isinstance(each, Ragged) else each).nbytes for each in states + moves)
    frame_steps = min(max(PIECE_BYTES * total // size, 1), FRAME_STEPS)
    table, owners = _pieces(file, episodes, flags, min(frame_steps, index.MAX_STEPS))
    starts = [snapshots.start(each["id"], *map(each.get, ("seed", "options", "metadata"))) for each in episodes.starts]
    counts = table["steps"].astype(np.int64)
    firsts = offsets_of(counts)
    for start, stop in pairwise([*np.flatnonzero(np.diff(firsts[:-1] // frame_steps, prepend=-1)), len(table)]):
        own = slice(start, stop)
        at_states, at_steps = ranges(firsts[own] + owners[own], counts[own] + 1), slice(firsts[start], firsts[stop])
        parts = [*(tree.take(each, at_states) for each in states), *(tree.take(each, at_steps) for each in moves)]
        stored: list[Any] = [
            None if part is None else leaf.store(part) for leaf, part in zip(schema.leaves, parts, strict=False)
        ]
        found = file.check(stored[: len(states) - 2], None, stored[len(states) : -3], counts[own].tolist())
        found += schema.rewards.inspect(stored[-3], int(counts[own].sum()))
        file.check.warn(found, episodes.starts[owners[start]]["id"])
        begun = [
            b"" if later else starts[owner] for owner, later in zip(owners[own], table["ordinal"][own], strict=True)
        ]
        rows = table[own].tobytes()
        yield *steps.pack(schema, rows, [*stored, pack_records(begun)]), rows, int(counts[own].sum())


def _pieces(file: OpenFile, episodes: Episodes, flags: Array, room: int) -> tuple[Array, Array]:
    """The rows of the pieces, of at most `room` steps, and the position of each one's episode."""
    counts = -(-episodes.lengths // room)
    owners, table = np.arange(len(counts)).repeat(counts), np.zeros(counts.sum(), index.PIECE)
    ordinals = table["ordinal"] = ranges(np.zeros_like(counts), counts)
    table["episode"], table["steps"] = (
        owners + file.episode_count,
        (episodes.lengths[owners] - ordinals * room).clip(max=room),
    )
    file.episode_count += len(counts)
    keys = (
        index.key_of(each["id"]) + index.split_key(each.get("metadata")).ljust(16, b"\0") for each in episodes.starts
    )
    both = np.frombuffer(b"".join(keys), "<u8").reshape(-1, 2, 2)[owners]
    table["key"], table["game"] = both[:, 0], both[:, 1]
    table["flags"][counts.cumsum() - 1] = flags
    if episodes.rewards.ndim > 1:
        table["flags"] |= index.VECTOR_REWARDS
    else:
        with np.errstate(all="ignore"):  # rewards may be infinite
            table["reward"] = np.add.reduceat(episodes.rewards.astype(np.float64), offsets_of(table["steps"])[:-1])
    return table, owners
