"""The count, mean, deviation and range of each feature, for normalising."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from attrs import frozen

from entityspec import tree
from entityspec.encoding.ragged import Ragged
from entityspec.spec.arrays import Array, absent_rows


@frozen(eq=False)
class Statistics:
    """Those of `count` items or entity rows. Each array is float64, and has the shape of one item or row.

    `std` divides by `count`. With a count of 0 the arrays are NaN.
    """

    count: int
    mean: Array
    std: Array
    min: Array
    max: Array


class DatasetStatistics(NamedTuple):
    """Trees with the structure of a batch, whose leaves are `Statistics`, or None for what is not numbers."""

    observations: tree.Tree
    actions: tree.Tree
    rewards: Statistics


def statistics_of(parts: Iterable[tree.Tree]) -> tree.Tree:
    """The statistics of each leaf, over one or more batches."""
    total = None
    with np.errstate(all="ignore"):  # values may be infinite
        for part in parts:
            measured = tree.map(_measure, part)
            total = measured if total is None else tree.map(_merge, total, measured)
    return total


def without_masked(rows: Array) -> Array:
    return np.ma.getdata(rows)[~absent_rows(rows)]


def _measure(leaf: Array | Ragged | list[object]) -> Statistics | None:
    if isinstance(leaf, list):
        return None
    rows = leaf.values if isinstance(leaf, Ragged) else leaf
    if not len(rows):
        return Statistics(0, *np.full((4, *rows.shape[1:]), np.nan))
    least, most = np.array([rows.min(axis=0), rows.max(axis=0)], np.float64)
    deviations = rows.astype(np.float64)
    mean = deviations.mean(axis=0)
    deviations -= mean
    return Statistics(len(rows), mean, np.sqrt(np.square(deviations, out=deviations).mean(axis=0)), least, most)


def _merge(first: Statistics, second: Statistics) -> Statistics:
    """Combine deviations from the two means, which stays accurate where sums of squares would cancel."""
    if not (first.count and second.count):
        return first if first.count else second
    count = first.count + second.count
    share = second.count / count
    variance = (
        (1 - share) * first.std**2 + share * second.std**2 + share * (1 - share) * (second.mean - first.mean) ** 2
    )
    mean = (1 - share) * first.mean + share * second.mean
    return Statistics(
        count, mean, np.sqrt(variance), np.minimum(first.min, second.min), np.maximum(first.max, second.max)
    )
