"""The content of a frame that holds steps: up to `MAX_STEPS` of one episode, with the observations around."""

import hashlib
import re
import struct
from collections.abc import Sequence
from types import NoneType
from typing import Any, NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray

from entityspec.errors import show
from entityspec.recording.format import frames, values
from entityspec.recording.format.description import Schema
from entityspec.recording.format.values import Unstorable
from entityspec.recording.reading.infos import EMPTY, Infos
from entityspec.recording.writing.snapshots import Row
from entityspec.tree import common_dtype

MAX_STEPS = 256
UNEVEN_REWARDS = "rewards or discounts differ in shape between episodes (filter() for one shape)"
_FLOAT64 = np.dtype(np.float64).str
_FLOAT_NAMES = {kind: np.dtype(kind).str for kind in (np.float16, np.float32, np.float64)}
_KEY_IN_HEX = re.compile("[0-9a-f]{32}")


class Piece(NamedTuple):
    """As stored. The first three have one item more than there are steps. None stands for the default."""

    observations: Any
    infos: Sequence[bytes] | None
    ids: Sequence[bytes] | None
    actions: Any
    rewards: Any
    discounts: Any
    extras: Sequence[bytes] | None
    start: bytes | None  # in an episode's first piece: a packed dict of its id, seed, options and metadata


def key_of(episode_id: str | int) -> bytes:
    """The 16 bytes that stand for an id in frame headers. An id that we made up is its key, in hex."""
    if isinstance(episode_id, str) and _KEY_IN_HEX.fullmatch(episode_id):
        return bytes.fromhex(episode_id)
    text = f"s{episode_id}" if isinstance(episode_id, str) else f"i{episode_id:x}"
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()


def pack(
    schema: Schema, rows: list[Row], reward_dtype: np.dtype[Any] | None, flags: int, start: bytes | None
) -> tuple[tuple[Any, ...], float]:
    """The fields of a `Piece`, and the sum of its rewards if they are scalars."""
    steps = len(rows) - 1
    observations, infos, ids, actions, rewards, discounts, extras = zip(*rows)  # noqa: B905
    rewards, discounts, extras = rewards[1:], discounts[1:], extras[1:]
    if reward_dtype is not None:
        rewards = _narrowed(np.array(rewards), reward_dtype)
    stored_rewards = _pack_numbers(rewards)
    piece = (
        schema.observations.pack(observations),
        None if infos[-1] == EMPTY and infos.count(EMPTY) > steps else infos,
        None if ids.count(EMPTY) > steps else ids,
        schema.actions.pack(actions[1:]),
        stored_rewards,
        _pack_discounts(discounts, flags),
        None if extras.count(EMPTY) == steps else extras,
        start,
    )
    if len(stored_rewards) > 2:
        return piece, 0.0
    return piece, sum(rewards if stored_rewards[0] is _FLOAT64 else map(float, rewards))


def _narrowed(rewards: NDArray[Any], dtype: np.dtype[Any]) -> Any:
    with np.errstate(all="ignore"):
        narrowed = rewards.astype(dtype)
    lost = np.isinf(narrowed) & ~np.isinf(rewards) if dtype.kind == "f" else narrowed != rewards
    if lost.any():
        raise Unstorable(f"reward = {show(rewards[lost][0])}: {dtype} cannot hold it (widen reward_dtype)")
    return narrowed


def _pack_numbers(snapshots: Sequence[Any]) -> list[Any]:
    """Rewards or discounts as [dtype, bytes, *the shape of one]."""
    kinds = set(map(type, snapshots))
    kind = kinds.pop() if len(kinds) == 1 else None
    if kind is float:
        return [_FLOAT64, struct.pack(f"{len(snapshots)}d", *snapshots)]
    if kind in _FLOAT_NAMES:
        return [_FLOAT_NAMES[kind], b"".join(snapshots)]
    numbers = np.array(snapshots)
    return [numbers.dtype.str, numbers.tobytes(), *numbers.shape[1:]]


def _pack_discounts(discounts: Sequence[Any], flags: int) -> list[Any] | None:
    kinds = set(map(type, discounts))
    if NoneType not in kinds:
        return _pack_numbers(discounts)
    if len(kinds) == 1:
        return None
    one = np.ones(np.shape(next(given for given in discounts if given is not None)))
    defaults = [one] * (len(discounts) - 1) + [one * (not flags & frames.TERMINATED)]
    pairs = zip(discounts, defaults, strict=True)
    return _pack_numbers([default if given is None else given for given, default in pairs])


def unpack_numbers(stored: Sequence[Any], count: int) -> NDArray[Any]:
    name, _, *shape = stored[0]
    if len(stored) > 1 and len({(part[0], *part[2:]) for part in stored}) > 1:
        parts = [unpack_numbers([part], -1) for part in stored]
        if len({part.shape[1:] for part in parts}) > 1:
            raise Unstorable(UNEVEN_REWARDS)
        return np.concatenate(parts, dtype=common_dtype(parts)).reshape(count, *parts[0].shape[1:])
    if (dtype := values.parse_dtype(name)).kind not in "biuf" or min(shape, default=1) < 0:
        raise ValueError("rewards are not numbers")
    return np.frombuffer(bytearray().join([part[1] for part in stored]), dtype).reshape(count, *shape)


def parse(content: bytes) -> Piece:
    try:  # a piece seldom has a long list, and without one it need not be walked first
        return Piece._make(msgpack.unpackb(content, max_array_len=1024, max_map_len=0))
    except ValueError:
        values.check_structure(content)
        return Piece._make(msgpack.unpackb(content))


def unpack_dicts(stored: Sequence[Any], counts: Sequence[int]) -> Infos:
    packed: list[bytes] = []
    for part, count in zip(stored, counts, strict=True):
        if part is not None and len(part) != count:
            raise ValueError("the number of infos is wrong")
        packed += part or [EMPTY] * count
    return Infos(np.fromiter(packed, object, len(packed)))


def unpack_field(name: str, schema: Schema, pieces: Sequence[Piece], steps: list[int], ended: list[bool]) -> Any:
    """One field of several pieces as one batch. `ended` says which of them terminate their episode."""
    stored = [getattr(piece, name) for piece in pieces]
    match name:
        case "observations":
            return schema.observations.unpack(stored, sum(steps) + len(steps))
        case "actions":
            return schema.actions.unpack(stored, sum(steps))
        case "infos" | "ids":
            return unpack_dicts(stored, [count + 1 for count in steps])
        case "extras":
            return unpack_dicts(stored, steps)
        case "discounts" if not any(stored):
            discounts = np.ones(sum(steps))
            discounts[np.cumsum(steps)[ended] - 1] = 0.0
            return discounts
        case "discounts":
            stored = [
                part or _pack_numbers([1.0] * (count - 1) + [0.0 if terminated else 1.0])
                for part, count, terminated in zip(stored, steps, ended, strict=True)
            ]
    return unpack_numbers(stored, sum(steps))


def unpack_start(piece: Piece) -> dict[str, Any]:
    start = {} if piece.start is None else values.unpack(piece.start)
    if not isinstance(start.get("id", 0), str | int) or type(start.get("metadata", {})) is not dict:
        raise ValueError("the episode's id or metadata has the wrong type")
    return start


def decode_all(schema: Schema, piece: Piece, steps: int) -> None:
    """Raise one of `values.MALFORMED` unless every part of the piece can be read."""
    unpack_start(piece)
    for name in Piece._fields[:-1]:
        batch = unpack_field(name, schema, [piece], [steps], [False])
        for packed in set(batch.packed) if isinstance(batch, Infos) else ():
            values.unpack(packed)
