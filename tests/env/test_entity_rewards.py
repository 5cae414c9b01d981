"""A reward for each entity, in the spec and in every kind of env."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec.env.driver import Driver
from entityspec.env.entity_rewards import following_rows, row_ids
from entityspec.env.turns import Turns
from tests.env.rewarded_games import CREW, SHIFTS, SPEC, UNITS, Crew, Crews, Shifts, listed, total, view, work_hard

MODES = ["NextStep", "SameStep", "Disabled"]


def test_the_spec_keeps_rewarded():
    assert (SPEC.rewarded, SPEC.to_dict()["version"], SPEC.to_dict()["rewarded"]) == (("unit",), 3, ["unit"])
    assert (
        es.Spec.from_json(SPEC.to_json()) == pickle.loads(pickle.dumps(SPEC)) == SPEC.replace(rewarded="unit") == SPEC
    )
    plain = SPEC.replace(rewarded=[])
    assert (plain != SPEC, plain.rewarded, plain.to_dict()["version"]) == (True, (), 1)


@pytest.mark.parametrize(
    ("given", "message"), [(["unti"], "'unit'"), ("rock", "actors= of"), (["unit", "unit"], "different"), (3, "a name")]
)
def test_rewarded_names_entities_that_act(given, message):
    with pytest.raises(es.SpecError, match=message):
        SPEC.replace(rewarded=given)


def test_a_time_step_keeps_its_fields_and_its_entity_rewards():
    step = es.truncation(1, {}, entity_rewards={"unit": [2]})
    assert (len(step), es.transition(1, {}).entity_rewards) == (6, None)
    for same in step._replace(reward=3), copy.deepcopy(step), pickle.loads(pickle.dumps(step)):
        assert (same.entity_rewards, same.truncated) == ({"unit": [2]}, True)


@pytest.mark.parametrize("by_id", [False, True])
def test_step_returns_the_sum_and_the_record_has_the_parts(by_id):
    env = Crew(5, by_id)
    observation, _ = env.reset()
    assert env.last_record.entity_rewards is None
    for expected in CREW[:5]:
        observation, reward, *_ = env.step(work_hard(observation))
        assert reward == env.last_time_step.reward == total(expected)
        assert listed(env.last_record.entity_rewards) == listed(env.last_time_step.entity_rewards) == expected


class Giving(Crew):
    def __init__(self, earned, spec=SPEC, **options):
        super().__init__(spec=spec)
        self.earned, self.options = earned, options

    def act(self, actions):
        return es.transition(1, view(1), entity_rewards=self.earned, **self.options)


def first_step(env):
    return env.step(work_hard(env.reset()[0]))


@pytest.mark.parametrize(
    ("earned", "rows"),
    [
        (None, [0, 0, 0]),
        ({}, [0, 0, 0]),
        ({"unit": {np.int8(3): np.float16(4), 1: True}}, [1, 0, 4]),
        ({"unit": np.arange(6, dtype=">i2")[::2]}, [0, 2, 4]),
        ({"unit": np.array([True, False, True])}, [1, 0, 1]),
    ],
)
def test_rewards_come_in_any_form(earned, rows):
    assert first_step(env := Giving(earned))[1] == 1 + sum(rows)
    assert listed(env.last_record.entity_rewards) == {"unit": rows, "global": 1}


def test_the_parts_are_a_copy_in_a_dtype_that_holds_the_reward():
    first_step(env := Giving({"unit": (values := np.array([0.1, 0.2, 0.3]))}, dtype=np.float64))
    values[:] = 9
    assert env.last_record.entity_rewards["unit"].tolist() == [0.1, 0.2, 0.3]


@pytest.mark.parametrize(
    ("earned", "options", "message"),
    [
        ({"unit": [1, 2]}, {}, "each of the 3 rows that were acted on"),
        ({"unit": 1}, {}, r"shape \(\)"),
        ({"unit": {4: 1}}, {}, "the id 4"),
        ({"unit": [1, np.nan, 2]}, {}, "has nan"),
        ({"unit": [1, 1e39, 2]}, {}, "float32"),
        ({"unit": [1, None, [2]]}, {}, "expected numbers"),
        ({"units": [1, 2, 3]}, {}, "'unit'"),
        ([1, 2, 3], {}, "expected a dict"),
        ({"unit": [1, 2, 0.5]}, {"dtype": np.int8}, "int8"),
        ({}, {"shape": 2}, "one number for the team"),
        ({"unit": [1, 2, 3]}, {"spec": SPEC.replace(rewarded=None)}, "rewarded="),
    ],
)
def test_bad_rewards_are_refused(earned, options, message):
    with pytest.raises(es.EncodeError, match=message):
        first_step(Giving(earned, **options))


@pytest.mark.parametrize("count", [3, 2])
def test_row_numbers_stand_for_ids_only_while_no_row_comes_or_goes(count):
    class Nameless(Crew):
        def begin(self, options):
            return es.restart({"unit": [(0,)] * 3})

        def act(self, actions):
            return es.transition(0, {"unit": [(0,)] * count}, entity_rewards={"unit": {1: 7}})

    class NamelessBatch(Crews):
        def act(self, actions):
            self.times += 1
            return es.BatchStep(0, False, entity_rewards={"unit": (actions["work"].actors == 1) * 7})

        def observe(self, games):
            rows = count if self.times[0] else 3
            return {"unit": es.Rows({"number": np.zeros(rows)}, lengths=[rows])}

    def second_reward(env):
        return env.step(work_hard(first_step(env)[0]))[1]

    for env in Nameless(), NamelessBatch(1):
        if count == 3:
            assert second_reward(env) == 7
        else:
            with pytest.raises(es.EncodeError, match="no ids"):
                second_reward(env)


def decisions_of(envs, steps):
    """For each slot, the parts of each decision, by the number that each row shows."""
    driver, turns = Driver(envs), Turns()
    record, found, acted_on = driver.reset(0), [[] for _ in range(envs.num_envs)], {}
    for _ in range(steps):
        acted_on |= {slot: row_ids(record.states, "unit")[slot].tolist() for slot in record.acting.nonzero()[0]}
        record = driver.step(work_hard(record.states.batch))
        folded = turns.fold(record)
        assert record.rewards.tolist() == [total(listed(record.entity_rewards, slot)) for slot in range(len(found))]
        for slot in folded.closed.nonzero()[0]:
            parts = listed(folded.entity_rewards, slot)
            found[slot].append((dict(zip(acted_on[slot], parts["unit"], strict=True)), parts["global"]))
    return found


VECTORS = {
    "bare": lambda mode: es.EntityVectorEnv([Crew, lambda: Crew(2, True)], autoreset_mode=mode),
    "listed": lambda mode: gym.wrappers.vector.DictInfoToList(
        es.EntityVectorEnv([Crew, lambda: Crew(2)], autoreset_mode=mode, padded=True)
    ),
    "batch": lambda mode: Crews(2, np.array([3, 2]), autoreset_mode=mode),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", VECTORS)
def test_vector_envs_give_the_parts_in_every_mode(kind, mode):
    expected = [({id: 2 * id for id in units}, 0.5) for units in UNITS]
    long, short = decisions_of(VECTORS[kind](mode), 8)
    assert (long[:6], short[:6]) == (expected[:3] * 2, expected[:2] * 3)


@pytest.mark.parametrize(("mode", "workers"), [*((mode, 0) for mode in MODES), ("NextStep", 2)])
def test_a_player_s_rewards_follow_the_rows_of_its_last_turn(mode, workers):
    envs = es.EntityVectorEnv(Shifts, 2, autoreset_mode=mode, workers=workers)
    found = decisions_of(envs, 9)
    envs.close()
    for slot, player in enumerate(["day", "night"] * 2):
        each = zip(UNITS[slot % 2 :: 2], SHIFTS[player], strict=False)
        assert found[slot] == [(dict(zip(ids, own["unit"], strict=True)), own["global"]) for ids, own in each] * 2


@pytest.mark.parametrize("player", SHIFTS)
def test_one_player_adds_up_the_parts_between_its_turns(player):
    env = es.OnePlayer(Shifts(), player, others=work_hard)
    for _ in range(2):
        observation, _ = env.reset()
        for expected in SHIFTS[player]:
            observation, reward, *_ = env.step(work_hard(observation))
            assert (reward, listed(env.last_record.entity_rewards)) == (total(expected), expected)


def test_a_game_returns_each_player_s_sum():
    views, _ = (game := Shifts()).reset()
    assert game.step({"day": work_hard(views["day"])})[1].tolist() == [12.5, 100.5]
    assert listed(game.last_record.entity_rewards["night"]) == {"global": 100.5}


@pytest.mark.parametrize("kind", [int, str])
def test_rows_are_followed_by_id_within_each_env(kind):
    before = es.Ragged.from_lengths(np.array([*map(kind, [1, 2, 3, 1])], object), [3, 0, 1])
    after = es.Ragged.from_lengths([*map(kind, [3, 1, 2, 7, 1])], [2, 1, 2])
    assert following_rows(before, after).tolist() == [1, -1, 0, 4]


def test_an_outside_env_cannot_have_rewarded_entities():
    with pytest.raises(es.SpecError, match="subclass EntityEnv"):
        es.EncodeEntities(gym.make("CartPole-v1"), SPEC, act=lambda actions: 0)


def test_a_wrapper_that_skips_frames_is_told_that_the_rewards_are_the_teams(tmp_path):
    class Twice(gym.Wrapper):
        def step(self, action):
            observation, first, *_ = self.env.step(action)
            observation, second, *rest = self.env.step(work_hard(observation))
            return observation, first + second, *rest

    with es.record(Twice(Crew(2)), tmp_path / "twice.esr") as env, pytest.warns(UserWarning, match="several steps"):
        first_step(env)
    (episode,) = es.open_dataset(tmp_path / "twice.esr")
    assert episode.rewards.tolist() == [total(CREW[0]) + total(CREW[1])]
