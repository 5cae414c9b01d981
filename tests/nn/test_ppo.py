import copy
from functools import cache, partial
from itertools import islice

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import entityspec as es
from tests.nn.training_games import Aim, Countdown, Cue, Turns

torch = pytest.importorskip("torch")

from entityspec.env.driver import Driver  # noqa: E402
from entityspec.nn import EntityPolicy, PPOSettings, train_ppo  # noqa: E402
from entityspec.nn.advantages import chained_sums  # noqa: E402
from entityspec.nn.ppo import PPO  # noqa: E402

MODES = list(gym.vector.AutoresetMode)


def weights_of(policy):
    return torch.nn.utils.parameters_to_vector(policy.parameters())


def trained_critic(spec, **options):
    policy = EntityPolicy(spec, **options)
    policy.rescale_value(2)  # so that its values stand as they are
    return policy


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("ending", [es.termination, es.truncation])
def test_targets_are_right_at_each_ending_in_each_mode(experiences, ending, mode, padded):
    game = Countdown(ending)
    envs = es.EntityVectorEnv(lambda: Countdown(ending), 1, autoreset_mode=mode, padded=padded)
    policy = trained_critic(game.entity_spec)
    values = policy.value(game.entity_spec.compile().encode_batch(map(game.observe, range(4)))).tolist()
    (played,), (progress,) = experiences(policy, envs, 1, rollout_steps=11 if mode.value == "NextStep" else 9)
    third = 1 + 0.9 * values[3] * (ending is es.truncation)
    assert played.decisions.observations["global"][:, 0].tolist() == [0, 1, 2] * 3
    assert played.starts.tolist() == [True, False, False] * 3
    np.testing.assert_allclose(
        played.targets[None].values, [1 + 0.9 * (1 + 0.45 * third), 1 + 0.45 * third, third] * 3, atol=1e-5
    )
    assert progress.returns == [3, 3, 3]
    expected = {"mean_length": 3, "info/score": 3, "final_info/score": 7, "illegal_actions": 0, "clip_share": 0}
    assert {name: progress.metrics[name] for name in expected} == expected
    assert progress.metrics["entropy"] == pytest.approx(np.log(2), abs=0.05)
    explained = 1 - played.advantages[None].values.var() / played.targets[None].values.var()
    assert progress.metrics["explained_variance"] == pytest.approx(explained, abs=1e-5)


def test_a_decision_that_waits_for_its_outcome_is_learnt_from_in_the_next_update(experiences):
    envs = es.EntityVectorEnv(partial(Countdown, es.termination), 1, autoreset_mode="SameStep")
    policy = trained_critic(envs.entity_spec)
    value = policy.value(envs.entity_spec.compile().encode({"unit": [()], "global": [1]})).item()
    (first, second), _ = experiences(policy, envs, 2, rollout_steps=2)
    np.testing.assert_allclose(first.targets[None].values, [1 + 0.9 * value], atol=1e-5)
    np.testing.assert_allclose(second.targets[None].values, [1.45, 1], atol=1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_a_decision_lasts_until_its_players_next_turn(experiences, mode):
    envs = es.EntityVectorEnv(Turns, 1, autoreset_mode=mode)
    (played,), (progress,) = experiences(trained_critic(envs.entity_spec), envs, 1, rollout_steps=4)
    assert played.decisions.observations["global"][:, 0].tolist() == [0, 2, 1, 3]  # no view of one who sat out
    np.testing.assert_allclose(
        played.targets[None].values, [11 + 0.9 * 1100, 1100, -111 - 0.9 * 1000, -1000], rtol=1e-6
    )
    assert (progress.returns, progress.metrics["mean_length"]) == ([1111, -1111], 2)


@given(st.lists(st.tuples(st.floats(-9, 9), st.floats(0, 1), st.integers(1, 4)), max_size=20))
def test_chained_sums_are_those_of_a_loop_from_the_end(items):
    terms, factors, strides = np.array([*items, (0, 0, 1)]).T
    following = np.arange(len(terms)) + strides.astype(int)
    following[following >= len(items)] = -1
    expected = np.zeros(len(terms))
    for number in reversed(range(len(items))):
        expected[number] = terms[number] + factors[number] * expected[following[number]]
    np.testing.assert_allclose(chained_sums(terms, factors, following), expected, atol=1e-9)


def test_the_bonus_for_novelty_favours_rare_places_and_adds_up_to_nothing(experiences):
    envs = gym.make_vec("entityspec_envs:Minefield-v0", 8, autoreset_mode="SameStep")
    policy = trained_critic(envs.entity_spec)
    batch, _ = envs.reset(seed=0)
    policy.update_statistics(es.tree.concatenate([batch, envs.step(es.sample_actions(envs.entity_spec, batch, 0))[0]]))
    (plain, *_), _ = experiences(copy.deepcopy(policy), envs, 1, rollout_steps=5, gamma=0)
    (bonused,), _ = experiences(policy, envs, 1, rollout_steps=5, gamma=0, novelty_weight=1)
    _, places, visits = np.unique(plain.decisions.observations["rover"].values[:, :2], False, True, True, axis=0)
    surprise = -np.log(visits[places.ravel()])
    assert np.ptp(surprise) > 0
    np.testing.assert_allclose(
        bonused.targets[None].values - plain.targets[None].values, 2 * (surprise - surprise.mean()), atol=1e-5
    )


def best_of_eight(count=32):
    return gym.make_vec("entityspec_envs:BestOfMany-v0", count, num_candidates=8, num_picks=2)


@pytest.mark.slow
def test_ppo_learns_to_pick_the_best():
    envs = best_of_eight()
    history = train_ppo(EntityPolicy(envs.entity_spec), envs, 12_000, seed=0)
    assert np.mean(history[0].returns) < 0.3
    assert np.mean(history[-1].returns) > 0.9


@cache
def miss_after_training(**units):
    torch.manual_seed(0)
    envs = es.EntityVectorEnv(partial(Aim, **units), 64, autoreset_mode="SameStep")
    short = PPOSettings(rollout_steps=4, minibatch_size=64)
    history = train_ppo(EntityPolicy(envs.entity_spec), envs, 10_000, settings=short, seed=0)
    return -np.mean([each for update in history[-3:] for each in update.returns]) / units.get("reward", 1)


SCALES = st.integers(-9, 9).map(lambda power: 10.0**power)
UNITS = st.builds(lambda scale, shift: (scale, scale * shift), SCALES, st.integers(-1000, 1000))


@pytest.mark.slow
@settings(max_examples=5, deadline=None)
@given(reward=SCALES, feature=UNITS, action=UNITS, slack=st.sampled_from([1.0, 1e6]))
@example(reward=1e-20, feature=(1e-6, 1e-3), action=(1e6, -1e9), slack=1e6)
def test_a_game_is_learnt_as_well_in_any_units(reward, feature, action, slack):
    assert (usual := miss_after_training()) < 0.2  # to ignore the mark is to miss by 0.5 or more
    assert miss_after_training(reward=reward, feature=feature, action=action, slack=slack) < 1.2 * usual


@pytest.mark.slow
def test_an_action_is_learnt_within_bounds_that_are_far_too_wide():
    envs = es.EntityVectorEnv(partial(Aim, reach=1000), 128, autoreset_mode="SameStep")
    history = train_ppo(EntityPolicy(envs.entity_spec), envs, 100_000, seed=0)
    assert -np.mean(history[-1].returns) < 0.25  # to ignore the mark is to miss by 0.5 or more


@pytest.mark.parametrize("unit", [2.0**-40, 2.0**40])
def test_the_unit_of_rewards_changes_no_weight(unit):
    def weights(unit):
        torch.manual_seed(0)
        game = gym.make_vec("entityspec_envs:TreasureHunt-v0", 8)
        policy = EntityPolicy(game.entity_spec)
        train_ppo(policy, gym.wrappers.vector.TransformReward(game, lambda each: each * unit), 500, seed=0)
        return weights_of(policy)

    torch.testing.assert_close(weights(unit), weights(1.0))


@pytest.mark.parametrize(("count", "rollout_steps"), [(1, 1), (4, 8)])
def test_minibatches_of_one_step_learn(count, rollout_steps):
    envs = es.EntityVectorEnv(Aim, count, autoreset_mode="SameStep")
    policy = EntityPolicy(envs.entity_spec)
    before = weights_of(policy.network.heads)
    one = PPOSettings(rollout_steps=rollout_steps, minibatch_size=1, entropy_weight=0)
    train_ppo(policy, envs, 8, settings=one, seed=0)
    assert not torch.equal(weights_of(policy.network.heads), before)


def test_an_action_that_only_a_player_who_sits_out_has_is_not_trained():
    actions = {"ride": es.Choice(2, actors="knight"), "haunt": es.Choice(5, actors="ghost")}
    spec = es.Spec({"knight": es.Entity("hp"), "ghost": es.Entity("hp")}, actions=actions)
    views = {"alive": {"knight": [(1,)]}, "out": {"ghost": [(0,)]}}

    class Duel(es.MultiPlayerEnv):
        def acting_players(self):
            return ["alive"]

        def begin(self, options):
            return es.restart(views, shape=2)

        def act(self, actions):
            return es.transition([actions["alive"]["ride"].index, 0], views, shape=2)

    shared, own = EntityPolicy(spec), {name: EntityPolicy(spec) for name in views}
    before = [weights_of(each) for each in (shared.network.heads["haunt"], own["out"], shared.network.heads["ride"])]
    for policy in (shared, own):
        train_ppo(policy, es.EntityVectorEnv(lambda: Duel(spec, list(views)), 2), 64, seed=0)
    after = map(weights_of, (shared.network.heads["haunt"], own["out"], shared.network.heads["ride"]))
    assert [*map(torch.equal, before, after)] == [True, True, False]


@pytest.mark.parametrize(
    ("name", "options"), [("Outposts", {}), ("MultiSnakeBatch", {}), ("Courier", {}), ("Swarm", {"num_drones": 4})]
)
def test_a_seed_decides_a_run_of_any_kind_of_env(name, options):
    def weights(seed):
        torch.manual_seed(0)
        envs = gym.make_vec(f"entityspec_envs:{name}-v0", 2, **options)
        policy = EntityPolicy(envs.entity_spec, width=8)
        train_ppo(policy, envs, 1, settings=PPOSettings(rollout_steps=3, epochs=1), seed=seed)
        return weights_of(policy)

    assert torch.equal(weights(0), weights(0))
    assert not torch.equal(weights(0), weights(1))


class Team(es.EntityEnv):
    def __init__(self):
        super().__init__(es.Spec({"unit": es.Entity("x", max_count=3)}, actions={"go": es.Choice(2, actors="unit")}))

    def begin(self, options):
        return es.restart({"unit": [(0,), (1,), (2,)]}, shape=3)

    def act(self, actions):
        return es.termination(actions["go"].indices, {}, shape=3)


def summed(envs):
    return gym.wrappers.vector.TransformReward(envs, lambda rewards: rewards.sum(1))


@pytest.mark.parametrize(
    "make",
    [
        lambda: summed(es.EntityVectorEnv(Team, 4)),
        lambda: gym.wrappers.vector.DictInfoToList(summed(es.EntityVectorEnv(Team, 4, autoreset_mode="SameStep"))),
        lambda: gym.vector.SyncVectorEnv([lambda: gym.wrappers.TransformReward(Team(), sum)] * 4),
        lambda: (
            pytest.importorskip("array_api_compat")
            and gym.wrappers.vector.NumpyToTorch(summed(es.EntityVectorEnv(Team, 4, padded=True)))
        ),
    ],
)
@pytest.mark.slow
def test_wrapped_envs_are_learnt(make):
    history = train_ppo(EntityPolicy(Team().entity_spec), make(), 600, settings=PPOSettings(rollout_steps=8), seed=0)
    assert np.mean(history[-1].returns) > 2.5


@pytest.mark.parametrize("mode", MODES)
def test_memory_is_carried_between_updates_and_cleared_for_each_episode_and_player(experiences, mode):
    envs = es.EntityVectorEnv(Turns, 2, autoreset_mode=mode)
    policy = trained_critic(envs.entity_spec, memory=4)
    played, history = experiences(policy, envs, 4, rollout_steps=3)
    encode, expected = envs.entity_spec.compile().encode, {0: np.zeros(4), 1: np.zeros(4)}
    expected |= {step + 2: policy(encode({"global": [step]})).state.detach().numpy() for step in (0, 1)}
    decisions = es.tree.concatenate(each.decisions for each in played)
    assert len(decisions.states) >= 16
    for step, state in zip(decisions.observations["global"][:, 0], decisions.states, strict=True):
        np.testing.assert_allclose(state, expected[step], atol=1e-5)
    assert max(each.metrics.get("kl", 0) for each in history) < 1e-6  # training reads the memory as play did


@pytest.mark.slow
def test_a_cue_is_remembered():
    envs = es.EntityVectorEnv(partial(Cue, 20, 20), 128)
    history = train_ppo(EntityPolicy(envs.entity_spec, memory=64), envs, seed=0)
    assert np.mean([each for update in history[-3:] for each in update.returns]) > 0.95


@pytest.mark.slow
def test_entropy_can_stay_constant():
    def last_entropy(final):
        torch.manual_seed(0)
        envs, weight = summed(es.EntityVectorEnv(Team, 8, autoreset_mode="SameStep")), 2
        both = PPOSettings(rollout_steps=8, learning_rate=0.01, entropy_weight=weight, final_entropy_weight=final)
        return train_ppo(EntityPolicy(Team().entity_spec), envs, 2500, settings=both, seed=0)[-1].metrics["entropy"]

    assert last_entropy(0) + 0.1 < last_entropy(2) > 0.6


def test_a_run_goes_on_from_its_state_with_all_that_it_had():
    def run(state=None):
        envs = gym.make_vec("entityspec_envs:Outposts-v0", 1)
        short = PPOSettings(rollout_steps=2, past_versions=3)
        return PPO(EntityPolicy(envs.entity_spec, width=8), Driver(envs), 16, short, "self", 0, state)

    updates = iter(first := run())
    next(updates), next(updates)
    state = es.tree.copy(first.state())
    resumed = [run(es.tree.copy(state)) for _ in range(2)]
    assert len(resumed[0].seats.past) == 2
    assert es.tree.difference(resumed[0].state(), state) is None
    assert [[update.steps for update in each] for each in resumed] == [[12, 16]] * 2
    assert es.tree.difference(resumed[0].state(), resumed[1].state()) is None


@pytest.mark.slow
def test_a_run_that_is_broken_ten_times_learns_as_well():
    def last_return(breaks):
        torch.manual_seed(0)
        state, settings = None, PPOSettings(rollout_steps=8)
        for updates in [4] * breaks + [None]:
            envs = best_of_eight()
            ppo = PPO(EntityPolicy(envs.entity_spec), Driver(envs), 48 * 256, settings, "self", 0, state)
            history, state = [*islice(ppo, updates)], ppo.state()
        return np.mean([each for update in history[-4:] for each in update.returns])

    assert last_return(10) > last_return(0) - 0.03 > 0.85


def test_a_run_without_any_reward_says_that_it_learnt_nothing(monkeypatch):
    monkeypatch.setattr("entityspec.nn.ppo._STEPS_FOR_A_REWARD", 8)
    envs = es.EntityVectorEnv(partial(Aim, reward=0), 1)
    with pytest.warns(UserWarning, match="learnt nothing"):
        train_ppo(EntityPolicy(envs.entity_spec), envs, 8)


def test_infos_whose_keys_never_repeat_get_a_bounded_number_of_metrics():
    class Chatty(Aim):
        def act(self, actions):
            return super().act(actions)._replace(info={f"unit {self.mark} {number}": 1 for number in range(50)})

    history = train_ppo(EntityPolicy(Aim().entity_spec), es.EntityVectorEnv(Chatty, 1), 32, seed=0)
    assert len({name for update in history for name in update.metrics if "info/" in name}) == 200


def test_what_cannot_be_trained_is_refused():
    policy = EntityPolicy(best_of_eight().entity_spec)
    with pytest.raises(es.SpecError, match="make_vec"):
        train_ppo(policy, gym.make("CartPole-v1"))
    with pytest.raises(es.SpecError, match="for_spec"):  # its arrays have the same shapes, and another scale
        train_ppo(policy, gym.make_vec("entityspec_envs:BestOfMany-v0", 1, num_candidates=8, num_picks=4), 1)
    with pytest.raises(es.SpecError, match="sum them in a wrapper"):
        train_ppo(EntityPolicy(Team().entity_spec), es.EntityVectorEnv(Team, 1), 1)
    with pytest.raises(es.SpecError, match="env 0 gave the reward nan"):
        train_ppo(policy, gym.wrappers.vector.TransformReward(best_of_eight(), lambda each: each * np.nan), 1)
    with pytest.raises(es.SpecError, match="gamma = 2"):
        PPOSettings(gamma=2)
