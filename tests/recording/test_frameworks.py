"""Values and wrappers from torch, JAX and Stable-Baselines3."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from tests.recording.helpers import BOX, Counter, assert_identical


def check_all(folder, tensor):
    check_one_env(folder / "one", tensor)
    check_vector_env(folder / "vector", tensor)


def check_jax(folder):
    import jax.numpy

    for dtype in ("float32", "bfloat16"):
        check_all(folder / dtype, partial(jax.numpy.array, dtype=dtype))


@pytest.mark.parametrize(("dtype", "gradient"), [("float32", False), ("float32", True), ("bfloat16", False)])
def test_torch_tensors_are_stored_as_arrays(tmp_path, dtype, gradient):
    torch = pytest.importorskip("torch")
    check_all(tmp_path, partial(torch.tensor, dtype=getattr(torch, dtype), requires_grad=gradient))


@pytest.mark.skipif(not find_spec("jax"), reason="needs JAX")
def test_jax_arrays_are_stored_as_arrays(tmp_path):
    # In a process of its own, as JAX's threads could deadlock later tests that fork.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(check_jax, tmp_path).result()


def check_one_env(tmp_path, tensor):
    env = Counter(1, lambda step: {"in": [tensor([step, 0.5])]}, lambda step: tensor([0, step]), lambda _: tensor(0.25))
    env.action_space = BOX
    with es.Recorder(env, tmp_path) as env:
        env.reset()
        env.step(tensor([2, 3]), extras={"value": tensor(4)})
    (episode,) = es.open_dataset(tmp_path)
    assert_identical(
        (episode.observations, episode.actions, episode.rewards),
        (np.float32([[0, 0], [0, 1]]), np.float32([[2, 3]]), np.float32([0.25])),
    )
    assert_identical(episode.infos[1], {"in": [np.float32([1, 0.5])]})
    assert_identical(episode.extras[0], {"value": np.array(4, np.float32)})


def check_vector_env(tmp_path, tensor):
    with es.VectorRecorder(gym.make_vec("CartPole-v1", 2), tmp_path) as envs:
        envs.reset(seed=0)
        envs.step(np.array([0, 1]), extras={"logits": tensor([[0, 4], [1, 4]])})
    data = es.open_dataset(tmp_path)
    assert len(data) == 2
    for episode in data:
        assert_identical(episode.extras[0], {"logits": np.float32([episode.actions[0], 4])})


def test_a_tensor_is_taken_before_the_env_clips_it(tmp_path):
    class Clipping(Counter):
        action_space = BOX

        def step(self, action):
            return super().step(action.clamp_(-1, 1))

    with es.Recorder(Clipping(), tmp_path, transform=lambda step: None) as env:
        env.reset()
        env.step(pytest.importorskip("torch").tensor([5.0, -5.0]))
    assert es.open_dataset(tmp_path)[0].actions.tolist() == [[5, -5]]


def test_stable_baselines_vector_env_around_recorders(tmp_path):
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    envs = vec_env.DummyVecEnv([lambda length=length: es.Recorder(Counter(length), tmp_path) for length in (3, 4)])
    envs.seed(1)
    envs.reset()
    for _ in range(6):
        envs.step(np.array([0, 1]))
    envs.close()
    data = es.open_dataset(tmp_path)
    assert [(len(each), each.seed, each.complete) for each in data] == [
        (3, 1, True),
        (3, None, True),
        (4, 2, True),
        (2, None, False),
    ]
    assert (data[1].observations[-1].tolist(), data[1].infos[-1]) == ([1, 3], {"step": 3})
