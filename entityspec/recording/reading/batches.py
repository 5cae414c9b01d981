"""Operations on batches: dicts and tuples whose leaves are arrays, `Ragged`, lists or `Infos`."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from entityspec import tree
from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.recording.reading.infos import Infos, promote


def map_leaves(function: Callable[..., Any], *batches: Any) -> Any:
    """Call `function` on the leaves that stand in the same place in each batch."""
    first = batches[0]
    if isinstance(first, dict):
        return {key: map_leaves(function, *[batch[key] for batch in batches]) for key in first}
    if isinstance(first, tuple):
        return tuple(map_leaves(function, *children) for children in zip(*batches, strict=True))
    return function(*batches)


def take(batch: Any, positions: NDArray[np.int64]) -> Any:
    """A copy of the items at `positions`."""

    def take_leaf(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return leaf.take(positions, axis=0)
        if isinstance(leaf, list):
            return [tree.copy(leaf[position]) for position in positions.tolist()]
        return leaf[positions]

    return map_leaves(take_leaf, batch)


def concatenate(batches: Sequence[Any]) -> Any:
    def join_leaves(*leaves: Any) -> Any:
        if isinstance(leaves[0], np.ndarray):
            return promote(leaves)
        if isinstance(leaves[0], Ragged):
            lengths = np.concatenate([leaf.lengths for leaf in leaves])
            return Ragged.unchecked(promote([leaf.values for leaf in leaves]), offsets_of(lengths))
        if isinstance(leaves[0], Infos):
            return Infos(np.concatenate([leaf.packed for leaf in leaves]))
        return list(chain.from_iterable(leaves))

    return map_leaves(join_leaves, *batches)


def fold(batch: Any, count: int, length: int) -> Any:
    """Split the first axis of arrays and infos in two."""

    def fold_leaf(leaf: Any) -> Any:
        if isinstance(leaf, Infos):
            return Infos(fold_leaf(leaf.packed))
        return leaf.reshape(count, length, *leaf.shape[1:]) if isinstance(leaf, np.ndarray) else leaf

    return map_leaves(fold_leaf, batch)


def ranges(starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """`arange(start, start + length)` for each pair, end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
