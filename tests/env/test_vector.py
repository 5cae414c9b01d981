import collections
import contextlib
import multiprocessing
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import entityspec as es
from tests.encoding.reference import assert_same
from tests.env.games import SPEC, Arena, Scripted

MAKERS = [partial(Arena, length, on_illegal="raise") for length in (2, 3, 9)]
GO = {"go": es.Choice(2)}


def wrapped(make, padded):
    env = gym.wrappers.TimeLimit(make(), 3)
    return es.PadEntities(env) if padded else env


def assert_same_play(ours, theirs, mode):
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert_same(ours.reset(seed=5)[0], theirs.reset(seed=5)[0])
    ours.action_space.seed(0)
    for _ in range(12):
        actions = ours.action_space.sample()
        assert actions in ours.action_space
        (observation, *results, info), (expected, *wanted, their_info) = ours.step(actions), theirs.step(actions)
        assert_same(observation, expected)
        assert observation in ours.observation_space
        np.testing.assert_equal(results, wanted)
        for mine, other in zip(info.pop("final_obs", ()), their_info.pop("final_obs", ()), strict=True):
            assert_same(mine or {}, other or {})
        np.testing.assert_equal(info, their_info)
        ended = results[1] | results[2]
        if mode == AutoresetMode.DISABLED and ended.any():
            assert_same(*(envs.reset(options={"reset_mask": ended})[0] for envs in (ours, theirs)))
    ours.close()
    theirs.close()


@pytest.mark.slow
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(("padded", "workers"), [(False, 0), (True, 0), (False, 2)])
def test_the_same_batches_as_sync_vector_env(mode, padded, workers):
    ours = es.EntityVectorEnv(MAKERS, padded=padded, autoreset_mode=mode, max_episode_steps=3, workers=workers)
    theirs = SyncVectorEnv([partial(wrapped, make, padded) for make in MAKERS], autoreset_mode=mode)
    assert_same_play(ours, theirs, mode)


@pytest.mark.slow
@pytest.mark.parametrize("padded", [False, True])
def test_the_same_batches_as_spawned_async_vector_env(padded):
    ours = es.EntityVectorEnv(MAKERS, padded=padded, max_episode_steps=3)
    theirs = AsyncVectorEnv([partial(wrapped, make, padded) for make in MAKERS], shared_memory=padded, context="spawn")
    assert_same_play(ours, theirs, AutoresetMode.NEXT_STEP)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ragged_observations_cannot_use_shared_memory():
    with pytest.raises(es.SpecError, match=r"PadEntities.*shared_memory=False"):
        AsyncVectorEnv(MAKERS, context="spawn")


@pytest.mark.parametrize("workers", [0, 2])
def test_a_bad_action_moves_no_env(workers):
    envs = es.EntityVectorEnv([partial(Arena, units=units, on_illegal="raise") for units in (1, 3)], workers=workers)
    batch, _ = envs.reset(seed=0)
    assert batch["unit"].lengths.tolist() == [1, 3]
    good = es.sample_actions(SPEC, batch, 0)
    for move, message in [
        (es.Ragged.from_arrays([[0], [0, 0, 3]]), r"env 1: move\[2\] = 3"),
        (es.Ragged.from_arrays([[0], [0, 0, 1]]), "env 1: .* masked out"),
        ([[0], [0, 0]], "env 1: move has shape"),
        (np.zeros(4, int), "an item for each of the 2 envs"),
    ]:
        with pytest.raises(es.ActionError, match=message):
            envs.step(good | {"move": move})
    assert envs.get_attr("steps") == (0, 0)
    assert envs.step(good | {"move": [[2], [2, 2, 0]]})[1].tolist() == [0.5, 1]
    assert envs.last_ids == [{"unit": ("u0",)}, {"unit": ("u0", "u1", "u2")}]
    envs.close()


def test_padded_masks_are_those_of_the_wrapper():
    ours = es.EntityVectorEnv(MAKERS, padded=True)
    theirs = SyncVectorEnv([partial(wrapped, make, True) for make in MAKERS])
    for seed in range(5):
        padded, _ = ours.reset(seed=seed)
        theirs.reset(seed=seed)
        np.testing.assert_array_equal(ours.action_masks(), theirs.call("action_masks"))
        ours.step(es.sample_actions(SPEC, padded, seed))


def infos_of(*infos):
    envs = es.EntityVectorEnv([partial(Scripted, GO, first=partial(es.restart, info=info)) for info in infos])
    return envs.reset()[1]


def test_infos_are_never_cast():
    growing = [1]
    info = infos_of(
        {"a": 0, "b": np.ones(1), "c": {"d": np.float16(1)}, "e": 2**70, "f": "text", "g": growing},
        {"a": 0.75, "b": np.ones(3), "e": 1, "h": np.ones(2, "i1")},
    )
    growing.append(2)
    assert [(type(value), value) for value in info["a"]] == [(int, 0), (float, 0.75)]
    assert [value.shape for value in info["b"]] == [(1,), (3,)]
    assert (info["c"]["d"].dtype, info["c"]["_d"].tolist(), info["_c"].tolist()) == ("f2", [1, 0], [1, 0])
    assert (info["e"].tolist(), info["f"].tolist(), info["g"][0]) == ([2**70, 1], ["text", None], [1])
    assert (info["h"].dtype, info["h"].tolist()) == ("i1", [[0, 0], [1, 1]])
    with pytest.raises(es.EncodeError, match="'_a'"):
        infos_of({"a": 1, "_a": 2})


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_reward_dtypes_and_shapes_last(mode):
    def make(finish):
        return Scripted(GO, lambda raw: finish([1, 0.5], raw, shape=2, dtype=np.float16, discount_dtype=bool))

    envs = es.EntityVectorEnv([partial(make, es.termination), partial(make, es.transition)], autoreset_mode=mode)
    envs.reset()
    for restarted in (False, mode == AutoresetMode.NEXT_STEP):
        rewards = envs.step({"go": [0, 0]})[1]
        np.testing.assert_array_equal(
            rewards, np.array([[0, 0] if restarted else [1, 0.5], [1, 0.5]], "f2"), strict=True
        )
        np.testing.assert_array_equal(
            envs.last_time_step.discount, np.array([[restarted] * 2, [True] * 2]), strict=True
        )


def test_nothing_is_silently_bypassed():
    class Overriding(Arena):
        def step(self, action):
            return super().step(action)

    for make in (Overriding, lambda: gym.wrappers.TimeLimit(Arena(), 3)):
        with pytest.raises(es.SpecError, match="SyncVectorEnv"):
            es.EntityVectorEnv(make, 2)
    with pytest.raises(es.SpecError, match="different specs"):
        es.EntityVectorEnv([Arena, partial(Scripted, GO)])


def test_ended_envs_need_a_reset_when_autoreset_is_disabled():
    envs = es.EntityVectorEnv(partial(Scripted, GO, partial(es.termination, 0)), 2, autoreset_mode="Disabled")
    envs.reset()
    envs.step({"go": [0, 0]})
    with pytest.raises(gym.error.ResetNeeded, match=r"\[0, 1\] have ended"):
        envs.step({"go": [0, 0]})


def test_a_workers_exception_or_death_raises_here_and_leaves_no_process():
    others = set(multiprocessing.active_children())
    bad = partial(Scripted, GO, lambda raw: es.transition(0, {"unit": [(np.nan,)]}))
    envs = es.EntityVectorEnv([partial(Scripted, GO), bad], workers=2)
    envs.reset()
    with pytest.raises(es.EncodeError, match=r"env 1: unit\[0\].x = nan"):
        envs.step({"go": np.zeros(2, int)})
    with pytest.raises(gym.error.ResetNeeded):
        envs.step({"go": np.zeros(2, int)})
    envs.reset()
    with pytest.raises(es.EntitySpecError, match="exit code 3"):
        envs.call("die")
    assert set(multiprocessing.active_children()) <= others


def test_a_stuck_worker_ends_with_its_killed_parent():
    program = (
        "import entityspec as es; from tests.env.games import Scripted\n"
        "es.EntityVectorEnv(lambda: Scripted({}), 1, workers=1).call('hang')"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]
    ) as run:
        assert run.stdout.readline() == b"hanging\n"
        run.kill()
        # The worker shares this pipe, so it reaches its end only once the worker is gone.
        assert run.communicate(timeout=60)[0] == b""


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("form", [lambda buffer: buffer, lambda buffer: es.Rows({"x": buffer[:, 0]}, [7])])
def test_envs_may_share_a_scratch_buffer_and_an_info(mode, form):
    buffer, info = np.zeros((1, 1)), {}

    class Sharing(Scripted):
        def begin(self, options):
            buffer[:] = info["drawn"] = int(self.np_random.integers(1000))
            return es.restart({"unit": form(buffer)}, info)

        def act(self, actions):
            return es.termination(0, self.begin({}).observation, info=info)

    makers = [partial(Sharing, GO)] * 3
    ours = es.EntityVectorEnv(makers, autoreset_mode=mode)
    ours.reset(seed=0)
    first = ours.last_infos
    assert len({each["drawn"] for each in first}) == 3
    for _ in range(3):
        batch, *_, infos = ours.step({"go": [0] * 3})
        assert batch["unit"].values.ravel().tolist() == infos["drawn"].tolist()
        assert len(set(infos["drawn"].tolist())) == 3
    assert first != ours.last_infos


def test_a_scripts_own_enum_and_id_class_reach_the_workers_and_come_back(tmp_path):
    (tmp_path / "script.py").write_text("""
import enum, typing
import entityspec as es

class Way(enum.Enum):
    LEFT, RIGHT = 1, 2

class Tag(typing.NamedTuple):
    number: int

SPEC = es.Spec({"unit": es.Entity("x")}, actions={"go": es.Choice(Way)})

class Game(es.EntityEnv):
    def __init__(self):
        super().__init__(SPEC)
    def begin(self, options):
        return es.restart({"unit": es.Rows([(0,)], [Tag(1)])})
    def act(self, actions):
        return es.transition(actions["go"].label is Way.RIGHT, self.begin({}).observation, info={"way": Way.LEFT})

if __name__ == "__main__":
    envs = es.EntityVectorEnv(Game, 1, workers=1)
    envs.reset()
    print(envs.step({"go": [1]})[1], envs.last_infos[0]["way"] is Way.LEFT, envs.last_ids)
""")
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) == (
        "[1.] True [{'unit': (Tag(number=1),)}]\n"
    )


def test_workers_close_in_good_order_beside_a_forked_process():
    envs = es.EntityVectorEnv(MAKERS, workers=1)
    (worker,) = envs._groups.workers
    with contextlib.closing(AsyncVectorEnv([lambda: gym.make("CartPole-v1")], context="fork")):
        envs.close()
    assert worker.process.exitcode == 0


def test_a_registered_envs_spec_goes_through_json():
    spec = gym.envs.registration.EnvSpec.from_json(gym.make("entityspec_envs:MultiSnake-v0").spec.to_json())
    envs = gym.make_vec(spec, 2)
    envs.reset(seed=5)
    assert (type(envs), envs.np_random_seed) == (es.EntityVectorEnv, (5, 6))


def test_envs_may_share_a_tensor_and_a_named_tuple_of_arrays():
    torch = pytest.importorskip("torch")
    tensor, pair = torch.zeros(1, 1), collections.namedtuple("Pair", "array")(np.zeros(1))

    class Sharing(Scripted):
        def begin(self, options):
            tensor[:] = pair.array[:] = drawn = int(self.np_random.integers(1000))
            return es.restart({"unit": tensor[:1]}, {"drawn": drawn, "tensor": tensor, "pair": pair})

        def act(self, actions):
            start = self.begin({})
            return es.transition(0, start.observation, info=start.info)

    envs = es.EntityVectorEnv(partial(Sharing, GO), 3)
    for batch, *_, infos in (envs.reset(seed=0), envs.step({"go": [0] * 3})):
        drawn = infos["drawn"].tolist()
        assert len(set(drawn)) == 3
        assert batch["unit"].values.ravel().tolist() == drawn
        assert [each.item() for each in infos["tensor"]] == [each.array.item() for each in infos["pair"]] == drawn
