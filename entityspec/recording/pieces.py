"""The content of a frame that holds steps: up to `MAX_STEPS` of one episode, with the observations around."""

import hashlib
import re
import struct
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray

from entityspec.errors import show
from entityspec.recording import batches, values
from entityspec.recording.description import Schema
from entityspec.recording.infos import EMPTY, EXACT_IN_FLOAT64, Infos, promote, too_big_for_floats
from entityspec.recording.values import Misfit

MAX_STEPS = 256
UNEVEN_REWARDS = "rewards or discounts differ in shape between episodes (filter() for one shape)"
_FLOAT64 = np.dtype(np.float64).str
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


def snapshot_number(value: Any, field: str, shape: tuple[int, ...] | None) -> Any:
    """A reward or discount as a float, a NumPy scalar or an array of our own."""
    if not shape and isinstance(value, int | np.integer) and abs(int(value)) <= EXACT_IN_FLOAT64:
        return float(value) if isinstance(value, int) else value
    try:
        array = np.array(value)
    except (ValueError, TypeError, RuntimeError):
        array = np.array(None)
    if array.dtype.kind not in "biuf" or too_big_for_floats(array):
        raise Misfit(f"{field} = {show(value)}: expected a number or an array of them, exact in float64")
    if shape is not None and array.shape != shape:
        raise Misfit(f"{field} has shape {array.shape}: expected {shape}, as before")
    return array


def pack_numbers(snapshots: Sequence[Any], dtype: np.dtype[Any] | None = None) -> tuple[list[Any], float]:
    """Rewards or discounts as [dtype, bytes, *shape of one], and their sum in float64 if they are scalars."""
    if dtype is None and set(map(type, snapshots)) == {float}:
        return [_FLOAT64, struct.pack(f"{len(snapshots)}d", *snapshots)], sum(snapshots)
    numbers = np.array(snapshots)
    if dtype is not None:
        with np.errstate(all="ignore"):
            narrowed = numbers.astype(dtype)
        lost = np.isinf(narrowed) & ~np.isinf(numbers) if dtype.kind == "f" else narrowed != numbers
        if lost.any():
            raise Misfit(f"reward = {show(numbers[lost][0])}: {dtype} cannot hold it (widen reward_dtype)")
        numbers = narrowed
    total = sum(numbers.tolist()) if numbers.ndim == 1 else 0.0
    return [numbers.dtype.str, numbers.tobytes(), *numbers.shape[1:]], total


def unpack_numbers(stored: Sequence[Any], count: int) -> NDArray[Any]:
    kinds = {(part[0], *part[2:]) for part in stored}
    if len(kinds) > 1:
        parts = [unpack_numbers([part], -1) for part in stored]
        if len({part.shape[1:] for part in parts}) > 1:
            raise Misfit(UNEVEN_REWARDS)
        return promote(parts).reshape(count, *parts[0].shape[1:])
    ((name, *shape),) = kinds
    if (dtype := values.parse_dtype(name)).kind not in "biuf" or min(shape, default=1) < 0:
        raise ValueError("rewards are not numbers")
    return np.frombuffer(bytearray().join([part[1] for part in stored]), dtype).reshape(count, *shape)


def parse(content: bytes) -> Piece:
    values.check_structure(content)
    return Piece(*msgpack.unpackb(content))


def unpack_dicts(stored: Sequence[Any], counts: Sequence[int]) -> Infos:
    parts = [[EMPTY] * count if part is None else part for part, count in zip(stored, counts, strict=True)]
    if list(map(len, parts)) != list(counts):
        raise ValueError("the number of infos is wrong")
    return Infos(batches.objects(chain.from_iterable(parts), sum(counts)))


def unpack_field(name: str, schema: Schema, pieces: Sequence[Piece], steps: list[int], ended: list[bool]) -> Any:
    """One field of several pieces as one batch. `ended` says which of them terminate their episode."""
    position = Piece._fields.index(name)
    stored = [piece[position] for piece in pieces]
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
                part or pack_numbers([1.0] * (count - 1) + [0.0 if terminated else 1.0])[0]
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
