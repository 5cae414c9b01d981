"""Summaries of many values, which take a dataset part by part in bounded memory."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from attrs import frozen
from numpy.typing import ArrayLike

from entityspec import tree
from entityspec.errors import RecordingError
from entityspec.spec.arrays import Array, absent_rows, extremes
from entityspec.spec.features.base import TableColumn
from entityspec.spec.html_tables import html_table

_MAX_EXACT = 4096  # different numbers in a distribution
_RANKS = 1024  # of more numbers, those at this many evenly spaced ranks stay exact
_MAX_ELEMENTS = 512  # of a vector whose elements are also measured one by one
_MAX_BINCOUNT = 1 << 16
_NARROW = 64  # columns, below which NumPy is much quicker along the rows of a transposed copy


@frozen(eq=False)
class Statistics:
    """Those of `count` items or entity rows, as they are stored. Each array has the shape of one item or row.

    `present` counts the values behind each element, which are fewer where an optional feature is absent. The other
    arrays are float64, and NaN where there is no value. `std` divides by `present`. `columns` names the columns of
    an entity's array, or of the globals.
    """

    count: int
    mean: Array
    std: Array
    min: Array
    max: Array
    present: Array
    columns: tuple[str, ...] = ()

    @classmethod
    def of(cls, rows: Array, columns: tuple[str, ...] = ()) -> Statistics:
        """The statistics of an array, along its first axis."""
        shape = rows.shape[1:]
        found = np.full((4, math.prod(shape)), np.nan)
        if rows.size:
            values = rows.reshape(len(rows), -1).T.astype(np.float64, "C" if found.shape[1] < _NARROW else "K")
            found[0], found[2], found[3] = values.mean(axis=1), values.min(axis=1), values.max(axis=1)
            values -= found[0, :, None]
            found[1] = np.sqrt(np.einsum("ij,ij->i", values, values) / len(rows))
        mean, std, least, most = (each.reshape(shape) for each in found)
        return cls(len(rows), mean, std, least, most, np.full(shape, len(rows)), columns)

    def merged(self, other: Statistics) -> Statistics:
        """The statistics of the values of both."""
        mean, std = _pooled(self.present, self.mean, self.std, other.present, other.mean, other.std)
        both = mean, std, np.minimum(self.min, other.min), np.maximum(self.max, other.max)
        alone = np.where(self.present, self._arrays(), other._arrays())
        mean, std, least, most = np.where(np.minimum(self.present, other.present), both, alone)
        return Statistics(self.count + other.count, mean, std, least, most, self.present + other.present, self.columns)

    def _arrays(self) -> tuple[Array, ...]:
        return self.mean, self.std, self.min, self.max


def _pooled(count: Any, mean: Any, std: Any, other_count: Any, other_mean: Any, other_std: Any) -> tuple[Any, Any]:
    """Combine deviations from the two means, which stays accurate where sums of squares would cancel."""
    share = other_count / (count + other_count)
    spread = (1 - share) * (np.square(std) + share * np.square(other_mean - mean)) + share * np.square(other_std)
    return np.where(mean == other_mean, mean, (1 - share) * mean + share * other_mean), np.sqrt(spread)


class Distribution:
    """The values of one feature or action, in the units and labels that the game uses.

    `count`, `mean`, `std`, `min` and `max` are exact. They leave out the `nan` values that are NaN, and the `absent`
    rows in which an optional feature had no value or the game ignored an action. `illegal` counts the choices that
    were masked out. Labels other than consecutive integers have `counts`, and NaN for the rest.

    The elements of an array are counted together. A vector of up to 512 also has `elements`, with a distribution
    for each. Quantiles and histograms are exact up to 4,096 different numbers, and beyond that are off by about
    0.1% of the count.
    """

    def __init__(self, column: TableColumn, labels: Sequence[Any] | None = None) -> None:
        self.column, self.labels = column, labels
        self.count = self.absent = self.nan = self.illegal = 0
        self.mean = self.std = self.min = self.max = math.nan
        size = column.shape[0] if len(column.shape) == 1 and 1 < column.shape[0] <= _MAX_ELEMENTS else 0
        self.elements = [Distribution(column._replace(shape=()), labels) for _ in range(size)]
        # Rising numbers, or positions among the labels, and how many values each stands for.
        self._values: Array = np.empty(0, np.float64 if labels is None else np.int64)
        self._weights: Array = np.empty(0, np.int64)

    def add(self, rows: Array) -> None:
        """Count more rows, of numbers or of positions among the labels. Masked rows are absent."""
        if isinstance(rows, np.ma.MaskedArray):
            absent = absent_rows(rows)
            rows = np.ma.getdata(rows)[~absent]
            for each in (self, *self.elements):
                each.absent += len(absent) - len(rows)
        with np.errstate(all="ignore"):  # values may be infinite
            if not self.elements:
                self._add_numbers(rows.ravel())
                return
            for each, column in zip(self.elements, np.ascontiguousarray(rows.T), strict=True):
                each._add_numbers(column)
            self.count, self.nan = 0, sum(each.nan for each in self.elements)
            for each in self.elements:
                self._add_moments(each.count, each.mean, each.std, each.min, each.max)
            self._keep([each._values for each in self.elements], [each._weights for each in self.elements])

    def _add_numbers(self, numbers: Array) -> None:
        values, weights = _tally(numbers)
        count = len(values) if weights is None else int(weights.sum())
        self.nan += len(numbers) - count
        if not count:
            return
        if isinstance(self.labels, range | None):
            first, least, most = self.labels.start if self.labels else 0, values.item(0), values.item(-1)
            deviations = values.astype(np.float64)
            mean = float(np.average(deviations, weights=weights)) if least < most else least
            deviations -= mean
            squares = deviations @ (deviations if weights is None else deviations * weights)
            self._add_moments(count, first + mean, math.sqrt(squares / count), first + least, first + most)
        else:
            self.count += count
        if self.labels is None:
            values, weights = _condensed(values, weights)
        weights = np.ones(count, np.int64) if weights is None else weights
        self._keep([self._values, values.astype(self._values.dtype)], [self._weights, weights])

    def _add_moments(self, count: int, mean: float, std: float, least: float, most: float) -> None:
        if count:
            if self.count:
                mean, std = _pooled(self.count, self.mean, self.std, count, mean, std)
                least, most = min(self.min, least), max(self.max, most)
            self.count, self.mean, self.std, self.min, self.max = (
                self.count + count,
                float(mean),
                float(std),
                least,
                most,
            )

    def _keep(self, values: list[Array], weights: list[Array]) -> None:
        self._values, which = np.unique(np.concatenate(values), return_inverse=True)
        self._weights = np.bincount(which, np.concatenate(weights)).astype(np.int64)
        if self.labels is None:
            self._values, self._weights = _condensed(self._values, self._weights)

    @property
    def counts(self) -> dict[Any, int]:
        """How often each label occurs, the commonest first. It is empty for numbers that are no labels."""
        counts = Counter[Any]()  # renaming can give several positions one label
        for label, count in zip(self._labels_seen, self._weights.tolist(), strict=False):
            counts[label] += count
        return dict(counts.most_common())

    @property
    def _labels_seen(self) -> list[Any]:
        if (labels := self.labels) is None:
            return []
        # A `Writer` only warns of an action that lies outside its space.
        return [labels[position] if 0 <= position < len(labels) else position for position in self._values.tolist()]

    @property
    def _numbers(self) -> Array:
        if self.labels is None:
            return self._values
        return self._values + float(self.labels.start if isinstance(self.labels, range) else math.nan)

    def quantile(self, shares: ArrayLike) -> float | Array:
        """For a share from 0 to 1, or for each of several, the least value that so many values do not exceed."""
        wanted = np.asarray(shares, np.float64)
        if not ((wanted >= 0) & (wanted <= 1)).all():
            raise RecordingError(f"quantile({wanted}): expected shares from 0 to 1, such as 0.5 for the median")
        if not self.count:
            return wanted * math.nan
        found: Array = self._numbers[self._weights.cumsum().searchsorted(wanted * self.count)]
        return found

    def histogram(self, bins: int = 10) -> tuple[Array, Array]:
        """The counts and the edges of bins of one width over the finite values, as `numpy.histogram` gives them.

        Whole numbers get bins of a whole width, so there may be fewer than `bins`.
        """
        is_finite = np.isfinite(self._numbers)
        values, weights = self._numbers[is_finite], self._weights[is_finite]
        if not len(values):
            return weights, values
        least, most = values.item(0), values.item(-1)
        if max(-least, most) < 2**52 and (values == values.round()).all():
            width = math.ceil((most - least + 1) / bins)
            edges = np.arange(least - 0.5, most + width, width)
        else:
            shares = np.linspace(0, 1, bins + 1 if least < most else 2)
            edges = np.maximum.accumulate(least * (1 - shares) + most * shares)  # `most - least` could overflow
        counts = np.bincount(edges[1:-1].searchsorted(values, "right"), weights, len(edges) - 1)
        return counts.astype(np.int64), edges

    def __repr__(self) -> str:
        if self.labels is None:
            return f"<Distribution of {self.count:,} from {self.min:g} to {self.max:g}, mean {self.mean:g}>"
        return f"<Distribution of {self.count:,}, commonest {list(self.counts)[:5]}>"


def _tally(numbers: Array) -> tuple[Array, Array | None]:
    """The numbers other than NaN in rising order, and how often each occurs. Of very many, repeats stay instead."""
    if numbers.dtype.kind in "biu" and len(numbers):
        least, most = extremes(numbers)
        if least >= 0 and most < _MAX_BINCOUNT:
            counts = np.bincount(numbers.astype(np.intp, copy=False))
            return counts.nonzero()[0], counts[counts > 0]
    values = np.sort(numbers.astype(np.float32) if numbers.dtype.char == "e" else numbers)  # float16 is slow
    if values.dtype.kind == "f":
        values = values[: values.searchsorted(values.dtype.type(np.nan))]
    is_new = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_new[1:])
    if np.count_nonzero(is_new) > _MAX_EXACT:
        return values, None
    starts = is_new.nonzero()[0]
    return values[starts], np.diff(starts, append=len(values))


def _condensed(values: Array, weights: Array | None) -> tuple[Array, Array]:
    """Of too many rising numbers, those at evenly spaced ranks, and the mean of each stretch between two of them."""
    if weights is not None and len(values) <= _MAX_EXACT:
        return values, weights
    ranks = np.linspace(0, (len(values) if weights is None else weights.sum()) - 1, _RANKS).astype(np.int64)
    kept = values[ranks if weights is None else weights.cumsum().searchsorted(ranks, "right")]
    bounds = np.sort(np.append(values.searchsorted(kept), values.searchsorted(kept, "right")))
    starts, stops = (each[np.diff(bounds) > 0] for each in (bounds[:-1], bounds[1:]))
    totals = stops - starts if weights is None else np.add.reduceat(weights, starts)
    means = np.add.reduceat(values if weights is None else values * weights, starts, dtype=np.float64) / totals
    return means.clip(values[starts], values[stops - 1]), totals


class _Trees(NamedTuple):
    observations: tree.Tree
    actions: tree.Tree
    rewards: Statistics


class DatasetStatistics(_Trees):
    """What `Dataset.statistics` gives. As a tuple it is `(observations, actions, rewards)`.

    Those three are for normalising. They have the structure of a ragged batch, and their leaves are `Statistics`,
    or None for what is not numbers. The dicts below are for people, and hold a `Distribution` under each name.
    """

    features: dict[str, Distribution]
    """Under "unit.health" or "global.tick". With no spec, under "observation" or "observation.key"."""
    rows: dict[str, Distribution]
    """The number of each entity's rows in an observation."""
    decisions: dict[str, Distribution]
    """Under each action's name. Actions that no spec declares are under "action" or "action.key"."""

    def _repr_html_(self) -> str:
        rows = []
        for kind, named in (("rows", self.rows), ("feature", self.features), ("action", self.decisions)):
            for name, each in named.items():
                numbers = ("",) * 4 if math.isnan(each.min) else (each.mean, each.std, each.min, each.max)
                common = [f"{label} ({count / each.count:.0%})" for label, count in islice(each.counts.items(), 3)]
                rows.append((name, kind, each.count, *numbers, ", ".join(common)))
        return html_table("Statistics", ["", "kind", "count", "mean", "std", "min", "max", "commonest"], rows)
