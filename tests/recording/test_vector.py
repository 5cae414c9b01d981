import re
from contextlib import nullcontext
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import entityspec as es
from entityspec.env.infos import split_infos
from tests.recording.helpers import SNAKE, Counter, assert_identical, contents

every_mode = pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)


class Clock(es.EntityEnv):
    """Has as many ticks as steps taken. Its infos are those that Gymnasium's vector format would damage."""

    def __init__(self, length, poisoned_step=None):
        spec = es.Spec({"tick": es.Entity("x", max_count=9)}, actions={"set": es.Choice(3, actors="tick")})
        super().__init__(spec)
        self.length, self.poisoned_step = length, poisoned_step

    def begin(self, options):
        self.time = 0
        return es.restart(self.observe(), {"length": self.length})

    def act(self, actions):
        self.time += 1
        info = {"part": 0 if self.length == 3 else 0.75, "array": np.zeros(self.length), "in": {"n": self.time}}
        if self.time == self.poisoned_step:
            info, self.poisoned_step = {"bad": print}, None
        if self.time < self.length:
            return es.transition(1, self.observe(), 0.5, info=info)
        return (es.termination if self.length == 3 else es.truncation)(1, self.observe(), info=info)

    def observe(self):
        return {"tick": es.Rows([(self.length,)] * self.time, ids=list("abcdefghi"[: self.time]))}


def run(envs, steps, policy=None, **keywords):
    envs.action_space.seed(0)
    observations, _ = envs.reset(seed=10)
    for _ in range(steps):
        actions = envs.action_space.sample() if policy is None else policy(observations)
        observations, _, terminated, truncated, _ = envs.step(actions, **keywords)
        if envs.unwrapped.autoreset_mode == AutoresetMode.DISABLED and (ended := terminated | truncated).any():
            observations, _ = envs.reset(options={"reset_mask": ended})


@every_mode
@pytest.mark.parametrize("options", [{}, {"transform": lambda step: step}], ids=["plain", "transform"])
def test_gymnasiums_vector_env_in_each_mode(tmp_path, mode, options):
    envs = gym.vector.SyncVectorEnv([partial(Counter, 3), partial(Counter, 4)], copy=False, autoreset_mode=mode)
    with es.VectorRecorder(envs, tmp_path, infos=False, **options) as envs:
        run(envs, 14, lambda observations: observations[:, 1].astype(int) % 2, extras={"env": np.arange(2)})
    data = es.open_dataset(tmp_path)
    data = data[data.complete]
    for number, length in enumerate((3, 4)):
        episodes = data[data.lengths == length]
        assert len(episodes) == (3 if mode == AutoresetMode.NEXT_STEP else 14 // length)
        for count, episode in enumerate(episodes):
            assert episode.observations.tolist() == [[count, step] for step in range(length + 1)]
            assert episode.actions.tolist() == [step % 2 for step in range(length)]
            assert (episode.total_reward, episode.seed, episode.options) == (
                length,
                None if count else 10 + number,
                None,
            )
            assert episode.extras.column("env").tolist() == [number] * length


@every_mode
@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("way", ["direct", "wrapped", "transform"])
def test_an_entity_vector_env_records_what_single_envs_do(tmp_path, mode, padded, way):
    envs = es.EntityVectorEnv([partial(Clock, 3), partial(Clock, 4)], padded=padded, autoreset_mode=mode)
    envs = gym.vector.VectorWrapper(envs) if way == "wrapped" else envs
    options = {"transform": lambda step: step} if way == "transform" else {}
    with es.VectorRecorder(envs, tmp_path / "vector", **options) as envs:
        run(envs, 10)
    data = es.open_dataset(tmp_path / "vector")
    data = data[data.complete]
    assert sorted(data.lengths.tolist()) in ([3, 3, 4, 4], [3, 3, 3, 4, 4])
    for number, (episode, found) in enumerate(zip(data, contents(data), strict=True)):
        env = es.PadEntities(Clock(len(episode))) if padded else Clock(len(episode))
        with es.Recorder(env, tmp_path / str(number)) as env:
            env.reset(seed=episode.seed, episode_id=episode.id)
            for step in range(len(episode)):
                env.step(episode.actions[step] if padded else {"set": episode.actions["set"][step]})
        assert_identical([found], contents(es.open_dataset(tmp_path / str(number))))


def test_snakes_in_workers_replay_from_their_seeds(tmp_path):
    with es.VectorRecorder(gym.make_vec(SNAKE, 4, workers=2), tmp_path) as envs:
        run(envs, 30)
    seeded = es.open_dataset(tmp_path).filter(lambda episode: episode.seed is not None)
    assert len(seeded) == 4
    for episode in seeded:
        env = gym.make(SNAKE)
        seen = [env.reset(seed=episode.seed)[0]] + [env.step({"move": move})[0] for move in episode.actions["move"]]
        assert_identical(list(episode.observations["food"]), [observation["food"] for observation in seen])


def test_infos_that_a_vector_wrapper_adds_are_kept(tmp_path):
    envs = gym.wrappers.vector.RecordEpisodeStatistics(es.EntityVectorEnv([partial(Clock, 3), partial(Clock, 4)]))
    with es.VectorRecorder(envs, tmp_path) as envs:
        run(envs, 4)
    data = es.open_dataset(tmp_path)
    assert data.infos.column("episode", "l").tolist() == [None] * 3 + [3] + [None] * 4 + [4]
    assert_identical([episode.infos[-1]["part"] for episode in data], [0, 0.75])


def test_a_native_vector_env(tmp_path):
    with es.VectorRecorder(gym.make_vec("CartPole-v1", 3, "vector_entry_point"), tmp_path) as envs:
        envs.reset(seed=0)
        ended = sum(envs.step(np.ones(3, int))[2].sum() for _ in range(40))
    data = es.open_dataset(tmp_path)
    assert data.complete.sum() == ended > 3
    assert np.array_equal(data.returns, data.lengths)
    assert all(abs(each.observations[0]).max() <= 0.05 and each.seed is None for each in data)


@every_mode
def test_a_refusal_in_one_env_costs_the_others_nothing(tmp_path, mode):
    envs = es.EntityVectorEnv([partial(Clock, 4, poisoned_step=3), partial(Clock, 3)], autoreset_mode=mode)
    with es.VectorRecorder(envs, tmp_path) as envs:
        with pytest.raises(es.RecordingError, match=r"step 3: info\['bad'\]"):
            run(envs, 3)
        run(envs, 4)
    data = es.open_dataset(tmp_path)
    assert list(zip(data.lengths, data.complete, strict=True))[:4] == [(2, False), (3, True), (3, True), (4, True)]


def test_masks_say_which_envs_have_a_key():
    infos = {
        "everywhere": np.array([1, 2]),
        "first": np.array([3, 0]),
        "_first": np.array([True, False]),
        "nested": {"a": np.array([0, 4]), "_a": np.array([False, True])},
        "_nested": np.array([False, True]),
        "_private": np.array([5, 6]),
        "shared": "text",
    }
    assert split_infos(infos, 2) == [
        {"everywhere": 1, "first": 3, "_private": 5, "shared": "text"},
        {"everywhere": 2, "nested": {"a": 4}, "_private": 6, "shared": "text"},
    ]


def awkward_counter(length):
    """The first env's values have types that cannot hold the second's."""
    value = 0 if length == 2 else 0.75
    return Counter(
        length, lambda step: {"part": value, "in": {"array": np.array([value, step])}, f"own {length}": step}
    )


@every_mode
@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_gymnasiums_vector_envs_are_recorded_with_exact_infos(tmp_path, kind, mode):
    inner = kind([partial(awkward_counter, 2), partial(awkward_counter, 3)], autoreset_mode=mode)
    with es.VectorRecorder(inner, tmp_path) as envs:
        run(envs, 7)
    assert not {"reset", "_add_info"} & set(vars(inner))
    data = es.open_dataset(tmp_path)
    assert set(data.lengths[data.complete].tolist()) == {2, 3}
    for episode in data[data.complete]:
        assert_identical(list(episode.infos), list(map(awkward_counter(len(episode)).info, range(len(episode) + 1))))


def test_a_wrappers_edits_to_stacked_infos_are_kept_beside_exact_values(tmp_path):
    class Editing(gym.vector.VectorWrapper):
        def step(self, actions):
            *result, infos = self.env.step(actions)
            infos["own 3"] += 10
            del infos["in"], infos["_in"]
            return *result, infos | {"added": np.array([5, 6])}

    inner = gym.vector.SyncVectorEnv([partial(awkward_counter, 2), partial(awkward_counter, 3)])
    with es.VectorRecorder(Editing(inner), tmp_path) as envs:
        run(envs, 1)
    assert_identical(es.open_dataset(tmp_path)[1].infos[1], {"part": 0.75, "own 3": np.int64(11), "added": np.int64(6)})


def test_a_stable_baselines3_vec_env_gets_one_remedy_that_works(tmp_path):
    make_vec_env = pytest.importorskip("stable_baselines3.common.env_util").make_vec_env
    remedies = set()
    for recorder in (es.Recorder, es.VectorRecorder):
        with pytest.raises(es.RecordingError, match="Stable-Baselines3") as caught:
            recorder(make_vec_env("CartPole-v1", 2), tmp_path)
        remedies.add(re.search(r"make_vec_env.*path\)\)", str(caught.value))[0])
    (remedy,) = remedies
    envs = eval(
        remedy, {"make_vec_env": make_vec_env, "es": es, "env_id": "CartPole-v1", "n_envs": 2, "path": tmp_path}
    )
    envs.reset()
    ended = sum(envs.step(np.ones(2, int))[2].sum() for _ in range(30))
    envs.close()
    assert es.open_dataset(tmp_path).complete.sum() == ended > 2


class MaskDropper(gym.vector.VectorWrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)


@pytest.mark.parametrize("mode", ["NextStep", "Disabled"])
@pytest.mark.parametrize("dropped_by", ["env", "wrapper"])
def test_no_episode_crosses_a_reset_that_ignores_its_mask(tmp_path, dropped_by, mode):
    inner = gym.make_vec("CartPole-v1", 2, "vector_entry_point" if dropped_by == "env" else "sync")
    with es.VectorRecorder(inner if dropped_by == "env" else MaskDropper(inner), tmp_path, autoreset_mode=mode) as envs:
        for options in (None, {"reset_mask": np.array([True, False])}):
            envs.reset(options=options)
            for _ in range(3):
                envs.step(np.ones(2, int))
    data = es.open_dataset(tmp_path)
    assert data.lengths.tolist() == [3] * 4
    assert all((np.diff(episode.observations[:, 1]) > 0).all() for episode in data)  # pushed right, it speeds up


def test_an_outside_vector_env_that_follows_its_mask_keeps_whole_episodes(tmp_path):
    class Outside(gym.vector.SyncVectorEnv):
        def reset(self, **keywords):
            return super().reset(**keywords)

    inner = Outside([partial(Counter, 2), partial(Counter, 5)], copy=False, autoreset_mode="Disabled")
    with es.VectorRecorder(inner, tmp_path) as envs:
        run(envs, 5)
    data = es.open_dataset(tmp_path)
    assert data.lengths[data.complete].tolist() == [2, 2, 5]


def test_extras_can_have_a_row_for_each_actor(tmp_path):
    logits = es.Ragged.from_lengths(np.arange(16.0).reshape(4, 4), [2, 2])
    with es.VectorRecorder(gym.make_vec(SNAKE, 2), tmp_path) as envs:
        run(envs, 1, extras={"logits": logits})
    by_seed = {episode.seed: episode.extras[0]["logits"] for episode in es.open_dataset(tmp_path)}
    assert_identical([by_seed[10], by_seed[11]], list(logits))


def test_misuse_gets_a_clear_error(tmp_path):
    with pytest.raises(es.RecordingError, match="takes a Recorder"):
        es.VectorRecorder(Counter(), tmp_path)
    with es.VectorRecorder(gym.make_vec(SNAKE, 2), tmp_path) as envs:
        with pytest.raises(es.RecordingError, match="reset"):
            envs.step({"move": [[0, 0], [0, 0]]})
        envs.reset(seed=0)
        with pytest.raises(es.ActionError):
            envs.step({"move": [[0, 0], [9, 9]]})
        envs.step({"move": [[0, 1], [2, 3]]})
    moves = sorted(each.actions["move"].values.tolist() for each in es.open_dataset(tmp_path))
    assert moves == [[0, 1], [2, 3]]


def test_extras_have_no_masks_and_one_item_for_each_env(tmp_path):
    with es.VectorRecorder(gym.make_vec(SNAKE, 2), tmp_path) as envs:
        run(envs, 1, extras={"a": [1, 2], "_a": [True, False], "in": {"rate": 0.5}})
        with pytest.raises(es.RecordingError, match=r"extras\['logits'\] has 3 items: expected one for each of 2"):
            envs.step(envs.action_space.sample(), extras={"logits": np.zeros((3, 4))})
    by_seed = {episode.seed: episode.extras[0] for episode in es.open_dataset(tmp_path)}
    assert by_seed == {10: {"a": 1, "_a": True, "in": {"rate": 0.5}}, 11: {"a": 2, "_a": False, "in": {"rate": 0.5}}}


def test_a_key_that_only_looks_like_a_mask_is_kept():
    assert split_infos({"a": np.array([1, 2]), "_a": np.array([0.0, 0.5])}, 2) == [
        {"a": 1, "_a": 0.0},
        {"a": 2, "_a": 0.5},
    ]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_calls_that_the_env_refuses_cost_no_episode(tmp_path, workers):
    makers = [partial(Clock, 3), partial(Clock, 9)]
    envs = es.EntityVectorEnv(makers, padded=True, autoreset_mode="Disabled", max_episode_steps=4, workers=workers)
    actions = np.zeros((2, 9), int)
    with es.VectorRecorder(envs, tmp_path) as envs:
        envs.reset(seed=0)
        for _ in range(3):
            envs.step(actions)
        with pytest.raises(gym.error.ResetNeeded):
            envs.step(actions)
        for keywords in ({"options": {"reset_mask": np.ones(3, bool)}}, {"seed": [1]}):
            with pytest.raises(es.ActionError):
                envs.reset(**keywords)
        envs.reset(options={"reset_mask": np.array([True, False])})
        envs.step(actions)
    data = es.open_dataset(tmp_path)
    assert (data.lengths.tolist(), data.terminated.tolist(), data.truncated.tolist()) == (
        [3, 4, 1],
        [True, False, False],
        [False, True, False],
    )


@pytest.mark.parametrize("refused_step", [2, 4])
def test_an_error_after_some_envs_have_moved_leaves_no_gap(tmp_path, refused_step):
    class Picky(Counter):
        def step(self, action):
            if action:
                raise es.ActionError("no")
            return super().step(action)

    envs = gym.vector.SyncVectorEnv([partial(Counter, 3), partial(Picky, 50)])
    with es.VectorRecorder(envs, tmp_path, infos=False) as envs:
        envs.reset()
        for step in range(1, 13):
            with pytest.raises(es.ActionError) if step == refused_step else nullcontext():
                envs.step(np.array([0, step == refused_step], int))
    data = es.open_dataset(tmp_path)
    assert data.complete.any()
    for episode in data:
        assert np.diff(episode.observations, axis=0).tolist() == [[0, 1]] * len(episode)


def test_a_wrapper_that_changes_endings_overrules_the_discount(tmp_path):
    class NoTruncation(gym.vector.VectorWrapper):
        def step(self, actions):
            observations, rewards, terminated, truncated, infos = self.env.step(actions)
            return observations, rewards, terminated | truncated, truncated & False, infos

    with es.VectorRecorder(NoTruncation(es.EntityVectorEnv(partial(Clock, 4), 2)), tmp_path, ids=True) as envs:
        run(envs, 4)
    assert [each.discounts.tolist() for each in es.open_dataset(tmp_path)] == [[0.5, 0.5, 0.5, 0]] * 2


class Crashing(Clock):
    def act(self, actions):
        if self.time == 2 and self.length == 4:
            raise ZeroDivisionError
        return super().act(actions)


@pytest.mark.slow
@every_mode
@pytest.mark.parametrize("workers", [0, 2])
def test_a_game_that_raises_keeps_the_steps_before_it(tmp_path, mode, workers):
    envs = es.EntityVectorEnv([partial(Crashing, 5), partial(Crashing, 4)], autoreset_mode=mode, workers=workers)
    with es.VectorRecorder(envs, tmp_path) as envs:
        with pytest.raises(ZeroDivisionError):
            run(envs, 3)
        run(envs, 1)
    data = es.open_dataset(tmp_path)
    assert [each.observations["tick"].lengths.tolist() for each in data] == [[0, 1, 2]] * 2 + [[0, 1]] * 2
    assert not data.complete.any()
