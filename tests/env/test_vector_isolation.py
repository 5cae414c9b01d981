"""Nothing that one game does reaches another game's observation, reward or options."""

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from tests.encoding.reference import assert_same

SPEC = es.Spec(
    {"unit": es.Entity("x", max_count=40)},
    globals=["level"],
    actions={"go": es.Choice(2, masked=True)},
)
ARRAY, ROW, LEVEL, MASK, REWARD = np.zeros((40, 1)), [0.0], [0.0], [True, True], np.zeros(2, np.float32)
FORMS = [
    lambda count: ARRAY[:count],
    lambda count: {"x": ARRAY[:count, 0]},
    lambda count: list(ARRAY[:count]),
    lambda count: [ROW] * count,
    lambda count: es.Rows(ARRAY[:count], ids=range(count)),
    lambda count: np.array([[ARRAY[0].reshape(())]] * count, object).reshape(count, 1),
]


def in_shared_buffers(rng):
    ARRAY[:], ROW[0], LEVEL[0], MASK[1] = rng.random((40, 1)), rng.random(), rng.random(), rng.random() < 0.5
    return {"unit": FORMS[rng.integers(len(FORMS))](rng.choice([0, 1, 3, 40])), "global": LEVEL, "go_mask": MASK}


class Sharing(es.EntityEnv):
    """Uses the module's buffers only after its reset."""

    def __init__(self):
        super().__init__(SPEC)

    def begin(self, options):
        level = options.pop("levels", [0]).pop()
        return es.restart({"global": [level], "go_mask": [True, True]}, shape=2)

    def act(self, actions):
        REWARD[:] = self.np_random.random(2)
        finish = es.termination if self.np_random.random() < 0.2 else es.transition
        return finish(0, in_shared_buffers(self.np_random), shape=2)._replace(reward=REWARD)


def test_buffers_first_shared_after_the_reset_give_what_single_envs_give():
    envs, singles = es.EntityVectorEnv(Sharing, 9, autoreset_mode="SameStep"), [Sharing() for _ in range(9)]
    envs.reset(seed=0)
    for seed, env in enumerate(singles):
        env.reset(seed=seed)
    for _ in range(20):
        batch, rewards, _, _, infos = envs.step({"go": np.zeros(9, int)})
        for number, env in enumerate(singles):
            observation, reward, terminated, _, _ = env.step({"go": 0})
            if terminated:
                assert_same(infos["final_obs"][number], observation)
                observation, _ = env.reset()
            assert_same({key: value[number] for key, value in batch.items()}, observation)
            assert rewards[number].tolist() == reward.tolist()


def test_a_generator_of_raw_observations_may_reuse_its_buffers():
    encoder = SPEC.compile()
    batch = encoder.encode_batch(in_shared_buffers(np.random.default_rng(seed)) for seed in range(100))
    for seed in range(100):
        expected = encoder.encode(in_shared_buffers(np.random.default_rng(seed)))
        assert_same({key: value[seed] for key, value in batch.items()}, expected)
    assert_same(encoder.encode_batch(iter([])), encoder.encode_batch([]))


@pytest.mark.parametrize(
    "fault",
    [
        {"unit": [(0,), (np.nan,)]},
        {"unit": np.array([[0], [np.nan]])},
        {"unit": [(0,)] * 41},
        {"unit": 3},
        {"global": [None]},
        {"go_mask": [True]},
        {"other": []},
    ],
)
def test_a_generator_and_a_list_get_the_same_error(fault):
    good = {"unit": np.zeros((2, 1)), "global": [0], "go_mask": [True, True]}
    raws, messages = [good, good | {"unit": []}, good | fault, good], set()
    for given in raws, iter(raws):
        with pytest.raises(es.EncodeError, match=r"^observation 2: ") as caught:
            SPEC.compile().encode_batch(given)
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_each_env_has_its_own_nested_options():
    options = {"levels": [1, 7]}
    assert es.EntityVectorEnv(Sharing, 3).reset(options=options)[0]["global"].tolist() == [[7]] * 3
    assert options == {"levels": [1, 7]}


@pytest.mark.parametrize(("seed", "other"), [(0, 1), (np.int64(3), 4), ([5, None], [6, None])])
def test_a_seed_reaches_the_vector_envs_own_generator(seed, other):
    def draw(seed):
        envs = es.EntityVectorEnv(Sharing, 2)
        envs.reset(seed=seed)
        return envs.np_random.random()

    assert draw(seed) == draw(seed) != draw(other)


def test_a_reward_whose_shape_changes_is_named():
    envs = es.EntityVectorEnv(Sharing, 1)
    envs.reset(seed=0)
    envs.step({"go": [0]})
    envs.reset()
    envs.set_attr("act", lambda actions: es.transition(0, {"global": [0], "go_mask": [True, True]}, shape=3))
    with pytest.raises(es.EncodeError, match=r"rewards differ in shape: \(2,\) and \(3,\)"):
        envs.step({"go": [0]})
    with pytest.raises(gym.error.ResetNeeded):
        envs.step({"go": [0]})
