"""The last step as columns."""

import numpy as np
import pytest

import entityspec as es
from entityspec_envs.skirmish import Skirmish


@pytest.mark.parametrize(("library", "function"), [("tree", "flatten"), ("torch.utils._pytree", "tree_leaves")])
def test_the_info_of_a_step_that_resets_is_a_plain_dict_of_arrays(library, function):
    leaves = getattr(pytest.importorskip(library), function)
    envs = es.EntityVectorEnv(Skirmish, 2, autoreset_mode="SameStep", max_episode_steps=1)
    envs.reset(seed=0)
    info = envs.step(envs.action_space.sample())[4]
    assert type(info) is dict
    assert {type(leaf) for leaf in leaves(info)} == {np.ndarray}
    assert [type(each) for each in info["final_obs"]] == [dict, dict]


def test_the_columns_agree_with_each_envs_own_values():
    envs = es.EntityVectorEnv(Skirmish, 3, autoreset_mode="SameStep", max_episode_steps=2)
    envs.reset(seed=0)
    envs.step(envs.action_space.sample())
    assert envs.final_states is None
    envs.reset(options={"reset_mask": np.array([False, True, False])})
    batch, *_, info = envs.step(envs.action_space.sample())
    finals = envs.final_states
    assert finals.numbers.tolist() == [0, 2]
    assert es.tree.difference(envs.last_states.batch, batch) is None
    assert [tuple(ids) for ids in envs.last_states.ids["unit"]] == [ids["unit"] for ids in envs.last_ids]
    assert [tuple(ids) for ids in finals.ids["enemy"]] == [envs.final_steps[n][2]["enemy"] for n in (0, 2)]
    envs.step(envs.action_space.sample())  # an info that is read late still has its own step's values
    assert info["final_obs"][1] is None
    assert es.tree.difference(info["final_obs"][2], es.tree.take(finals.batch, 1)) is None
    assert es.tree.difference(es.tree.take(info["final_info"], [0, 2]), finals.infos) is None
