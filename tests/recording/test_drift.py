"""Drift finds what moved, and raises no alarm for what chance or another release of the spec explains."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import entityspec as es
from entityspec.cli import main
from tests.recording.helpers import BOX, TWO


def spec_of(kinds=("ant", "bee"), choices=("wait", "go"), high=100, dtype=np.float32, more=()):
    features = (
        es.Scalar("gold", 0, high, normalize=True),
        es.Categorical("kind", kinds),
        es.Scalar("aim", optional=True),
    )
    entities = {"unit": es.Entity(*features, *more)}
    return es.Spec(entities, globals=[es.Vector("wind", 2)], actions={"move": es.Choice(choices)}, dtype=dtype)


def played(path, seed, games=40, spec=None, *, gold=0, bees=0.5, aimless=0.2, units=2, wind=0, go=0.5):
    """Each game keeps its values for all of its steps, so those are as correlated as they can be."""
    spec, rng = spec or spec_of(), np.random.default_rng(seed)
    choices = list(spec.actions["move"].choices)
    with es.Writer(path, entity_spec=spec) as writer:
        for number in range(games):
            unit = {
                "gold": rng.choice([0.1, 3.3, 7]) + gold,
                "kind": "bee" if rng.random() < bees else "ant",
                "aim": None if rng.random() < aimless else 1,
            }
            raw = {"unit": [unit] * (units + rng.integers(2)), "global": [rng.normal([0, wind])]}
            steps, move = int(rng.integers(20, 40)), choices.index("go" if rng.random() < go else "wait")
            states = spec.compile().encode_batch([raw] * (steps + 1))
            writer.add_episode(states, {"move": np.full(steps, move)}, np.zeros(steps), truncated=True, id=number)
    return es.open_dataset(path)


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    return played(tmp_path_factory.mktemp("usual"), 0, 100)


@pytest.mark.parametrize(
    ("change", "name", "distance"),
    [
        ({"gold": 20}, "unit.gold", 1),
        ({"bees": 1}, "unit.kind", 0.5),
        ({"aimless": 0.9}, "unit.aim", 0.7),
        ({"units": 3}, "unit", 0.5),
        ({"wind": 2}, "global.wind[1]", 0.68),
        ({"go": 0}, "move", 0.5),
    ],
)
def test_what_changed_is_all_that_moved(usual, tmp_path, change, name, distance):
    drift = played(tmp_path, 1, **change).drift(usual)
    assert [(shift.name, shift.distance) for shift in drift.moved()] == [(name, pytest.approx(distance, abs=0.15))]
    assert (drift.shifts[0].name, drift.games) == (name, (40, 100))


@pytest.mark.slow
def test_samples_of_one_policy_seldom_raise_an_alarm(usual):
    """Nearly all of these are far apart, for a test that takes steps to be independent."""
    rng, loaded, alarms, far = np.random.default_rng(0), usual.load(), 0, 0
    for size in [5, 20, 50] * 20:
        order = rng.permutation(100)
        drift = loaded[order[:size]].drift(loaded[order[size:]])
        alarms, far = alarms + bool(drift.moved(0)), far + any(shift.distance > 0.15 for shift in drift.shifts)
    assert alarms <= 1
    assert far > 55


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_another_release_of_the_spec_moves_nothing(usual, tmp_path, dtype):
    spec = spec_of(("wasp", "bee", "ant"), ("go", "fly", "wait"), 77, dtype, [es.Scalar("armor", default=1)])
    drift = played(tmp_path, 0, 100, spec).drift(usual)
    assert (drift.only_here, drift.only_there) == (["unit.armor"], [])
    assert max(shift.distance for shift in drift.shifts) < 0.02


def test_the_players_of_a_game_count_once(tmp_path):
    def one_game(path, value):
        with es.Writer(path, BOX, TWO) as writer:
            for player in range(30):
                seat = {"agent": player, "game": value, "first_step": 0}
                writer.add_episode(np.full((2, 2), value, "f4"), [0], [[0.0, 1.0]], truncated=True, metadata=seat)
        return es.open_dataset(path)

    drift = one_game(tmp_path / "a", 1).drift(one_game(tmp_path / "b", 2))
    assert (drift.games, drift.shifts[0].distance, drift.shifts[0].is_clear) == ((1, 1), 1, False)
    assert {"observation[0]", "return[1]"} < {shift.name for shift in drift.shifts}
    with pytest.raises(es.RecordingError, match="too few"):
        drift.moved()


def test_inspect_can_fail_a_job(usual, tmp_path):
    def run(*options):
        return CliRunner().invoke(main, ["inspect", str(tmp_path), *options])

    played(tmp_path, 1, bees=1)
    against = "--against", str(usual.path)
    assert "unit.kind feature 0." in " ".join(run(*against).stdout.split())
    assert [run(*against, *each).exit_code for each in ([], ["--fail-above", "0.9"], ["--fail-above", "nan"])] == [
        0,
        0,
        1,
    ]
    failed = run(*against, "--fail-above", "0.1", "--json")
    assert (failed.exit_code, json.loads(failed.stdout)["shifts"][0]["here"]["commonest"].keys()) == (1, {"bee"})
    assert "unit.kind" in failed.stderr
    assert run("--fail-above", "0.1").exit_code == 2


def test_renamed_parts_are_compared_with_what_they_were(tmp_path):
    def write(entity, health, kinds, tags, action, choices, kind, extra, renamed=None):
        features = es.Scalar(health), es.Categorical("kind", kinds), es.Tags("status", tags), es.Scalar(extra)
        spec = es.Spec(
            {
                entity: es.Entity(*features, es.Ref("foe", [entity, "wall"]), max_count=2),
                "wall": es.Entity(max_count=1),
            },
            actions={action: es.Choice(choices), "aim": es.Select(targets=entity)},
            renamed=renamed,
        )
        raw = {entity: [(5, each, {tags[0]}, len(extra), (entity, 0)) for each in kind]}
        with es.Writer(tmp_path / entity, entity_spec=spec) as writer:
            writer.add_episode(spec.compile().encode_batch([raw] * 2), {action: [0], "aim": [1]}, [0.0])
        return es.open_dataset(writer.path)

    renamed = {"mob": "unit", "mob.health": "hp", "mob.status=hot": "burning", "walk": "move", "walk=n": "north"}
    renamed |= {"mob.kind=ant": "bug", "mob.kind=bee": "bug"}
    old = write("mob", "health", ["ant", "bee"], ["hot", "wet"], "walk", ["n", "s"], ["ant", "bee"], "hp")
    new = write("unit", "hp", ["elk", "bug"], ["burning", "wet"], "move", ["north", "s"], ["bug"] * 2, "armor", renamed)
    for drift, step in ((new.drift(old), 1), (old.drift(new), -1)):
        assert (drift.only_here, drift.only_there)[::step] == (["unit.armor"], ["mob.hp"])
        assert {shift.distance for shift in drift.shifts} == {0}
        assert {"unit", "unit.hp", "unit.status=burning", "unit.foe", "move"} < {shift.name for shift in drift.shifts}
