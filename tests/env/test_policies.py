"""A policy means the same wherever one is taken: alone, for a player, or in the slots of a vector env."""

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec import tree
from entityspec.collect import collect
from entityspec.env.policies import Policy
from entityspec.env.slot_policies import join_actions

SPEC = es.Spec({"unit": es.Entity("x")}, actions={"say": es.Choice(9), "go": es.Choice(9, actors="unit")})
BATCH = SPEC.compile().encode_batch({"unit": [(x,)] * x} for x in (1, 0, 3, 2))


class Counter:
    """Says how many decisions it has made in this episode."""

    def for_episode(self, rng):
        counts = iter(range(9))
        return lambda observation: {"say": next(counts), "go": observation["unit"][:, 0].astype(int)}


class Turns(es.MultiPlayerEnv):
    def __init__(self):
        super().__init__(SPEC, ["first", "second"])
        self.views = {player: {} for player in self.players}

    def acting_players(self):
        return [self.players[self.steps % 2]]

    def begin(self, options):
        self.steps = 0
        return es.restart(self.views, shape=2)

    def act(self, actions):
        self.steps += 1
        return (es.transition if self.steps < 5 else es.termination)([0, 0], self.views, shape=2)


def test_each_episode_of_each_player_has_a_memory_of_its_own(tmp_path):
    collect(Turns, tmp_path, 2, policy=Counter())
    assert sorted(episode.actions["say"].tolist() for episode in es.open_dataset(tmp_path)) == [
        *[[0, 1]] * 2,
        *[[0, 1, 2]] * 2,
    ]


def test_each_slot_has_a_memory_of_its_own_until_it_is_forgotten():
    playing = Policy(Counter()).for_slots(SPEC, [None] * 4, 0)
    playing.act(BATCH, np.array([0, 2, 3]))
    playing.forget(np.array([2]))
    actions = playing.act(BATCH, np.arange(4)).action
    assert actions["say"].tolist() == [1, 0, 0, 1]
    assert [each.tolist() for each in actions["go"]] == [[1], [], [3, 3, 3], [2, 2]]


def test_the_actions_of_several_policies_are_joined_by_slot():
    def fixed(observation):
        return {"say": 5, "go": [8] * len(observation["unit"])}

    parts = [
        (slots, Policy(given).for_slots(SPEC, [None] * 4, 0).act(BATCH, slots).action)
        for given, slots in [(Counter(), np.array([1, 3])), (fixed, np.array([0]))]
    ]
    joined = join_actions(SPEC, BATCH, 4, parts)
    assert joined["say"].tolist() == [5, 0, 0, 0]
    assert [each.tolist() for each in joined["go"]] == [[8], [], [0, 0, 0], [2, 2]]


def test_a_policy_for_slots_is_refused_what_it_cannot_do():
    with pytest.raises(es.SpecError, match="workers=0"):
        Policy("scripted").for_slots(SPEC, [None] * 4, 0)
    with pytest.raises(es.ActionError, match="a policy's action: go"):
        Policy(lambda observation: {"say": 0, "go": [0]}).for_slots(SPEC, [None] * 4, 0).act(BATCH, np.arange(4))


def test_the_script_of_a_batch_env_plays_some_of_its_slots():
    envs = gym.make_vec("entityspec_envs:MultiSnakeBatch-v0", 4)
    batch, _ = envs.reset(seed=0)
    actions = Policy("scripted").for_slots(envs.entity_spec, envs, 0).act(batch, np.array([1, 3])).action
    assert tree.difference(actions, tree.take(envs.scripted_policy(batch), [1, 3])) is None


@pytest.mark.parametrize("is_script", [False, True])
@pytest.mark.parametrize("padded", [False, True])
def test_memory_in_a_batch_env_is_cleared_as_each_episode_starts(padded, is_script):
    class Turner:
        def for_episode(self):
            moves = iter([0, 1])
            return lambda observation: {"move": [next(moves, 2)] * len(observation["head"])}

    envs = gym.make_vec(
        "entityspec_envs:MultiSnakeBatch-v0", 1, max_episode_steps=2, autoreset_mode="SameStep", padded=padded
    )
    envs.scripted_policy = Turner()
    batch, act, ages = envs.reset(seed=0)[0], Policy("scripted" if is_script else Turner()).for_env(envs)(0), [0]
    for _ in range(8):
        actions = act(batch)
        assert (actions[0, 0] if padded else actions["move"].values[0]) == ages[-1]
        batch, _, terminated, truncated, _ = envs.step(actions)
        ages.append(0 if terminated[0] or truncated[0] else ages[-1] + 1)
    assert set(ages[1:]) == {0, 1}


def test_a_folder_and_a_network_play_as_a_saved_policy_does(tmp_path):
    pytest.importorskip("torch")
    from entityspec.nn import EntityPolicy, SavedPolicy

    network = EntityPolicy(gym.make("entityspec_envs:Skirmish-v0").unwrapped.entity_spec)
    network.save(folder := tmp_path / "policy")
    played = []
    for number, policy in enumerate([SavedPolicy(folder), folder, str(folder), network]):
        collect("Skirmish-v0", tmp_path / str(number), 1, policy=policy, seed=0, max_steps=3)
        played.append(es.open_dataset(tmp_path / str(number))[0].actions)
    assert [tree.difference(each, played[0]) for each in played] == [None] * 4
    with pytest.raises(es.SpecError, match="has no weights"):
        Policy(tmp_path)


def test_the_others_of_one_player_forget_at_a_reset_without_a_seed():
    said = []

    class Overheard(Turns):
        def act(self, actions):
            said.extend(own.choice("say").label for player, own in actions.items() if player == "second")
            return super().act(actions)

    env = es.OnePlayer(Overheard(), "first", Counter())
    for seed in (0, None):
        env.reset(seed=seed)
        for _ in range(3):
            env.step({"say": 0, "go": []})
    assert said == [0, 1, 0, 1]


def test_a_script_with_memory_starts_anew_in_each_episode_of_one_player():
    class Listener(Turns):
        scripted_policy, heard = Counter(), []

        def act(self, actions):
            self.heard += [each["say"].index for player, each in actions.items() if player == "first"]
            return super().act(actions)

    env = es.OnePlayer(Listener(), "second", others="scripted")
    for seed in (0, None, None):
        env.reset(seed=seed)
    assert Listener.heard == [0, 0, 0]
