import contextlib

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from entityspec.collect import collect

torch = pytest.importorskip("torch")

from entityspec.nn import EntityPolicy, PPOSettings, SavedPolicy, clone_behaviour, train_ppo  # noqa: E402
from entityspec.nn.ppo import _loss  # noqa: E402
from entityspec.nn.rollouts import Rollouts  # noqa: E402


class Countdown(es.EntityEnv):
    """Pays 1 for each of three steps, the second of which has the discount 0.5. Then it ends as it is told."""

    def __init__(self, ending):
        entities = {"unit": es.Entity(max_count=3)}
        super().__init__(es.Spec(entities, globals=["step"], actions={"go": es.Choice(2, actors="unit")}))
        self.ending = ending

    def begin(self, options):
        self.steps = 0
        return es.restart(self.observe(0))

    def act(self, actions):
        self.steps += 1
        if self.steps == 3:
            return self.ending(1, self.observe(3))
        return es.transition(1, self.observe(self.steps), discount=1 / self.steps)

    def observe(self, step):
        return {"unit": [()] * step, "global": [step]}


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
@pytest.mark.parametrize("ending", [es.termination, es.truncation])
def test_targets_are_right_at_each_ending_in_each_mode(ending, mode, padded):
    game = Countdown(ending)
    envs = es.EntityVectorEnv(lambda: Countdown(ending), 1, autoreset_mode=mode, padded=padded)
    policy = EntityPolicy(game.entity_spec)
    rollouts = Rollouts(policy, envs, np.random.default_rng(0))
    values = policy.value(game.entity_spec.compile().encode_batch(map(game.observe, range(4)))).tolist()
    experience, returns = rollouts.play(10 if mode == gym.vector.AutoresetMode.NEXT_STEP else 8, 0.9, 1)
    third = 1 + 0.9 * values[3] * (ending is es.truncation)
    second, unfinished = 1 + 0.45 * third, 1 + 0.45 * values[2]
    expected = [1 + 0.9 * second, second, third] * 2 + [1 + 0.9 * unfinished, unfinished]
    assert experience.observations["global"][:, 0].tolist() == [0, 1, 2, 0, 1, 2, 0, 1]
    np.testing.assert_allclose(experience.targets, expected, atol=1e-5)
    assert returns == [3, 3]


def test_the_bonus_for_novelty_favours_rare_places_and_adds_up_to_nothing():
    def experience(novelty):
        torch.manual_seed(0)
        envs = gym.make_vec("entityspec_envs:Minefield-v0", 8, autoreset_mode="SameStep")
        return Rollouts(EntityPolicy(envs.entity_spec), envs, np.random.default_rng(0)).play(4, 0, 0, novelty)[0]

    plain = experience(0)
    _, places, visits = np.unique(plain.observations["rover"].values[:, :2], False, True, True, axis=0)
    surprise = -np.log(visits[places.ravel()])
    assert np.ptp(surprise) > 0
    np.testing.assert_allclose(experience(2).targets - plain.targets, 2 * (surprise - surprise.mean()), atol=1e-6)


def best_of_eight():
    return gym.make_vec("entityspec_envs:BestOfMany-v0", 32, num_candidates=8, num_picks=2)


def test_ppo_learns_to_pick_the_best():
    envs = best_of_eight()
    history = train_ppo(EntityPolicy(envs.entity_spec), envs, 8_000, seed=0)
    assert np.mean(history[0].returns) < 0.3
    assert np.mean(history[-1].returns) > 0.9


@pytest.mark.parametrize(
    ("name", "options"), [("Outposts", {}), ("MultiSnakeBatch", {}), ("Courier", {}), ("Swarm", {"num_drones": 4})]
)
def test_a_seed_decides_a_run_of_any_kind_of_env(name, options):
    def weights(seed):
        torch.manual_seed(0)
        envs = gym.make_vec(f"entityspec_envs:{name}-v0", 2, **options)
        policy = EntityPolicy(envs.entity_spec, width=8)
        train_ppo(policy, envs, 1, settings=PPOSettings(rollout_steps=3, epochs=1), seed=seed)
        return torch.nn.utils.parameters_to_vector(policy.parameters())

    assert torch.equal(weights(0), weights(0))
    assert not torch.equal(weights(0), weights(1))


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
def test_cloning_takes_a_padded_recording_and_leaves_out_illegal_steps(tmp_path, wrapper, discrete):
    with es.Recorder(wrapper(gym.make("entityspec_envs:Minefield-v0"), discrete=discrete), tmp_path) as env:
        env.reset(seed=0)
        for order in (2, 2, 3):  # the rover starts on the left edge, so "left" is masked out
            env.step(order if discrete else np.array([order]))
    data = es.open_dataset(tmp_path)
    policy = EntityPolicy(data.entity_spec)
    step = data.transitions([2])
    expected = -policy(step.observations, step.actions).log_prob.item()
    assert -policy(*es.tree.take((step.observations, step.actions), 0)).log_prob.item() == pytest.approx(expected)
    assert clone_behaviour(policy, data, 1) == [pytest.approx(expected)]


class Turns(es.MultiPlayerEnv):
    """Two players take turns for four steps, and always see the same."""

    def __init__(self):
        super().__init__(es.Spec({}, globals=["one"], actions={"say": es.Choice(2)}), ["first", "second"])
        self.views = {player: {"global": [1]} for player in self.players}

    def acting_players(self):
        return [self.players[self.steps % 2]]

    def begin(self, options):
        self.steps = 0
        return es.restart(self.views, shape=2)

    def act(self, actions):
        self.steps += 1
        return (es.transition if self.steps < 4 else es.termination)([0, 0], self.views, shape=2)


def test_ppo_does_not_learn_from_what_a_player_gave_while_it_sat_out():
    envs = es.EntityVectorEnv(Turns, 1, autoreset_mode="SameStep")
    policy = EntityPolicy(envs.entity_spec)
    played, _ = Rollouts(policy, envs, np.random.default_rng(0)).play(4, 0.9, 1)
    assert played.acted.tolist() == [True, False, False, True] * 2
    with torch.no_grad():
        for weights in policy.parameters():
            weights += torch.linspace(-0.1, 0.1, weights.numel()).view_as(weights)

    def loss(flipped):
        actions = {"say": played.actions["say"] ^ flipped}
        return _loss(policy, played._replace(actions=actions, advantages=np.arange(8.0) ** 2), PPOSettings(), 1).item()

    assert loss(0) == loss(~played.acted) != loss(played.acted)


def test_cloning_leaves_out_what_a_player_gave_while_it_sat_out(tmp_path):
    with contextlib.closing(es.VectorRecorder(es.EntityVectorEnv(Turns, 1), tmp_path)) as envs:
        envs.reset(seed=0)
        for said in ([1, 0], [0, 1]) * 2:  # whoever has the turn says 1
            envs.step({"say": np.array(said)})
    data = es.open_dataset(tmp_path)
    policy = EntityPolicy(data.entity_spec)
    clone_behaviour(policy, data, 20, seed=0)
    assert policy({"global": np.ones(1, np.float32)}, {"say": 1}).log_prob.exp() > 0.95


def test_cloning_refuses_actions_that_a_wrapper_has_rescaled(tmp_path):
    env = gym.wrappers.RescaleAction(es.FlattenEntities(gym.make("entityspec_envs:Swarm-v0", num_drones=2)), 0, 1)
    with es.Recorder(env, tmp_path) as env:
        env.reset(seed=0)
        env.step(env.action_space.sample())
    data = es.open_dataset(tmp_path)
    with pytest.raises(es.RecordingError, match="does not hold the spec's own actions"):
        clone_behaviour(EntityPolicy(data.entity_spec), data)


def test_what_cannot_be_trained_is_refused():
    policy = EntityPolicy(best_of_eight().entity_spec)
    with pytest.raises(es.SpecError, match="make_vec"):
        train_ppo(policy, gym.make("CartPole-v1"))
    with pytest.raises(es.SpecError, match="for_spec"):  # its arrays have the same shapes, and another scale
        train_ppo(policy, gym.make_vec("entityspec_envs:BestOfMany-v0", 1, num_candidates=8, num_picks=4), 1)
    with pytest.raises(es.SpecError, match="gamma = 2"):
        PPOSettings(gamma=2)
