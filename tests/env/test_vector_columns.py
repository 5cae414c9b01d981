"""The last step as columns, and final observations that are built only when read."""

import copy
import json
import pickle

import numpy as np
import pytest

import entityspec as es
from entityspec.env.vector.infos import LazyInfo
from entityspec_envs.skirmish import Skirmish


def lazy_info(calls):
    info = LazyInfo(a=1)
    info.defer("b", lambda: calls.append(1) or 2)
    return info


@pytest.mark.parametrize(
    "read",
    [
        dict,
        copy.copy,
        copy.deepcopy,
        es.tree.copy,
        lambda info: {**info},
        lambda info: info | {},
        lambda info: {} | info,
        lambda info: info.copy(),
        lambda info: dict(info.items()),
        lambda info: dict(zip(info, info.values(), strict=True)),
        lambda info: {key: info.get(key) for key in info},
        lambda info: {key: info.pop(key) for key in "ab"},
        lambda info: {key: info.setdefault(key, 0) for key in "ab"},
        lambda info: dict([info.popitem(), info.popitem()]),
        lambda info: pickle.loads(pickle.dumps(info)),
        lambda info: json.loads(json.dumps(info)),
    ],
)
def test_every_way_to_read_a_lazy_info_gives_its_values(read):
    found = read(lazy_info(calls := []))
    assert (type(found), found, calls) == (dict, {"a": 1, "b": 2}, [1])


def test_a_lazy_info_builds_nothing_until_then():
    info = lazy_info(calls := [])
    info["c"] = 3
    assert (list(info), info["a"], info.get("d"), "b" in info, calls) == (["a", "b", "c"], 1, None, True, [])
    assert info.is_pending("b")
    assert {"a": 1, "b": 2} == lazy_info([]) == lazy_info([])
    assert repr(info) == "{'a': 1, 'b': 2, 'c': 3}"
    assert not info.is_pending("b")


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
