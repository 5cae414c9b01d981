import gymnasium as gym
import numpy as np
import pytest

import entityspec as es

sb3 = pytest.importorskip("stable_baselines3")
sb3_contrib = pytest.importorskip("sb3_contrib")

import torch  # noqa: E402
from stable_baselines3.common.env_checker import check_env  # noqa: E402
from stable_baselines3.common.noise import NormalActionNoise  # noqa: E402
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize  # noqa: E402

from entityspec.interop.sb3 import EntityExtractor, PadForSB3  # noqa: E402
from tests.encoding import rts  # noqa: E402
from tests.env.games import SPEC  # noqa: E402
from tests.env.test_trainer_needs import Doors, Push  # noqa: E402


@pytest.fixture(autouse=True)
def one_seeded_thread():
    torch.set_num_threads(1)
    torch.manual_seed(0)


def spec_of(max_count=4, items=50_000):
    item = es.Categorical("item", items, encoding="index")
    unit = es.Entity(es.Scalar("x", 100, 200), "y", es.Categorical("kind", 3), item, max_count=max_count)
    return es.Spec({"unit": unit, "keys": es.Entity("x", max_count=max_count)}, globals=["time"])


def extractor_of(spec, **options):
    return EntityExtractor(es.observation_space(spec, padded=True), spec, **options)


def tensors(spec, *raws):
    padded = spec.compile().pad(spec.compile().encode_batch({"global": [0]} | raw for raw in raws))
    return {key: torch.from_numpy(array) for key, array in padded.items()}


UNITS = [(100, -1.5, 0, 49_999), (150, 2.0, 2, 0), (200, 0.0, 1, 7)]


def test_order_does_not_matter():
    spec = spec_of()
    features = extractor_of(spec)(tensors(spec, {"unit": UNITS}, {"unit": UNITS[::-1]}))
    assert features.shape == (2, 128)
    torch.testing.assert_close(features[0], features[1])


def test_neither_the_amount_of_padding_nor_what_it_holds_matters():
    small, large = spec_of(3), spec_of(40)
    extractor, wide = extractor_of(small), extractor_of(large)
    wide.load_state_dict(extractor.state_dict())
    raws = {"unit": UNITS}, {"keys": [(1,)]}, {}
    padded = tensors(large, *raws)
    padded["unit"][~padded["unit_mask"]], padded["unit_item"][~padded["unit_mask"]] = 1000, 5
    torch.testing.assert_close(wide(padded), extractor(tensors(small, *raws)))


def test_every_real_value_matters():
    spec = spec_of()
    raws = [
        {"unit": [(100, 0, 0, 0)]},
        {"unit": [(110, 0, 0, 0)]},
        {"unit": [(100, 1, 0, 0)]},
        {"unit": [(100, 0, 1, 0)]},
        {"unit": [(100, 0, 0, 49_998)]},
        {"unit": [(100, 0, 0, 49_999)]},
        {"unit": [(100, 0, 0, 0)] * 2},
        {"unit": [(100, 0, 0, 0)], "keys": [(0,)]},
        {"unit": [(100, 0, 0, 0)], "global": [1]},
        {},
    ]
    assert torch.pdist(extractor_of(spec)(tensors(spec, *raws))).min() > 1e-3


def test_only_the_embeddings_of_real_rows_learn():
    spec = spec_of()
    extractor = extractor_of(spec)
    extractor(tensors(spec, {"unit": [UNITS[0], UNITS[2]]}, {})).sum().backward()
    (table,) = (module for module in extractor.modules() if isinstance(module, torch.nn.Embedding))
    assert table.weight.grad.any(dim=1).nonzero().ravel().tolist() == [7, 49_999]
    assert all(parameter.grad.isfinite().all() for parameter in extractor.parameters())


def test_bounded_features_are_scaled_alike_whatever_their_units():
    def features(scalar, value):
        torch.manual_seed(0)
        spec = es.Spec({"unit": es.Entity(scalar, max_count=2)}, globals=["time"])
        return extractor_of(spec)(tensors(spec, {"unit": [(value,)]}))

    expected = features(es.Scalar("x", -1, 1), 0.5)
    torch.testing.assert_close(features(es.Scalar("x", 1000, 5000), 4000), expected)
    torch.testing.assert_close(features(es.Scalar("x", 0, 8, normalize=True), 6), expected)
    torch.testing.assert_close(features(es.Scalar("x", 0, None), 0.5), expected)


def test_kept_rows_follow_their_slots():
    spec = spec_of()
    extractor = extractor_of(spec, features_dim=8, width=16, keep_rows=["unit"])
    features = extractor(tensors(spec, {"unit": UNITS}, {"unit": UNITS[::-1]}))
    assert features.shape[1] == extractor.features_dim == 8 + 4 * 16
    forward, backward = features[:, 8:].reshape(2, 4, 16)
    torch.testing.assert_close(forward[:3], backward[:3].flip(0))
    assert not torch.allclose(forward[0], forward[2])
    assert not forward[3].any()


def test_actors_and_targets_are_kept_by_default():
    assert extractor_of(SPEC, features_dim=8, width=4).features_dim == 8 + (2 + 3) * 4
    assert extractor_of(SPEC, features_dim=8, keep_rows=()).features_dim == 8


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("algorithm", [sb3.TD3, sb3.SAC])
def test_saturated_off_policy_actions_reach_the_game_as_its_bounds(algorithm, dtype):
    game = Push(dtype=dtype)
    noise = NormalActionNoise(np.full(1, 5), np.zeros(1))
    options = {"buffer_size": 16, "batch_size": 4, "learning_starts": 4, "policy_kwargs": {"net_arch": [4]}}
    algorithm("MlpPolicy", es.FlattenEntities(game), action_noise=noise, seed=0, **options).learn(8)
    assert game.heard == dtype(0.2)


@pytest.mark.parametrize(
    ("wrapper", "policy"), [(es.FlattenEntities, "MlpPolicy"), (es.PadEntities, "MultiInputPolicy")]
)
def test_dqn_learns_one_global_choice(wrapper, policy):
    game = Doors()
    game.on_illegal = "ignore"  # DQN knows nothing of masks
    env = wrapper(game, discrete=True)
    options = {"buffer_size": 200, "learning_starts": 60, "learning_rate": 0.05, "policy_kwargs": {"net_arch": []}}
    model = sb3.DQN(policy, env, seed=0, **options).learn(200)
    assert env.step(model.predict(env.reset()[0], deterministic=True)[0])[1] == 2


def model_of(algorithm, env, **extractor_options):
    spec = (env if isinstance(env, gym.Env) else env.envs[0]).get_wrapper_attr("entity_spec")
    keywords = {
        "features_extractor_class": EntityExtractor,
        "features_extractor_kwargs": {"spec": spec, "width": 16, "embedding_dim": 4, **extractor_options},
    }
    options = {"n_steps": 32, "batch_size": 32, "n_epochs": 2, "seed": 0, "device": "cpu"}
    return algorithm("MultiInputPolicy", env, policy_kwargs=keywords, **options)


def padded(name, **options):
    return es.PadEntities(gym.make(f"entityspec_envs:{name}-v0", **options))


@pytest.mark.filterwarnings("ignore:.*unconventional shape")
@pytest.mark.parametrize(
    ("algorithm", "name", "options"),
    [
        (sb3_contrib.MaskablePPO, "Skirmish", {"on_illegal": "raise"}),
        (sb3_contrib.MaskablePPO, "Minefield", {"on_illegal": "raise"}),
        (sb3.PPO, "MultiSnake", {}),
        (sb3.PPO, "Swarm", {"num_drones": 8}),
    ],
)
def test_a_model_trains_saves_and_loads(tmp_path, algorithm, name, options):
    check_env(padded(name, **options))
    env = padded(name, **options)
    model = model_of(algorithm, env)
    before = torch.nn.utils.parameters_to_vector(model.policy.features_extractor.parameters())
    model.learn(64).save(tmp_path / "model")
    loaded = algorithm.load(tmp_path / "model")
    after = torch.nn.utils.parameters_to_vector(loaded.policy.features_extractor.parameters())
    assert after.isfinite().all()
    assert not torch.equal(before, after)
    observation, _ = env.reset(seed=0)
    np.testing.assert_array_equal(*(each.predict(observation, deterministic=True)[0] for each in (model, loaded)))


class Lookup(es.EntityEnv):
    """Pays for naming the parity of the global index. Neither its entity nor its globals have a column."""

    def __init__(self):
        number = es.Categorical("number", 4, encoding="index")
        super().__init__(es.Spec({"a.b": es.Entity(max_count=2)}, globals=[number], actions={"guess": es.Choice(2)}))

    def begin(self, options):
        self.number = int(self.np_random.integers(4))
        return es.restart({"a.b": [()], "global": [self.number]})

    def act(self, actions):
        return es.termination(int(actions["guess"].index == self.number % 2), {"global": [0]})


def test_ppo_learns_from_an_index_once_empty_arrays_are_left_out():
    with pytest.raises(es.SpecError, match=r"\['a.b', 'global'\].*PadForSB3"):
        model_of(sb3.PPO, es.PadEntities(Lookup()))
    env = PadForSB3(Lookup())
    model = model_of(sb3.PPO, env).learn(1024)
    for seed in range(12):
        assert env.step(model.predict(env.reset(seed=seed)[0], deterministic=True)[0])[1] == 1


def test_every_kind_of_feature_reaches_the_embedding_as_it_was_encoded():
    from entityspec.nn import pack
    from tests.laws.test_actions import Still

    spec = es.Spec(rts.SPEC.entities, globals=rts.SPEC.globals, actions={"go": es.Choice(2)})
    raw = {key: rows for key, rows in rts.raw().items() if not key.endswith("_mask")}
    with pytest.raises(es.SpecError, match=r"global_pixels.*PadForSB3"):
        model_of(sb3.PPO, es.PadEntities(Still(spec, raw)))
    env = PadForSB3(Still(spec, raw))
    model = model_of(sb3_contrib.MaskablePPO, env).learn(32)
    embedding, seen = model.policy.features_extractor.embedding, []
    expected = embedding(pack(spec, spec.compile().encode(raw)))
    embedding.register_forward_hook(lambda module, inputs, rows: seen.append(rows))
    model.predict(env.reset()[0], action_masks=env.action_masks())
    torch.testing.assert_close(seen[0], expected)


def test_normalised_masks_are_refused():
    envs = VecNormalize(DummyVecEnv([lambda: padded("MultiSnake")]))
    with pytest.raises(es.EncodeError, match="norm_obs=False"):
        model_of(sb3.PPO, envs).learn(32)


def test_a_mismatch_is_refused():
    spec = spec_of()
    for space in (es.flat_observation_space(spec), es.observation_space(spec_of(5), padded=True)):
        with pytest.raises(es.SpecError, match="PadEntities"):
            EntityExtractor(space, spec)
    with pytest.raises(es.SpecError, match="did you mean 'unit'"):
        extractor_of(spec, keep_rows=["units"])
    with pytest.raises(es.SpecError, match="unit_item has 16,777,217 categories"):
        extractor_of(spec_of(items=2**24 + 1))
