"""A reward for each entity, from every kind of env into a dataset, and out of it again."""

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec import tree
from entityspec.recording.recorders import column_episodes
from tests.env.rewarded_games import (
    CREW,
    SHIFTS,
    SPEC,
    Crew,
    Crews,
    Shifts,
    listed,
    play,
    recorded,
    total,
    view,
    work_hard,
)

FOLLOWING = [[-1, 1, 0], [1, -1], [1, -1, 0]]  # of `Crew`, at each step


def parts_of(episode):
    return [listed(episode.entity_rewards, step) for step in range(len(episode))]


ENVS = {
    "one": Crew,
    "padded": lambda: es.PadEntities(Crew()),
    "flat": lambda: es.FlattenEntities(Crew()),
    "filtered": lambda: es.FilterEntities(Crew(), ["unit"]),
    "vector": lambda: es.EntityVectorEnv(Crew, 2),
    "same step": lambda: es.EntityVectorEnv(Crew, 2, autoreset_mode="SameStep", padded=True),
}


@pytest.mark.parametrize("transform", [None, lambda step: None])
@pytest.mark.parametrize("kind", ENVS)
def test_an_episode_has_each_row_s_reward_and_where_the_row_went(tmp_path, kind, transform):
    data = recorded(ENVS[kind](), tmp_path, 3, transform=transform)
    assert len(data)
    for episode in data:
        assert parts_of(episode) == CREW[:3]
        assert episode.rewards.tolist() == list(map(total, CREW[:3]))
        assert [rows.tolist() for rows in episode.following_rows["unit"]] == FOLLOWING


def test_the_rows_of_a_batch_env_are_followed_by_slot(tmp_path):
    episode = recorded(Crews(2), tmp_path, 3)[1]
    assert [each["unit"] for each in parts_of(episode)] == [sorted(each["unit"]) for each in CREW[:3]]
    assert [rows.tolist() for rows in episode.following_rows["unit"]] == [[-1, 0, 1], [-1, 0], [-1, 0, 1]]


@pytest.mark.parametrize("extras", [None, {"value": np.arange(3000.0)}, {"name": np.array(["a", "bc"] * 1500, object)}])
def test_many_games_are_stored_as_columns_beside_other_extras(tmp_path, monkeypatch, extras):
    if not extras or "value" in extras:
        monkeypatch.delattr(column_episodes, "unstacked")
    with es.record(Crews(3000), tmp_path) as envs:
        batch, _ = envs.reset()
        for _ in range(3):
            batch, *_ = envs.step(work_hard(batch), extras)
    data = es.open_dataset(tmp_path).load()
    assert parts_of(data[-1]) == [each | {"unit": sorted(each["unit"])} for each in CREW[:3]]
    assert data.transitions([8999]).following_rows["unit"][0].tolist() == [-1, 0, 1]
    assert all(data[-1].extras[2][key] == column[-1] for key, column in (extras or {}).items())


@pytest.mark.parametrize("make", [Shifts, lambda: es.EntityVectorEnv(Shifts, 1)])
def test_a_player_s_step_has_the_rewards_up_to_its_next_turn(tmp_path, make):
    assert {each.metadata["agent"]: parts_of(each) for each in recorded(make(), tmp_path, 4)} == SHIFTS


def test_a_player_who_never_acts_has_only_a_team_reward(tmp_path):
    assert parts_of(recorded(Shifts(1), tmp_path, 1)[1]) == [{"unit": [0, 0], "global": 100.5}]


def test_a_spec_without_rewarded_leaves_the_key_to_the_user(tmp_path):
    with es.Writer(tmp_path, entity_spec=SPEC.replace(rewarded=None), raw=True) as writer:
        writer.begin(view(0)).step({"work": [0] * 3}, view(1), 1, True, extras={"entity_rewards": "mine"})
    data = es.open_dataset(tmp_path)
    assert (data[0].entity_rewards, data.sample(1).entity_rewards) == (None, None)
    assert data[0].extras[0] == {"entity_rewards": "mine"}


class Reversed(gym.ObservationWrapper):
    def observation(self, observation):
        return observation | {"unit": observation["unit"][::-1]}


class SkipFrames(gym.Wrapper):
    def step(self, action):
        observation, reward, *_ = self.env.step(action)
        observation, more, *rest = self.env.step({"work": np.full(len(observation["unit"]), 2)})
        return observation, reward + more, *rest


@pytest.mark.parametrize("wrapper", [Reversed, SkipFrames])
def test_rewards_that_no_longer_fit_the_rows_are_left_to_the_team(tmp_path, wrapper):
    with pytest.warns(UserWarning, match="entity.* rewards"):
        episode = recorded(wrapper(Crew(4)), tmp_path, 2)[0]
    assert not episode.entity_rewards["unit"].values.any()
    assert episode.entity_rewards["global"].tolist() == episode.rewards.tolist()


def test_a_vector_env_that_hides_the_rewards_warns(tmp_path):
    with pytest.warns(UserWarning, match="EntityVectorEnv"):
        es.record(gym.vector.SyncVectorEnv([Crew]), tmp_path, entity_spec=SPEC).close()


def test_rewarded_rows_need_their_ids(tmp_path):
    with pytest.raises(es.RecordingError, match="ids=False"):
        es.record(Crew(), tmp_path, ids=False)


@pytest.fixture(scope="module", params=["disk", "memory", "mapped", "selected"])
def data(request, tmp_path_factory):
    data = recorded(Crew(), tmp_path_factory.mktemp("crew"), 3)
    if request.param in ("memory", "mapped"):
        return data.load(mmap=request.param == "mapped")
    return data.select("rock") if request.param == "selected" else data


def test_a_sample_has_the_rewards_of_its_rows(data):
    for batch in data.sample(9, 0), data.sample(9, 0, offsets=[-1, 0])[1:], *data.batches(2, 0):
        for number, step in enumerate(batch.steps):
            assert listed(batch.entity_rewards, number) == CREW[step]
            assert batch.following_rows["unit"][number].tolist() == FOLLOWING[step]


def test_n_step_sums_follow_each_row_while_it_lives(data):
    batch = data.transitions([0, 1, 2], n_step=3, gamma=0.5)
    assert [rows.tolist() for rows in batch.entity_rewards["unit"]] == [[2, 6, 10.5], [9, 4], [10, 6, 8]]
    assert batch.entity_rewards["global"].tolist() == [0.875, 0.75, 0.5]
    assert [rows.tolist() for rows in batch.following_rows["unit"]] == [[-1] * 3, [-1, -1], [1, -1, 0]]
    assert data.transitions([0], n_step=2).following_rows["unit"][0].tolist() == [-1, -1, 1]
    assert listed(data.transitions([0]).entity_rewards, 0) == CREW[0]


def test_padded_windows_have_a_slot_for_each_row(data):
    batch = data.sample_windows(6, 2, 0, partial=True, padded=True)
    assert not batch.valid.all()
    for place, step in np.ndenumerate(batch.steps):
        expected = (CREW[step]["unit"] if batch.valid[place] else []) + [0] * 6
        assert listed(batch.entity_rewards, place) == {"unit": expected[:6], "global": 0.5 * batch.valid[place]}
        assert batch.following_rows["unit"][place].tolist() == (FOLLOWING[step] + [-1] * 6)[:6]


def test_rewards_follow_a_conversion_and_a_save(tmp_path):
    recorded(Crew(), tmp_path / "old", 3)
    actions = {"work": es.Choice(3, actors="hand")}
    new = es.Spec({"hand": SPEC.entities["unit"]}, actions=actions, renamed={"unit": "hand"}, rewarded="hand")
    data = es.open_dataset(tmp_path / "old", spec=new, drop=["rock"])
    for each in data, data.save(tmp_path / "new").save(tmp_path / "copy"):
        assert parts_of(each[0]) == [{"hand": parts["unit"], "global": 0.5} for parts in CREW[:3]]
        assert each.transitions([1]).following_rows["hand"][0].tolist() == FOLLOWING[1]
    plain = es.open_dataset(tmp_path / "old", spec=SPEC.replace(rewarded=None)).save(tmp_path / "plain")
    assert (plain[0].entity_rewards, list(plain[0].extras)) == (None, [{}] * 3)
    again = es.open_dataset(tmp_path / "plain", spec=SPEC)[0]
    assert parts_of(again) == [{"unit": [0] * len(parts["unit"]), "global": total(parts)} for parts in CREW[:3]]


def test_the_rewards_of_an_entity_that_is_no_longer_rewarded_go_to_the_team(tmp_path):
    both = SPEC.replace(actions={**SPEC.actions, "roll": es.Choice(1, actors="rock")}, rewarded=["rock", "unit"])
    with es.Writer(tmp_path, entity_spec=both, raw=True) as writer:
        action, earned = {"work": [0] * 3, "roll": [0]}, {"unit": {2: 4}, "rock": [8]}
        writer.begin(view(0) | {"rock": [(0,)]}).step(action, view(1), 1, True, entity_rewards=earned)
    assert parts_of(es.open_dataset(tmp_path)[0]) == [{"unit": [0, 4, 0], "rock": [8], "global": 1}]
    episode = es.open_dataset(tmp_path, spec=SPEC, drop=["roll"])[0]
    assert (parts_of(episode), episode.total_reward) == ([{"unit": [0, 4, 0], "global": 9}], 13)


def test_a_transform_that_drops_rows_must_drop_their_rewards(tmp_path):
    def first_row(step):
        step.observation["unit"], step.ids = step.observation["unit"][:1], {"unit": step.ids["unit"][:1]}
        if not step.first:
            step.action["work"] = step.action["work"][:1]

    def with_rewards(step):
        first_row(step)
        if not step.first:
            step.extras["entity_rewards"]["unit"] = step.extras["entity_rewards"]["unit"][:1]

    data = recorded(Crew(), tmp_path / "all", 3)
    with pytest.raises(es.RecordingError, match=r"step\.extras"):
        data.save(tmp_path / "bad", transform=first_row)
    assert data.save(tmp_path / "good", transform=with_rewards)[0].entity_rewards["unit"].values.tolist() == [2, 6, 10]


@pytest.mark.parametrize("cuts", [False, True])
def test_rewards_follow_the_rows_that_a_transform_reorders(tmp_path, cuts):
    def by_number(step):
        order = np.argsort(step.ids["unit"])[::-1]
        step.observation["unit"] = step.observation["unit"][order]
        step.ids = {"unit": [step.ids["unit"][row] for row in order]}
        step.truncated = cuts and not step.first

    saved = recorded(Crew(), tmp_path / "plain", 3).save(tmp_path / "saved", transform=by_number)
    for data in saved, recorded(Crew(), tmp_path / "recorded", 3, transform=by_number):
        assert [each["unit"] for episode in data for each in parts_of(episode)] == [[6, 4, 2], [6, 4], [10, 8, 6]]


def test_a_writer_takes_an_env_s_time_steps(tmp_path):
    env = Crew()
    with es.Writer(tmp_path / "written", entity_spec=SPEC) as writer:
        for action in play(env, 3):
            writer.add(env.last_time_step, action, ids=env.last_ids)
    written, expected = es.open_dataset(tmp_path / "written")[0], recorded(Crew(), tmp_path / "recorded", 3)[0]
    for name in "rewards", "entity_rewards", "following_rows":
        assert tree.difference(getattr(written, name), getattr(expected, name)) is None


def test_malformed_rewards_are_named_and_can_be_read_around(tmp_path):
    with es.Writer(tmp_path, entity_spec=SPEC, raw=True) as writer:
        step = {"work": [0] * 3}, view(1), 1, True
        with pytest.raises(es.RecordingError, match="3 rows"):
            writer.begin(view(0)).step(*step, entity_rewards={"unit": [1]})
        writer.begin(view(0)).step(*step, extras={"entity_rewards": {"unit": [1]}})
    with pytest.raises(es.RecordingError, match="rewarded=None"):
        es.open_dataset(tmp_path).sample(1)
    assert es.open_dataset(tmp_path, spec=SPEC.replace(rewarded=None)).sample(1).rewards.tolist() == [1]
