"""The record of a step, and driving vector envs by it."""

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec import tree
from entityspec.env.driver import Driver
from entityspec.env.turns import Turns
from tests.env.player_games import Nim

SPEC = es.Spec({"tick": es.Entity("x", max_count=4)}, actions={"set": es.Choice(3, actors="tick")})


class Clock(es.EntityEnv):
    """Has a tick more at each step, and pays the sum of its actions. It is cut short after `length` steps."""

    def __init__(self, length=2):
        super().__init__(SPEC)
        self.length = length

    def begin(self, options):
        self.ticks = 1
        return es.restart({"tick": [(1,)]})

    def act(self, actions):
        self.ticks += 1
        result = es.transition if self.ticks <= self.length else es.truncation
        return result(sum(actions["set"].indices), {"tick": [(self.ticks,)] * self.ticks}, 0.5)


MAKERS = [Clock, lambda: Clock(3)]
ENVS = {
    "bare": lambda mode: es.EntityVectorEnv(MAKERS, autoreset_mode=mode),
    "padded": lambda mode: es.EntityVectorEnv(MAKERS, autoreset_mode=mode, padded=True),
    "listed": lambda mode: gym.wrappers.vector.DictInfoToList(ENVS["padded"](mode)),
    "sync": lambda mode: gym.vector.SyncVectorEnv(MAKERS, autoreset_mode=mode),
    "flat": lambda mode: gym.vector.SyncVectorEnv(
        [lambda make=make: es.FlattenEntities(make()) for make in MAKERS], autoreset_mode=mode
    ),
}


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("kind", ENVS)
def test_a_record_means_the_same_for_every_env_and_mode(kind, mode):
    driver, steps = Driver(ENVS[kind](mode)), [[], []]
    record = driver.reset(0)
    assert (record.began.all(), record.acting.all(), record.moved.any()) == (True, True, False)
    for _ in range(8):
        before, ticks = record, record.states.batch["tick"]
        record = driver.step({"set": es.Ragged(np.full(len(ticks.values), 2), ticks.offsets)})
        assert record.acted.tolist() == record.moved.tolist() == before.acting.tolist()
        assert record.began.tolist() == (record.states.batch["tick"].lengths == 1).tolist()
        lengths = record.states.batch["tick"].lengths
        lengths[record.ended] = record.final_batch(record.ended)["tick"].lengths if record.ended.any() else 0
        for env in record.moved.nonzero()[0]:
            steps[env].append((record.rewards[env], lengths[env], record.truncated[env]))
    assert steps[0][:4] == [(2, 2, False), (4, 3, True)] * 2
    assert steps[1][:6] == [(2, 2, False), (4, 3, False), (6, 4, True)] * 2


def test_a_bare_padded_env_is_driven_without_padding(monkeypatch):
    driver = Driver(envs := ENVS["padded"]("SameStep"))
    monkeypatch.setattr(type(envs.entity_spec.compile()), "pad", None)
    driver.reset(0)
    for moves in [[1], [1]], [[1, 1], [0, 0]]:
        record = driver.step({"set": es.Ragged.from_arrays(moves)})
    assert (record.rewards.tolist(), record.discounts.tolist()) == ([2, 0], [0.5, 0.5])


@pytest.mark.parametrize("make", [Clock, lambda: es.EntityVectorEnv(Clock, 1)])
def test_a_refused_call_leaves_the_record_and_an_error_in_the_game_drops_it(make, monkeypatch):
    env = make()
    env.reset(seed=0)
    record, action = env.last_record, env.action_space.sample()
    with pytest.raises(es.ActionError):
        env.step({})
    assert env.last_record is record
    monkeypatch.setattr(Clock, "act", lambda self, actions: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        env.step(action)
    assert env.last_record is None


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_turns_fold_into_the_steps_that_one_player_has(mode):
    driver, turns, folded = Driver(es.EntityVectorEnv(Nim, 1, autoreset_mode=mode)), Turns(), [[], []]
    assert driver.reset(0).acting.tolist() == [True, False]
    for _ in range(11):
        closed, rewards, discounts, _ = turns.fold(driver.step({"take": np.zeros(2, int)}))
        for seat in closed.nonzero()[0]:
            folded[seat].append((rewards[seat], discounts[seat]))
    for seat, player in enumerate(["first", "second"]):
        env, alone = es.OnePlayer(Nim(), player, lambda view: {"take": 0}), []
        env.reset()
        while not env.last_record.terminated:
            env.step({"take": 0})
            alone.append((env.last_record.reward, env.last_record.discount))
        assert tree.difference(folded[seat][: 2 * len(alone)], alone * 2, typed=False) is None


def test_a_driver_needs_a_vector_env_of_entities():
    for envs in Clock(), gym.make_vec("CartPole-v1", 2), gym.make_vec("CartPole-v1", 2, "sync"):
        with pytest.raises(es.SpecError, match="expected a vector env of entities"):
            Driver(envs)


def test_decisions_are_a_dict_with_a_way_in_for_each_kind(monkeypatch):
    seen, env = [], Clock()
    monkeypatch.setattr(Clock, "act", lambda self, actions: seen.append(actions) or es.termination(0, {}))
    env.reset()
    env.step({"set": [2]})
    (actions,) = seen
    assert (isinstance(actions, dict), actions.choice("set") is actions["set"]) == (True, True)
    with pytest.raises(es.ActionError, match=r"is a Choice, and no Select \(use actions.choice\('set'\)\)"):
        actions.select("set")
    with pytest.raises(es.ActionError, match="did you mean 'set'"):
        actions.continuous("sett")
