"""Which distributions differ between two datasets, and whether chance could explain it.

The steps of a game depend on each other, so a test that counted steps would find drift everywhere. This one deals
whole games to the two sides at random, many times over, and sees how often that gives as large a distance.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from attrs import frozen

from entityspec.errors import RecordingError, show
from entityspec.recording.reading.catalog import Catalog
from entityspec.recording.reading.measuring import Distributions, Key, Series, series_of
from entityspec.recording.reading.renamed import NewNames
from entityspec.recording.reading.statistics import Distribution
from entityspec.spec.arrays import Array
from entityspec.spec.features.base import TableColumn
from entityspec.spec.html_tables import html_table

if TYPE_CHECKING:
    from entityspec.recording.reading.dataset import Dataset

_FALSE_ALARMS = 0.002  # the share of comparisons of one policy with itself in which anything counts as moved
_DEALS = 2000
_MAX_GAMES = 1000  # of each side, for the test. Distances are of all games.
_MAX_COUNTS = 1 << 23  # in the bins of those games
_MAX_BINS = 64

SHIFT_HEADER = ["distribution", "kind", "distance", "p-value", "clear", "here", "there"]

_Name = tuple[Key, int | None]  # with the position of a vector's element


class Shift(NamedTuple):
    """How far one distribution moved, from 0 to 1: about the share of its values that would have to change.

    `kind` is "feature", "rows", "action", "reward" or "episode". `p_value` is the chance that two samples of one
    policy differ so clearly in this or in anything else that was compared.
    """

    kind: str
    name: str
    distance: float
    p_value: float
    here: Distribution
    there: Distribution

    @property
    def is_clear(self) -> bool:
        """Whether chance is an unlikely cause: `p_value` is at most 0.002."""
        return self.p_value <= _FALSE_ALARMS

    def _row(self) -> tuple[str, ...]:
        """A row under `SHIFT_HEADER`. Each side has its mean and spread, or the labels whose shares changed most."""
        sides, words = (self.here, self.there), []
        shares = [{str(label): count / each.count for label, count in each.counts.items()} for each in sides]
        labels = sorted(
            shares[0] | shares[1], key=lambda label: -abs(shares[0].get(label, 0) - shares[1].get(label, 0))
        )
        for each, own in zip(sides, shares, strict=True):
            if _are_numbers(*sides):
                parts = [f"mean {each.mean:.4g}, std {each.std:.3g}" if each.count else "no values"]
            else:
                parts = [f"{label} {own.get(label, 0):.0%}" for label in labels[:3]]
            if self.kind == "feature" and each.absent:
                parts.append(f"{each.absent:,} absent")
            words.append(", ".join(parts))
        return self.name, self.kind, f"{self.distance:.2f}", f"{self.p_value:.4f}", "yes" * self.is_clear, *words


@frozen(eq=False)
class Drift:
    """What `Dataset.drift` gives. `shifts` has the clear ones first, and the largest first among each.

    `only_here` and `only_there` name what the other dataset lacks. `games` counts the games of each, where an episode
    with no other players is a game.
    """

    shifts: list[Shift]
    only_here: list[str]
    only_there: list[str]
    games: tuple[int, int]

    def moved(self, threshold: float = 0.1) -> list[Shift]:
        """The clear shifts whose distance is above `threshold`. Raises `RecordingError` for too few games to tell."""
        if not 0 <= threshold < 1:
            raise RecordingError(f"threshold = {show(threshold)}: expected a distance from 0 up to 1, such as 0.1")
        if not self.has_enough_games:
            raise RecordingError(
                f"{self.games[0]} and {self.games[1]} games are too few to tell drift from chance (record 7 or more "
                "of each)"
            )
        return [shift for shift in self.shifts if shift.is_clear and shift.distance > threshold]

    def _repr_html_(self) -> str:
        caption = f"Drift of {self.games[0]:,} games against {self.games[1]:,}"
        return html_table(caption, SHIFT_HEADER, [shift._row() for shift in self.shifts[:15]], len(self.shifts))

    @property
    def has_enough_games(self) -> bool:
        """Whether any shift could be clear."""
        return math.comb(sum(self.games), min(*self.games, 20)) >= _DEALS


def compare(here: Dataset, there: Dataset) -> Drift:
    rng = np.random.default_rng(0)
    # Only the older side has anything to rename. Where each spec renames what the other does not, `here` is the newer.
    theirs = _Side(there, names := NewNames(there.entity_spec, here.entity_spec))
    ours = _Side(here, NewNames(None if names else here.entity_spec, there.entity_spec))
    bins = {
        name: _Bins(each, other, name[0].kind == "feature", _rounding(name[0], here, there))
        for name, each in ours.found.items()
        if (other := theirs.found.get(name)) is not None and _is_comparable(each, other)
    }
    distances = {name: float(each.distance(each.totals(0), each.totals(1))) for name, each in bins.items()}
    most = min(_MAX_GAMES, max(100, _MAX_COUNTS // sum(each.size for each in bins.values())))
    tables = ours.count_by_game(bins, 0, most, rng), theirs.count_by_game(bins, 1, most, rng)
    p_values = _p_values(bins, *tables, rng)
    shifts = [
        Shift(name[0].kind, _text(name), distances[name], p_value, *each.sides)
        for (name, each), p_value in zip(bins.items(), p_values, strict=True)
    ]
    shifts.sort(key=lambda shift: (not shift.is_clear, -shift.distance))
    only_here, only_there = ([_text(name) for name in side.found if name not in bins] for side in (ours, theirs))
    return Drift(shifts, only_here, only_there, (ours.game_count, theirs.game_count))


def _text(name: _Name) -> str:
    return str(name[0]) + ("" if name[1] is None else f"[{name[1]}]")


def _are_numbers(*sides: Distribution) -> bool:
    return all(isinstance(each.labels, range | None) for each in sides)


def _is_comparable(first: Distribution, second: Distribution) -> bool:
    return _are_numbers(first, second) or None not in (first.labels, second.labels)


def _rounding(key: Key, *datasets: Dataset) -> float:
    """By what share of its size one number may come back differently from two specs or dtypes."""
    dtypes = [each.entity_spec.dtype if key.owner and each.entity_spec else np.dtype(np.float32) for each in datasets]
    return max((2 * float(np.finfo(dtype).eps) for dtype in dtypes if dtype.kind == "f"), default=0)


class _Side:
    """One dataset: the distribution of each thing in it, and which game each episode is of."""

    def __init__(self, data: Dataset, names: NewNames) -> None:
        data._some_steps()
        self._data, self._names, found = data, names, Distributions()
        found.add(self._series(data))
        self.found: dict[_Name, Distribution] = {}
        for key, whole in found.items():
            for position, each in enumerate(whole.elements) if whole.elements else [(None, whole)]:
                self.found[key, position] = each
        keys = data._sources.for_each(data._episodes, Catalog.split_keys).view("V16").ravel()
        games, self._games = np.unique(keys, return_inverse=True)
        self.game_count = len(games)

    def _series(self, view: Dataset) -> Iterator[tuple[Key, Series]]:
        yield from self._names(chain.from_iterable(map(series_of, view._chunks())))
        complete = np.flatnonzero(view.complete)
        for name, values in (("return", view[complete].returns), ("length", np.diff(view._step_offsets)[complete])):
            if len(values):
                yield Key("episode", "", name), Series(TableColumn(name, values.shape[1:]), None, values, complete)

    def count_by_game(
        self, bins: dict[_Name, _Bins], side: int, most: int, rng: np.random.Generator
    ) -> dict[_Name, Array]:
        """For at most `most` games, how many of their values fall into each bin."""
        rows = rng.permutation(self.game_count)[self._games]
        chosen, count = np.flatnonzero(rows < most), min(self.game_count, most)
        view, rows = self._data[chosen], rows[chosen]
        tables = {name: np.zeros((count, each.size)) for name, each in bins.items()}
        for key, series in self._series(view):
            games = rows[series.episodes].repeat(1 if series.lengths is None else series.lengths)
            parts = [(None, series.values)] if (key, None) in self.found else enumerate(series.values.T)
            for position, values in parts:
                if (name := (key, position)) in bins and len(values):
                    cells = bins[name].place(values, side).reshape(len(values), -1) + games[:, None] * bins[name].size
                    tables[name] += np.bincount(cells.ravel(), minlength=tables[name].size).reshape(count, -1)
        return tables


class _Bins:
    """The bins of one thing, the same for both datasets. The first is for absent values, and the last for NaN."""

    def __init__(self, here: Distribution, there: Distribution, counts_absent: bool, rounding: float) -> None:
        self.sides, self._counts_absent = (here, there), counts_absent
        self._is_ordered = _are_numbers(here, there)
        if self._is_ordered:
            self._edges = _edges(self.sides, rounding)
            self.size = len(self._edges) + 3
        else:
            # Labels are matched by name. Many of them share bins, with the commonest apart.
            totals, texts = Counter[str](), [list(map(str, each._labels_seen)) for each in self.sides]
            for each in self.sides:
                totals.update({str(label): count for label, count in each.counts.items()})
            places = {text: rank % _MAX_BINS for rank, (text, _) in enumerate(totals.most_common())}
            self._places = [np.array([*map(places.get, own), 0]) for own in texts]
            self.size = min(len(places), _MAX_BINS) + 2

    def place(self, values: Array, side: int) -> Array:
        """The bin of each number, or position among the labels."""
        given, labels = np.ma.getdata(values), self.sides[side].labels
        if self._is_ordered:
            numbers = given.astype(np.float64) + (labels.start if isinstance(labels, range) else 0)
            bins = np.where(np.isnan(numbers), self.size - 2, self._edges.searchsorted(numbers))
        else:
            bins = self._places[side][self.sides[side]._values.searchsorted(given)]
        return np.where(np.ma.getmask(values), 0, bins + 1)

    def totals(self, side: int) -> Array:
        found = self.sides[side]
        counts = np.bincount(self.place(found._values, side), found._weights, self.size).astype(np.float64)
        counts[0], counts[-1] = found.absent * math.prod(found.column.shape), counts[-1] + found.nan
        return counts

    def distance(self, first: Array, second: Array) -> Array:
        """Kolmogorov-Smirnov for numbers and total variation for labels. It is 0 if one side has no values."""
        first, second = (counts[..., 0 if self._counts_absent else 1 :] for counts in (first, second))
        with np.errstate(invalid="ignore"):
            gaps = np.nan_to_num(first / first.sum(-1, keepdims=True) - second / second.sum(-1, keepdims=True))
        found: Array = abs(gaps.cumsum(-1)).max(-1) if self._is_ordered else abs(gaps).sum(-1) / 2
        return found


@np.errstate(all="ignore")  # values may be huge or infinite
def _edges(sides: tuple[Distribution, Distribution], rounding: float) -> Array:
    """Each bin ends just past a quantile of one side, so that rounding does not part a value from itself."""
    edges = [each.quantile(np.linspace(0, 1, _MAX_BINS // 2)) for each in sides if each.count]
    found = np.unique(np.concatenate([[], *edges]))
    # A normalised number is rounded by the size of its bounds, and others by their own.
    ends = [end for each in sides for end in (each.column.low, each.column.high) if math.isfinite(end)]
    slack = rounding * np.maximum(abs(found), min(max(map(abs, ends), default=0), abs(found).max(initial=0) * 16))
    return np.sort(found + np.nan_to_num(slack, posinf=0))


def _p_values(
    bins: dict[_Name, _Bins], ours: dict[_Name, Array], theirs: dict[_Name, Array], rng: np.random.Generator
) -> list[float]:
    """The share of deals in which anything stands out from its usual distance as far as each did in the real one."""
    counts = [len(next(iter(side.values()))) for side in (ours, theirs)]
    deals = np.tile(np.repeat([1.0, 0.0], counts), (_DEALS, 1))
    deals[1:] = rng.permuted(deals[1:], axis=1)
    scores = np.zeros((len(bins), _DEALS))
    for score, (name, each) in zip(scores, bins.items(), strict=True):
        table = np.concatenate([ours[name], theirs[name]])
        dealt = deals @ table
        distances = each.distance(dealt, table.sum(axis=0) - dealt)
        score[:] = (distances - distances.mean()) / (distances.std() + 1e-9)
    return (scores.max(axis=0) >= scores[:, :1] - 1e-9).mean(axis=1).tolist()  # type: ignore[no-any-return]
