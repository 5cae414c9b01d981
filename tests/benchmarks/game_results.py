"""`python -m tests.benchmarks.game_results [GAME ...]` prints the table of results in docs/outside-games.md.

It runs that page's own `entityspec train` commands, and scores the policy at the end of each run. It takes half an
hour, so it is no part of `make bench`.
"""

import argparse
import contextlib
import importlib
import re
import shlex
import sys
import tempfile
import time
from pathlib import Path

from entityspec.cli import main as entityspec
from entityspec.collect import evaluate

PAGE = Path(__file__).parents[2] / "docs" / "outside-games.md"
EXAMPLES = PAGE.parent / "examples"
FIRST_SEED = 1_000_000


def exploitability(folder, episodes):
    from entityspec.nn import EntityPolicy

    return f"{importlib.import_module('leduc').exploitability(EntityPolicy.load(folder)):.3f}"


def share_won(folder, episodes):
    (score,) = evaluate("battle:Battle-v0", folder, episodes, opponents="random", seed=FIRST_SEED).values()
    return f"{score.wins / (2 * episodes):.1%}"


def mean_tour(folder, episodes):
    (score,) = evaluate("tsp:Tour-v0", folder, episodes, seed=FIRST_SEED, deterministic=True).values()
    return f"{-score.mean:.3f} ± {score.error:.3f}"


GAMES = {"leduc": (exploitability, None), "battle": (share_won, 200), "tsp": (mean_tour, 10_000)}


def trained(name, seed, is_brief):
    """The score, and the CPU seconds of the training."""
    (words,) = re.findall(rf"^entityspec train ({name}:.*)", PAGE.read_text("utf-8").replace("\\\n", ""), re.MULTILINE)
    (env, _, *options), (score, episodes) = shlex.split(words), GAMES[name]
    options += ["--seed", str(seed), *["--steps", "64", "--envs", "2"] * is_brief]
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        with contextlib.redirect_stdout(sys.stderr):
            entityspec(["train", env, folder, *options], standalone_mode=False)
        seconds = time.process_time() - start
        return f"{score(folder, 2 if is_brief else episodes)} in {seconds:.0f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=list(GAMES))
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--brief", action="store_true", help="take a few steps, only to see that it all runs")
    options = parser.parse_args()
    sys.path.insert(0, str(EXAMPLES))
    print("| Game |", *(f"Seed {seed} |" for seed in options.seeds))
    print("|---|" + "--:|" * len(options.seeds))
    for name in options.games:
        print(f"| {name} |", end="", flush=True)
        for seed in options.seeds:
            print(f" {trained(name, seed, options.brief)} |", end="", flush=True)
        print()


if __name__ == "__main__":
    main()
