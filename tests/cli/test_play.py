import re

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from tests.env.test_shared_actions import Game
from tests.export.recordings import SAMPLES


def test_labels_prefixes_and_numbers_pick_actions(run):
    output = run("play TreasureHunt-v0 --seed 1 --record d", typed="right\nL\nsideways\n7\n1\n:q\n").stdout
    (episode,) = es.open_dataset("d")
    assert (episode.actions["move"].tolist(), episode.seed, episode.complete) == ([3, 2, 1], 1, False)
    assert output.count("is none of the choices") == 2
    for part in ("0 up, 1 down, 2 left, 3 right", "@", "kind coin", "Quit at step 3"):
        assert part in output


def test_a_masked_choice_is_neither_offered_nor_taken(run):
    output = run("play Minefield-v0 --seed 0 --record d", typed="left\nright\n").stdout
    assert "left is not allowed now" in output
    assert "2 left" not in output.split("Step 1")[0]
    assert es.open_dataset("d")[0].actions["order"].tolist() == [3]


class Aiming(es.EntityEnv):
    def __init__(self):
        entities = {name: es.Entity("x", max_count=2) for name in ("tower", "creep", "crate")}
        super().__init__(es.Spec(entities, actions={"aim": es.Select(actors="tower", targets=["crate", "creep"])}))

    def begin(self, options):
        creeps = es.Rows([(1,), (2,)], ids=["c-7", 0])
        self.raw = {"tower": es.Rows([(0,)], ids=["t-1"]), "creep": creeps, "crate": [(3,)]}
        return es.restart(self.raw)

    def act(self, actions):
        return es.transition(0, self.raw)


def test_rows_are_shown_and_picked_by_their_ids(run, monkeypatch):
    monkeypatch.setitem(gym.registry, "Aiming-v0", gym.envs.registration.EnvSpec("Aiming-v0", Aiming))
    output = run("play Aiming-v0 --record d", typed="c-7\n#0\n0\n").stdout
    assert "aim for tower#t-1 (x 0): 0 crate[0], 2 creep#c-7, 3 creep#0" in output
    assert es.open_dataset("d")[0].actions["aim"].values.tolist() == [2, 3, 0]


def test_each_actor_is_asked(run):
    run("play Swarm-v0 -o num_drones=2 --seed 0 --record d", typed="2 0\n1\nnan 0\n0.5, -1\n0 1\n")
    assert es.open_dataset("d")[0].actions["thrust"][0].tolist() == [[0.5, -1], [0, 1]]


@pytest.mark.parametrize("env_id", [*SAMPLES, "CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])
def test_suggestions_play_to_the_end(run, env_id):
    options = "-o max_episode_steps=3" + " -o num_drones=20" * (env_id == "Swarm-v0")
    run(f"play {env_id} {options} --seed 0 --record d", typed="\n*\n" * 9)
    assert es.open_dataset("d")[0].complete


def test_an_env_without_entities(run):
    output = run("play CartPole-v1 --seed 0 --record d", typed="2\n0.5\n1\n0\n").stdout
    assert output.count("expected one of 0..1") == 2
    assert es.open_dataset("d")[0].actions.tolist() == [1, 0]


@pytest.fixture
def rts(run, monkeypatch):
    """Plays the game with every kind of feature and action. Its script gives junk where that is ignored."""
    junk = {"order": [0, -1, 1], "target": [None, 99, 1], "buy": 0, "thrust": [[0, 0], [np.nan, 0]]}
    monkeypatch.setattr(Game, "scripted_policy", lambda self, observation: junk, raising=False)
    game = Game(on_illegal="raise")
    monkeypatch.setitem(gym.registry, "Rts-v0", gym.envs.registration.EnvSpec("Rts-v0", lambda: game))
    return lambda typed: (run("play Rts-v0", typed=typed).stdout.split("Step 1")[0], game.got)


def test_conditions_are_asked_first_and_only_actors_that_count_are_asked(rts):
    output, got = rts("attack\naxe\n#7\n")
    asked = re.findall(r"^(order|target|buy|thrust)(?: for (\S+))?", output, re.MULTILINE)
    assert asked == [
        ("order", "unit#7"),
        ("order", "tower[0]"),
        ("buy", ""),
        ("target", "unit#7"),
        ("target", "tower[0]"),
    ]
    assert got["target"] == [(("unit", 7), ["unit", 8]), (("tower", 0), ["unit", 7])]
    assert (got["buy"], got["thrust"]) == ([(None, ["item", "axe"])], [])


def test_suggestions_become_legal_when_the_person_changes_a_condition(rts):
    assert rts("attack\n*\n")[1]["target"] == [(("unit", 7), ["unit", 8]), (("tower", 0), ["unit", 8])]


def test_every_kind_of_feature_is_shown_in_the_games_terms(rts):
    output, got = rts("move\n\n\n1 5\n")
    for part in ("cooldown None", "status {burning}", "holding item#axe", "holding None", "[[grass, wall, wall], "):
        assert part in output
    assert ("2 numbers in -1.0..1.0, 0.0..5.0" in output, got["thrust"]) == (True, [(7, [1, 5])])


def test_a_large_grid_is_not_spelt_out(run):
    assert "terrain (7 x 7 values)" in run("play Courier-v0 --seed 0", typed="*\n").stdout


def test_a_person_plays_one_side_of_a_game_and_sees_only_its_view(run):
    output = run("play Outposts-v0 --seed 0 --player blue --others random --record d", typed="*\n*\n:q\n").stdout
    assert ("Outposts-v0 as blue" in output, "worker#0" in output, "enemy#" in output) == (True, True, False)
    assert "O . " not in output  # the whole board
    assert len(es.open_dataset("d")[0]) == 2
