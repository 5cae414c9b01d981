"""An episode, or as much of its start as fits, as compressed text for the page. data.js reads it back."""

import base64
import json
import zlib
from typing import NamedTuple

import numpy as np

from entityspec import tree
from entityspec.cli.viewer.columns import ColumnReader
from entityspec.encoding.ragged import Ragged
from entityspec.recording import Dataset
from entityspec.recording.reading.chunks import CHUNK_BYTES, chunks_of
from entityspec.spec.arrays import Array
from entityspec.tree import Tree

# Images can shrink a thousandfold, and the browser has to unpack them. So an episode counts as no smaller than this
# share of its unpacked size.
_MAX_COMPRESSION = 50
_MAX_UNPACKED_BYTES = 1 << 29


class Packed(NamedTuple):
    """`text` holds the first `steps` steps of an episode, and takes `cost` bytes of the page's room."""

    text: str
    steps: int
    cost: int
    unpacked_bytes: int


def pack_episode(data: Dataset, number: int, room: float) -> Packed:
    """As many steps as fit in `room` bytes. If not even the first observation does, it is packed all the same."""
    reader, parts, cost, unpacked_bytes = ColumnReader(data), [], 0, 0
    for chunk in chunks_of(data[number : number + 1], int(min(CHUNK_BYTES, max(room, 1 << 16)))):
        parts.append((reader.states(chunk), reader.steps(chunk)))
        packed = _pack(reader, *parts[-1])
        cost, unpacked_bytes = cost + packed.cost, unpacked_bytes + packed.unpacked_bytes
        if cost > 1.2 * room or unpacked_bytes > _MAX_UNPACKED_BYTES:  # parts shrink a little more when joined
            break
    states, steps = parts[0]
    if len(parts) > 1:
        states, steps = tree.concatenate(parts)
        packed = _pack(reader, states, steps)
    while packed.steps and (share := min(room / packed.cost, _MAX_UNPACKED_BYTES / packed.unpacked_bytes)) < 1:
        count = max(0, int(packed.steps * share * 0.98))
        packed = _pack(reader, tree.take(states, slice(count + 1)), tree.take(steps, slice(count)))
    return packed


def _pack(reader: ColumnReader, states: Tree, steps: Tree) -> Packed:
    """The arrays, each at a multiple of 8 bytes; then JSON that says where they are; then its start, in 4 bytes."""
    content = bytearray()

    def column(leaf: Array | Ragged | list[object]) -> object:
        if isinstance(leaf, list):
            return leaf
        if isinstance(leaf, Ragged):
            return add(leaf.values) | {"offsets": add(leaf.offsets)}
        return add(leaf)

    def add(array: Array) -> dict[str, object]:
        absent = np.ma.getmaskarray(array).reshape(len(array), -1).any(1) if np.ma.is_masked(array) else None
        stored = _narrowed(np.ma.filled(array, 0))
        content.extend(bytes(-len(content) % 8))
        place = {"dtype": stored.dtype.name, "shape": array.shape, "start": len(content)}
        content.extend(stored.astype(stored.dtype.newbyteorder("<"), copy=False).tobytes())
        return place | {"absent": None if absent is None else add(np.asarray(absent))}

    header = tree.map(column, states | steps) | {"names": reader.names(states)}
    content += json.dumps(header, separators=(",", ":")).encode() + len(content).to_bytes(4, "little")
    text = base64.b64encode(zlib.compress(content, 3)).decode()
    return Packed(text, len(steps["rewards"]), max(len(text), len(content) // _MAX_COMPRESSION), len(content))


def _narrowed(array: Array) -> Array:
    """The same integers in fewer bytes, and no float wider than JavaScript's."""
    if array.dtype.kind in "iu" and array.itemsize > 1:
        least, most = int(array.min(initial=0)), int(array.max(initial=0))
        for name in ("int8", "int16", "int32"):
            if np.iinfo(name).min <= least and most <= np.iinfo(name).max:
                return array.astype(name)
    return array.astype(np.float64) if array.itemsize > 8 or array.dtype.hasobject else array
