"""Weights for prioritised sampling, in a tree of sums."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from entityspec.errors import RecordingError, show
from entityspec.recording.reading.catalog import Positions
from entityspec.spec.arrays import Array, as_array, extremes

# A level costs a few NumPy calls whatever its width, so the tree is wide and shallow.
_BRANCHES = 16
_MAX_TOP = 4096
_RUNNING_SUMS = np.triu(np.ones((_BRANCHES, _BRANCHES)))  # a product with it is several times as fast as `cumsum`
_ONES = np.ones(_BRANCHES)


class Priorities:
    """A weight for each step of a dataset, for `sample(weights=...)`. Get and set them by position, as in an array.

    An array of weights is read whole for every batch. Here a draw and an update cost about the same at any size.
    """

    def __init__(self, size: int, initial: ArrayLike, sat_out: NDArray[np.bool_] | None) -> None:
        self._size, self._sat_out, self._levels = size, sat_out, list[Array]()
        while not self._levels or len(self._levels[-1]) > _MAX_TOP:
            self._levels.append(np.zeros(-(-size // _BRANCHES) * _BRANCHES))
            size = len(self._levels[-1]) // _BRANCHES
        self[:] = initial

    def __len__(self) -> int:
        return self._size

    @property
    def total(self) -> float:
        """The sum of all weights. A step is drawn with the probability `priorities[position] / priorities.total`."""
        return float(self._levels[-1].sum())

    def __getitem__(self, positions: ArrayLike | slice) -> Array:
        return self._levels[0][: self._size][self._index(positions)]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._levels[0][: self._size], dtype)

    def _index(self, positions: ArrayLike | slice) -> Array:
        index = np.arange(*positions.indices(self._size)) if isinstance(positions, slice) else as_array(positions)
        return index if index.size else index.astype(np.int64)

    def __setitem__(self, positions: ArrayLike | slice, weights: ArrayLike) -> None:
        given, own = as_array(weights), self._levels[0][: self._size]
        least, most = extremes(given) if given.size and given.dtype.kind in "biuf" else (-given.size, 0)
        if not 0 <= least <= most < np.inf:
            raise RecordingError(f"priorities = {show(weights)}: expected finite numbers, none below 0")
        chosen = self._index(positions)
        try:
            own[chosen] = given
        except ValueError:
            raise RecordingError(
                f"priorities of shape {given.shape}: expected one number, or {own[chosen].shape} for these positions"
            ) from None
        nodes = np.flatnonzero(chosen) if chosen.dtype == bool else chosen.ravel().astype(np.int64) % max(self._size, 1)
        if self._sat_out is not None:
            own[nodes[self._sat_out[nodes]]] = 0
        for below, level in pairwise(self._levels):
            children = below.reshape(-1, _BRANCHES)
            nodes = nodes // _BRANCHES if len(nodes) < len(children) else np.arange(len(children))
            level[nodes] = children.take(nodes, 0) @ _ONES  # summed afresh, so that rounding never adds up

    def draw(self, count: int, rng: np.random.Generator) -> Positions:
        """The positions of `count` steps, with replacement."""
        sums, shares = self._levels[-1].cumsum(), rng.random((len(self._levels), count))
        if not 0 < sums[-1] < np.inf:
            raise RecordingError(f"the priorities add up to {sums[-1]}: expected a finite sum above 0")
        nodes: Positions = sums.searchsorted(shares[0] * sums[-1], "right")
        for level, share in zip(self._levels[-2::-1], shares[1:], strict=True):
            sums = level.reshape(-1, _BRANCHES).take(nodes, 0) @ _RUNNING_SUMS
            nodes = nodes * _BRANCHES + (sums > (share * sums[:, -1])[:, None]).argmax(axis=1)
        return nodes

    def __repr__(self) -> str:
        return f"<Priorities of {self._size:,} steps, in total {self.total:g}>"
