"""What a trainer tells of each update."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from entityspec.env.entity_env import ILLEGAL_ACTIONS
from entityspec.env.record import BatchRecord
from entityspec.env.turns import SITS_OUT
from entityspec.nn.processes import gathered
from entityspec.spec.arrays import Array

_MOST_INFOS = 200  # keys may be ids, of which there is no end


class _StepsAndReturns(NamedTuple):
    steps: int
    returns: list[float]


class Progress(_StepsAndReturns):
    """After an update: the steps so far, and the returns of the episodes that ended since the update before.

    `metrics` has the other figures of the update by name, such as "entropy", "kl" and "mean_length".
    """

    metrics: dict[str, float]

    def __new__(cls, steps: int, returns: list[float], metrics: dict[str, float] | None = None) -> Self:
        progress = super().__new__(cls, steps, returns)
        progress.metrics = metrics or {}
        return progress


class Means:
    """Means by name, over everything that any process has added."""

    def __init__(self) -> None:
        self._sums: dict[str, Array] = defaultdict(lambda: np.zeros(2))

    def add(self, name: str, total: float, count: float) -> None:
        self._sums[name] += total, count

    def take(self) -> dict[str, float]:
        """The means of what was added since the last call."""
        whole = Means()
        for sums in gathered(dict(self._sums)):
            for name, pair in sums.items():
                whole.add(name, *pair)
        self._sums.clear()
        return {name: float(total / count) for name, (total, count) in whole._sums.items() if count}


class Episodes:
    """Adds up the rewards, lengths and numeric infos of the slots that learn."""

    def __init__(self, size: int, means: Means) -> None:
        self._totals, self._lengths, self._means = np.zeros(size), np.zeros(size, np.int64), means
        self._returns: list[float] = []
        self._paths: set[str] = set()

    def add(self, record: BatchRecord, learns: Array) -> None:
        ended = record.ended
        self._totals += record.rewards
        self._lengths += record.acted
        self._means.add("illegal_actions", 0, record.acted.sum())
        self._add_infos("info", record.states.infos, record.moved & ~ended, learns)
        if ended.any():
            last = record.finals or record.states
            for path in ("info", "final_info"):
                self._add_infos(path, last.infos, ended[last.numbers], learns[last.numbers])
            self._returns += self._totals[counted := ended & learns].tolist()
            self._means.add("mean_length", self._lengths[counted].sum(), counted.sum())
            self._totals[ended] = self._lengths[ended] = 0

    def _add_infos(self, path: str, infos: Mapping[str, object], chosen: Array, learns: Array) -> None:
        for key, column in infos.items():
            if not isinstance(present := infos.get(f"_{key}"), np.ndarray) or key == SITS_OUT:
                continue
            if key == ILLEGAL_ACTIONS:  # those of opponents count too
                self._means.add(key, (present & chosen).sum() * (path == "info"), 0)
            elif isinstance(column, Mapping):
                self._add_infos(f"{path}/{key}", column, chosen, learns)
            elif isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "biuf":
                if len(self._paths) < _MOST_INFOS:
                    self._paths.add(f"{path}/{key}")
                if f"{path}/{key}" in self._paths:
                    values = column[present & chosen & learns]
                    self._means.add(f"{path}/{key}", values.sum(dtype=float), len(values))

    def take_returns(self) -> list[float]:
        """The returns of the episodes that have ended in any process since the last call."""
        returns, self._returns = self._returns, []
        return [each for part in gathered(returns) for each in part]
