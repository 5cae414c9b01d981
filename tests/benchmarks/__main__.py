"""`python -m tests.benchmarks [SUITE ...]` prints one Markdown table for each `bench_SUITE.py` here."""

import importlib
import sys
from pathlib import Path

from tests.benchmarks.timing import ALL_CORES, on_cores

UNITS = {"s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")], "B": [(1e6, "MB"), (1e3, "kB"), (1, "B")]}


def amount(value, unit):
    scale, name = next((step for step in UNITS[unit] if value >= step[0]), UNITS[unit][-1])
    return f"{value / scale:.3g} {name}".replace("1e+03", "1000")


def print_table(suite):
    print(f"\n### {suite}\n\n| Work | Against | Ours | Theirs | Ratio | Target |\n|---|---|--:|--:|--:|---|")
    for result in importlib.import_module(f"{__package__}.bench_{suite}").results():
        costs = " | ".join(amount(cost, result.unit) for cost in (result.ours, result.theirs))
        target = ""
        if result.target is not None:
            target = f"{result.target:.3g}x {'met' if result.ratio >= result.target else 'MISSED'}"
        against = result.against + "".join(f"; {cost / result.ours:.2f}x {name}" for name, cost in result.others)
        print(f"| {result.work} | {against} | {costs} | {result.ratio:.2f}x | {target} |", flush=True)


if __name__ == "__main__":
    every_suite = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    with on_cores({max(ALL_CORES)}):
        for name in sys.argv[1:] or every_suite:
            print_table(name)
