import gymnasium as gym
import numpy as np
import pytest

import entityspec as es

supersuit = pytest.importorskip("supersuit")

from pettingzoo.test import parallel_api_test  # noqa: E402

from entityspec.interop.pettingzoo import ParallelEntityEnv  # noqa: E402


class Relay(es.EntityEnv):
    """Runner 0 leaves after one step, and the game ends after three."""

    def __init__(self):
        actions = {"go": es.Choice(2, actors="runner", masked=True)}
        super().__init__(es.Spec({"runner": es.Entity("x", max_count=2)}, actions=actions))

    def begin(self, options):
        self.steps = 0
        return es.restart({"runner": es.Rows([(5,), (6,)], ids=[0, 1]), "go_mask": [[1, 0], [1, 1]]})

    def act(self, actions):
        self.steps += 1
        event = es.termination if self.steps == 3 else es.transition
        return event(1, {"runner": es.Rows([(6,)], ids=[1]), "go_mask": [[0, 1]]})


def relay():
    return ParallelEntityEnv(Relay(), flat=True, possible_agents=["runner_0", "runner_1"])


def test_an_agent_sees_the_world_then_its_row_and_has_its_mask_in_the_info():
    env = relay()
    observations, infos = env.reset()
    for agent, row, mask in (("runner_0", [1, 0], [1, 0]), ("runner_1", [0, 1], [1, 1])):
        assert observations[agent] in env.observation_space(agent)
        assert observations[agent].tolist() == [*env.state(), *row]
        assert infos[agent]["action_mask"].tolist() == mask
    observations, *_ = env.step({"runner_0": 0, "runner_1": 0})
    assert [observations[agent][-2:].tolist() for agent in env.possible_agents] == [[0, 0], [1, 0]]


def test_a_sample_env_follows_the_api():
    env = ParallelEntityEnv(gym.make("entityspec_envs:MultiSnake-v0"), flat=True, possible_agents=["head_0", "head_1"])
    parallel_api_test(env, 50)


def test_black_death_fills_in_for_an_agent_that_left_and_sees_the_end():
    inner = relay()
    env = supersuit.black_death_v3(inner)
    env.reset()
    steps = []
    while env.agents:
        steps.append(env.step(dict.fromkeys(env.agents, 1)))
    assert not steps[1][0]["runner_0"].any()
    assert [sum(step[1][agent] for step in steps) for agent in inner.possible_agents] == [1, 3]


def test_only_one_empty_step_may_follow_the_end():
    env = relay()
    env.reset()
    while env.agents:
        env.step(dict.fromkeys(env.agents, 1))
    assert env.step({}) == ({},) * 5
    with pytest.raises(gym.error.ResetNeeded):
        env.step({})


def test_ppo_trains_through_supersuit():
    sb3 = pytest.importorskip("stable_baselines3")
    envs = supersuit.pettingzoo_env_to_vec_env_v1(supersuit.black_death_v3(relay()))
    envs = supersuit.concat_vec_envs_v1(envs, 2, base_class="stable_baselines3")
    model = sb3.PPO("MlpPolicy", envs, n_steps=16, batch_size=64, n_epochs=1, device="cpu").learn(64)
    assert model.rollout_buffer.episode_starts.sum() > envs.num_envs
    assert np.isin(model.predict(envs.reset())[0], [0, 1]).all()
