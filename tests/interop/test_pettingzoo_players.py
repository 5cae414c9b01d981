"""Games for several players as PettingZoo envs."""

import pickle

import numpy as np
import pytest

import entityspec as es
from entityspec import tree
from entityspec_envs.outposts import Outposts
from tests.env.player_games import Nim, Tokens

pettingzoo_test = pytest.importorskip("pettingzoo.test")

from entityspec.interop.pettingzoo import ParallelEntityEnv  # noqa: E402


class Mixed(es.MultiPlayerEnv):
    """Discrete and continuous actions together."""

    def __init__(self, on_illegal):
        actions = {
            "push": es.Continuous(2, -1, 1),
            "go": es.Choice(2, actors="unit", masked=True),
            "say": es.Choice(3, masked=True),
        }
        spec = es.Spec({"unit": es.Entity("x", max_count=2)}, actions=actions)
        super().__init__(spec, ["a", "b"], on_illegal=on_illegal)
        self.views = dict.fromkeys(self.players, {"unit": [(0,)], "go_mask": [[0, 1]], "say_mask": [0, 0, 1]})  # noqa: RUF024

    def begin(self, options):
        return es.restart(self.views, shape=2)

    def act(self, actions):
        return es.termination(0, self.views, shape=2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("game", [Outposts, Tokens, Mixed, lambda on_illegal: Nim()])
def test_pettingzoos_test_passes_with_only_legal_actions(game, flat):
    env = ParallelEntityEnv(game(on_illegal="raise"), flat=flat)
    pettingzoo_test.parallel_api_test(env, 45)
    for agent, observation in pickle.loads(pickle.dumps(env)).reset()[0].items():
        assert observation in env.observation_space(agent)
    assert env.state() in env.state_space


def test_each_agent_gets_its_players_view_and_reward():
    env, game = ParallelEntityEnv(Tokens()), Tokens()
    env.reset(seed=0), game.reset(seed=0)
    picks = {"north": 0, "east": 2, "south": 3}
    with pytest.raises(es.ActionError, match="east: the action"):
        env.step(picks | {"east": [1, 2]})
    observations, rewards, *_, infos = env.step(picks)
    views, own_rewards, *_, own_infos = game.step({player: {"pick": pick} for player, pick in picks.items()})
    assert (list(rewards.values()), infos) == (own_rewards.tolist(), own_infos)
    assert tree.difference(observations["east"]["observation"], game.entity_spec.compile().pad(views["east"])) is None
    assert observations["east"]["action_mask"].tolist() == [1, 0, 1, 0]


def test_supersuit_makes_a_vector_env_of_it():
    supersuit = pytest.importorskip("supersuit")
    envs = supersuit.pettingzoo_env_to_vec_env_v1(ParallelEntityEnv(Outposts(max_steps=2), flat=True))
    envs = supersuit.concat_vec_envs_v1(envs, 2)
    envs.reset(seed=0)
    ends = [envs.step(np.zeros((4, 10), int))[3].tolist() for _ in range(3)]
    assert ends == [[0] * 4, [1] * 4, [0] * 4]
