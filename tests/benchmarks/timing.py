"""Side-by-side timing. Machines are noisy, so only ratios from one interleaved run mean much."""

import os
import time
import tracemalloc
from contextlib import contextmanager
from typing import NamedTuple

ALL_CORES = os.sched_getaffinity(0)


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


def race(*functions, rounds=9, round_seconds=0.02, clock=time.process_time):
    """The best seconds a call of each function, which take turns so that noise hits them alike.

    The seconds are this process's CPU time. Give `clock=time.perf_counter` for work that spans processes, or
    waits for the disk.
    """
    once = [min(_time(function, 1, clock), _time(function, 1, clock)) for function in functions]
    repeats = [max(1, int(round_seconds / max(seconds, 1e-7))) for seconds in once]
    best = [float("inf")] * len(functions)
    for _ in range(rounds):
        for position, function in enumerate(functions):
            best[position] = min(best[position], _time(function, repeats[position], clock))
    return best


@contextmanager
def on_cores(cores):
    """Keep this thread, and the threads and processes that it starts, on these cores.

    On more than one, the idle threads of JAX and PyArrow spin, and that would count as their CPU time.
    """
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def peak_memory(function):
    """The most bytes that Python and NumPy hold at once during a call, its result included."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _time(function, repeats, clock):
    start = clock()
    for _ in range(repeats):
        function()
    return (clock() - start) / repeats
