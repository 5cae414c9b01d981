import gymnasium as gym
import pytest

import entityspec as es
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
