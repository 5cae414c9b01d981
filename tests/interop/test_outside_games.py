"""The wrappers of Leduc poker, a battle and a round trip play the real games, and train as the manual says."""

import itertools
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest

from entityspec.collect import evaluate
from entityspec.testing import check_env
from tests.benchmarks.game_results import EXAMPLES, GAMES, PAGE

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*Overriding environment")]


def example(name, package):
    pytest.importorskip(package)
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.mark.parametrize("name", GAMES)
def test_the_manual_shows_the_example(name):
    assert (EXAMPLES / f"{name}.py").read_text("utf-8") in PAGE.read_text("utf-8")


def test_leduc_tells_apart_just_what_openspiel_does_but_for_suits():
    leduc = example("leduc", "pyspiel")
    check_env(leduc["Leduc"], max_examples=10, seed=0)
    pairs = set()
    for state in leduc["get_all_states"](leduc["GAME"], include_terminals=False).values():
        known = re.sub(r"(Private|Public): (\d)", lambda card: str(int(card[2]) // 2), state.information_state_string())
        pairs.add((known, repr(leduc["view"](state, state.current_player()))))
    assert len(pairs) == len(dict(pairs)) == len({view for _, view in pairs}) == 288


def test_an_even_policy_is_as_exploitable_as_openspiels_random_one():
    leduc, torch = example("leduc", "pyspiel"), pytest.importorskip("torch")
    import pyspiel

    from entityspec.nn import EntityPolicy

    policy = EntityPolicy(leduc["SPEC"])
    for weights in policy.parameters():
        torch.nn.init.zeros_(weights)
    expected = pyspiel.exploitability(leduc["GAME"], pyspiel.UniformRandomPolicy(leduc["GAME"]))
    assert leduc["exploitability"](policy) == pytest.approx(expected)


def test_a_team_that_hunts_wipes_out_one_that_stands_still():
    battle = example("battle", "magent2")
    check_env(battle["Battle"], max_examples=3, max_steps=10, seed=0)
    moves = [step for step in itertools.product(range(-2, 3), repeat=2) if np.hypot(*step) <= 2]
    attacks = [step for step in itertools.product(range(-1, 2), repeat=2) if any(step)]

    def hunt(view):
        offsets = view["enemy"][None, :, 1::-1] - view["unit"][:, None, 1::-1]
        nearest = [tuple(each[np.hypot(*each.T).argmin()]) for each in offsets]
        misses = [np.hypot(*(np.array(moves) - each + [0, np.sign(each[1])]).T) for each in nearest]
        pairs = zip(nearest, misses, strict=True)
        return {"order": [13 + attacks.index(each) if each in attacks else miss.argmin() for each, miss in pairs]}

    result = evaluate(battle["Battle"], hunt, 1, opponents=lambda view: {"order": [6] * len(view["unit"])})["hunt"]
    assert (result.wins, result.truncated) == (2, 0)
    assert result.mean > 20  # six kills pay 30


def test_the_return_of_a_tour_is_minus_its_length():
    tsp = example("tsp", "jumanji")
    check_env(tsp["Tour"], max_examples=7, max_steps=21, seed=0)
    envs, total = tsp["Tour"](7), 0
    batch, _ = envs.reset(seed=0)
    for _ in range(19):
        nearest = [[np.hypot(*cities.T).argmin()] for cities in batch["city"]]
        batch, rewards, terminated, _, _ = envs.step({"go": nearest})
        total += rewards
    assert terminated.all()
    for places, order, length in zip(envs.state.coordinates, envs.state.trajectory, -total, strict=True):
        assert sorted(order) == list(range(20))
        assert order[1] == 1 + np.hypot(*(places[1:] - places[0]).T).argmin()
        assert length == pytest.approx(np.hypot(*(places[order] - places[np.roll(order, 1)]).T).sum(), rel=1e-5)


@pytest.mark.parametrize(("name", "package"), [("leduc", "pyspiel"), ("battle", "magent2"), ("tsp", "jumanji")])
def test_the_manuals_command_trains_and_its_policy_is_scored(name, package):
    pytest.importorskip(package), pytest.importorskip("torch")
    command = [sys.executable, "-m", "tests.benchmarks.game_results", name, "--seeds", "0", "--brief"]
    output = subprocess.check_output(command, cwd=EXAMPLES.parents[1], encoding="utf-8")
    assert re.search(r"\| [\d.]+.* in \d+ s \|$", output.splitlines()[-1])
