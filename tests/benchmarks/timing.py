"""Side-by-side timing. Machines are noisy, so only ratios from one interleaved run mean much."""

import time
import tracemalloc
from typing import NamedTuple


class Result(NamedTuple):
    """One row of the table. `ours` and `theirs` are costs, so the ratio is theirs over ours."""

    work: str
    against: str
    ours: float
    theirs: float
    target: float | None = None
    unit: str = "s"  # or "B", for bytes
    others: tuple[tuple[str, float], ...] = ()  # further costs to compare with, by name

    @property
    def ratio(self):
        return self.theirs / self.ours


def race(*functions, rounds=9, round_seconds=0.02):
    """The best seconds a call of each function, which take turns so that noise hits them alike."""
    repeats = [max(1, int(round_seconds / min(_time(function, 1), _time(function, 1)))) for function in functions]
    best = [float("inf")] * len(functions)
    for _ in range(rounds):
        for position, function in enumerate(functions):
            best[position] = min(best[position], _time(function, repeats[position]))
    return best


def peak_memory(function):
    """The most bytes that Python and NumPy hold at once during a call, its result included."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _time(function, repeats):
    start = time.perf_counter()
    for _ in range(repeats):
        function()
    return (time.perf_counter() - start) / repeats
