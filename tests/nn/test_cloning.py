import contextlib
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec.collect import collect
from tests.nn.training_games import Cue, Turns

torch = pytest.importorskip("torch")

from entityspec.nn import EntityPolicy, SavedPolicy, clone_behaviour, score_actions  # noqa: E402


def test_a_clone_plays_like_its_teacher_and_records_its_odds(tmp_path):
    env = {"env": "BestOfMany-v0", "env_options": {"num_candidates": 8, "num_picks": 2}, "seed": 0}
    collect(path=tmp_path / "teacher", episodes=200, policy="scripted", **env)
    data = es.open_dataset(tmp_path / "teacher")
    policy = EntityPolicy(data.entity_spec)
    losses = clone_behaviour(policy, data, 6, batch_size=64, seed=0)
    assert losses[-1] < losses[0] / 2
    policy.save(tmp_path / "policy")
    assert (
        collect(path=tmp_path / "clone", episodes=20, policy=SavedPolicy(tmp_path / "policy"), **env).returns.mean()
        > 0.8
    )
    episode = es.open_dataset(tmp_path / "clone")[0]
    out = policy(es.tree.take(episode.observations, 0), es.tree.take(episode.actions, 0))
    extras = episode.extras[0]
    assert extras["probabilities"]["pick"].shape == (8,)
    assert extras["probabilities"]["pick"][episode.actions["pick"][0]] == pytest.approx(out.log_prob.exp().item())
    assert extras["value"] == pytest.approx(out.value.item())


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("wrapper", [es.PadEntities, es.FlattenEntities])
def test_cloning_takes_a_padded_recording_and_leaves_out_illegal_actions(tmp_path, wrapper, discrete):
    with es.Recorder(wrapper(gym.make("entityspec_envs:Minefield-v0"), discrete=discrete), tmp_path) as env:
        env.reset(seed=0)
        for order in (2, 2, 3):  # the rover starts on the left edge, so "left" is masked out
            env.step(order if discrete else np.array([order]))
    data = es.open_dataset(tmp_path)
    policy = EntityPolicy(data.entity_spec)
    losses, step = clone_behaviour(policy, data, 1, learning_rate=0), data.transitions([2])
    expected = -policy(step.observations, step.actions).log_prob.item()
    assert -policy(*es.tree.take((step.observations, step.actions), 0)).log_prob.item() == pytest.approx(expected)
    assert losses == [pytest.approx(expected)]


def test_cloning_leaves_out_what_a_player_gave_while_it_sat_out(tmp_path):
    with contextlib.closing(es.VectorRecorder(es.EntityVectorEnv(Turns, 1), tmp_path)) as envs:
        envs.reset(seed=0)
        for said in ([1, 0], [0, 1]) * 2:  # whoever has the turn says 1
            envs.step({"say": np.array(said)})
    data = es.open_dataset(tmp_path)
    policy = EntityPolicy(data.entity_spec)
    clone_behaviour(policy, data, 20, seed=0)
    assert policy({"global": np.float32([[0], [1], [2], [3]])}, {"say": [1] * 4}).log_prob.exp().min() > 0.95


def test_cloning_refuses_actions_that_a_wrapper_has_rescaled(tmp_path):
    env = gym.wrappers.RescaleAction(es.FlattenEntities(gym.make("entityspec_envs:Swarm-v0", num_drones=2)), 0, 1)
    with es.Recorder(env, tmp_path) as env:
        env.reset(seed=0)
        env.step(env.action_space.sample())
    data = es.open_dataset(tmp_path)
    with pytest.raises(es.RecordingError, match="does not hold the spec's own actions"):
        clone_behaviour(EntityPolicy(data.entity_spec), data)


def recorded(folder, spec, raws, actions):
    seen = [spec.compile().encode(raw) for raw in raws]
    with es.Writer(folder, entity_spec=spec) as writer:
        writer.add_episode([*seen, seen[0]], actions, np.zeros(len(actions)), terminated=True)
    return es.open_dataset(folder)


MASKED = es.Spec({"unit": es.Entity("x", max_count=2)}, actions={"go": es.Choice(3, actors="unit", masked=True)})
TWO_UNITS = {"unit": [(0,), (1,)], "go_mask": [[1, 1, 0], [1, 1, 0]]}


def test_one_units_illegal_order_leaves_the_others_to_learn_from(tmp_path):
    data, policy = recorded(tmp_path, MASKED, [TWO_UNITS] * 8, [{"go": [1, 2]}] * 8), EntityPolicy(MASKED)
    losses = clone_behaviour(policy, data, 30, seed=0)
    assert losses[0] == pytest.approx(np.log(2), abs=0.2)
    assert score_actions(policy, data) == {"go": {"log_likelihood": pytest.approx(0, abs=0.05), "accuracy": 1}}


def test_nothing_to_learn_from_is_an_error(tmp_path):
    data = recorded(tmp_path, MASKED, [TWO_UNITS] * 8, [{"go": [2, 2]}] * 8)
    with pytest.raises(es.RecordingError, match="nothing to learn from"):
        clone_behaviour(EntityPolicy(MASKED), data)
    assert score_actions(EntityPolicy(MASKED), data) == {"go": {}}


def test_scores_are_means_over_the_entries_of_each_action(tmp_path):
    data, policy = recorded(tmp_path, MASKED, [TWO_UNITS] * 2, [{"go": [0, 0]}, {"go": [1, 2]}]), EntityPolicy(MASKED)
    odds = policy(MASKED.compile().encode(TWO_UNITS)).by_actor["go"].distribution.probabilities()
    likelihood, right = np.log([odds[0, 0], odds[1, 0], odds[0, 1]]).mean(), 1 + (odds[1].argmax() == 0)
    assert score_actions(policy, data)["go"] == pytest.approx({"log_likelihood": likelihood, "accuracy": right / 3})


@pytest.mark.parametrize("bounds", [(0, 1), (None, None), (-1e6, 1e6)])
@pytest.mark.parametrize("unit", [1e-4, 1e3])
def test_a_continuous_action_is_cloned_in_any_unit_and_within_any_bounds(tmp_path, unit, bounds):
    price = es.Continuous(1, *(each and each * unit for each in bounds), actors="shop")
    spec, costs = es.Spec({"shop": es.Entity("cost")}, actions={"price": price}), np.linspace(0.1, 0.9, 512) * unit
    costs = costs.reshape(-1, 4, 1)
    data = recorded(tmp_path, spec, [{"shop": each} for each in costs], [{"price": each} for each in costs])
    clone_behaviour(policy := EntityPolicy(spec), data, 15, batch_size=32, seed=0)
    assert score_actions(policy, data)["price"]["mean_error"] < 0.04 * unit


def test_memory_is_carried_through_long_episodes_and_never_into_the_next(tmp_path):
    collect(partial(Cue, 150), tmp_path, 12, policy="scripted", seed=0)
    data = es.open_dataset(tmp_path)
    policy = EntityPolicy(data.entity_spec, memory=8)
    assert data.lengths.max() > 128
    steps = data.transitions(np.arange(data.total_steps))
    whole = policy(steps.observations, steps.actions, lengths=data.lengths).log_prob.mean().item()
    assert score_actions(policy, data)["name"]["log_likelihood"] == pytest.approx(whole, abs=1e-6)


@pytest.mark.slow
def test_a_clone_remembers_a_cue(tmp_path):
    collect(Cue, tmp_path / "teacher", 2000, policy="scripted", seed=0)
    data = es.open_dataset(tmp_path / "teacher", in_memory=True)
    clone_behaviour(policy := EntityPolicy(data.entity_spec, memory=64), data, seed=0)
    assert collect(Cue, tmp_path / "clone", 200, policy=policy, seed=1).returns.mean() > 0.95


def test_a_network_with_memory_plays_each_players_episode_from_its_start(tmp_path):
    policy = EntityPolicy(Turns().entity_spec, memory=4)
    collect(Turns, tmp_path, 2, policy=policy)
    for episode in es.open_dataset(tmp_path):
        values = policy(es.tree.take(episode.observations, slice(2)), lengths=[2]).value.tolist()
        assert [each["value"] for each in episode.extras] == pytest.approx(values, abs=1e-6)
    with pytest.raises(es.SpecError, match="for_episode"):
        SavedPolicy(policy)(es.tree.take(episode.observations, 0), Turns(), np.random.default_rng())
