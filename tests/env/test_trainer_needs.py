"""What stock trainers and wrappers need of an env: rounded actions, one `Discrete`, and a guarded `render`."""

import copy

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest

import entityspec as es
from tests.env.games import Arena


class Push(es.EntityEnv):
    """Pays the value that reached the game."""

    def __init__(self, low=-0.1, high=0.2, dtype=np.float32):
        push = es.Continuous(1, low, high, actors="unit")
        super().__init__(es.Spec({"unit": es.Entity("x", max_count=1)}, actions={"push": push}, dtype=dtype))

    def begin(self, options):
        return es.restart({"unit": [(0,)]})

    def act(self, actions):
        self.heard = actions["push"].values.item()
        return es.transition(0, {"unit": [(0,)]}, info={"heard": self.heard})


both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
OVERSHOOT = np.nextafter(np.float32(0.2), np.float32(1))


@both_dtypes
def test_an_overshoot_is_moved_to_the_bound_in_every_form(dtype):
    env = Push(dtype=dtype)
    env.reset()
    for given in (np.array([[OVERSHOOT]]), np.array([[OVERSHOOT]], np.float64), [[float(OVERSHOOT)]]):
        assert env.step({"push": given})[4]["heard"] == dtype(0.2)
    assert env.step({"push": np.array([[-0.10000002]])})[4]["heard"] == dtype(-0.1)
    for padded in (False, True):
        envs = es.EntityVectorEnv(lambda: Push(dtype=dtype), 2, padded=padded)
        envs.reset()
        values = np.full((2, 1), OVERSHOOT)
        action = values if padded else {"push": es.Ragged(values, np.arange(3))}
        assert envs.step(action)[4]["heard"].tolist() == [dtype(0.2)] * 2
        assert (values == OVERSHOOT).all()


@both_dtypes
def test_rescaled_extremes_stay_within_any_bounds(dtype):
    rng = np.random.default_rng(0)
    for _ in range(150):
        low = round(rng.normal() * 10.0 ** rng.integers(-2, 4), 3)
        high = low + round(10 ** rng.uniform(-2, 3), 3)
        game = Push(low, high, dtype)
        for ends in ((-1, 1), (0, 1)):
            env = gym.wrappers.RescaleAction(es.PadEntities(game), *(np.array([end], dtype) for end in ends))
            env.reset()
            for end in ends:
                env.step(np.array([end], np.float32))
                assert dtype(low) <= game.heard <= dtype(high)


@pytest.mark.parametrize(
    ("low", "high", "dtype", "value"),
    [
        (-0.1, 0.2, np.float32, 0.20001),
        (0, 1e-9, np.float32, 1.001e-9),
        (0, None, np.float32, -1e-9),
        (1.7e9, 1.7e9 + 100, np.float64, 1.7e9 + 101),
        (1e300, None, np.float64, np.inf),
    ],
)
def test_more_than_rounding_is_refused(low, high, dtype, value):
    env = Push(low, high, dtype)
    env.reset()
    for given in ([[value]], np.array([[value]])):
        with pytest.raises(es.ActionError, match=r"push\[0,0\]"):
            env.step({"push": given})


class Doors(es.EntityEnv):
    """The first of three doors is locked, and each pays its number."""

    def __init__(self):
        actions = {"door": es.Choice(3, masked=True)}
        super().__init__(es.Spec({"key": es.Entity("x", max_count=2)}, actions=actions), on_illegal="raise")

    def begin(self, options):
        return es.restart({"key": [(1,)], "door_mask": [False, True, True]})

    def act(self, actions):
        return es.termination(actions["door"].index or 0, {"door_mask": [True] * 3})


@pytest.mark.parametrize("wrapper", [es.PadEntities, es.FlattenEntities])
def test_one_global_choice_as_a_discrete(wrapper, tmp_path):
    env = copy.deepcopy(wrapper(Doors(), discrete=True))
    assert env.action_space == gym.spaces.Discrete(3)
    env.reset()
    env.action_space.seed(0)
    assert {env.action_space.sample() for _ in range(40)} == {1, 2}
    assert env.action_masks().tolist() == [False, True, True]
    for action in (2, np.int32(2), np.array(2), np.array([2])):
        env.reset()
        assert env.step(action)[1] == 2
    env.reset()
    for action in (3, 1.5, [1, 2], None):
        with pytest.raises(es.ActionError):
            env.step(action)
    with es.Recorder(env, tmp_path) as recorder:
        recorder.reset()
        recorder.step(2)
    data = es.open_dataset(tmp_path)
    assert (data.action_space, data.entity_spec) == (gym.spaces.Discrete(3), env.entity_spec)
    assert data[0].actions.tolist() == [2]
    envs = gym.vector.SyncVectorEnv([lambda: wrapper(Doors(), discrete=True)] * 2)
    envs.reset()
    assert envs.step(np.array([2, 1]))[1].tolist() == [2, 1]


@pytest.mark.parametrize(("game", "found"), [(Arena, "move: a Choice for each unit"), (Push, "push: a Continuous")])
def test_other_actions_cannot_be_one_discrete(game, found):
    with pytest.raises(es.SpecError, match=f"exactly one action.*{found}"):
        es.PadEntities(game(), discrete=True)


@pytest.mark.parametrize("name", ["Minefield", "MultiSnake", "Skirmish", "Swarm", "TreasureHunt"])
def test_sample_envs_render_only_after_a_reset(name):
    env = gym.make(f"entityspec_envs:{name}-v0", render_mode="ansi").unwrapped
    with pytest.raises(gym.error.ResetNeeded, match="before render"):
        env.render()
    env.reset(seed=0)
    assert isinstance(env.render(), str)


def test_an_inherited_render_needs_a_reset_and_works_within_begin():
    class Drawing:
        def render(self):
            return self.picture

    class Game(Drawing, Push):
        def begin(self, options):
            self.picture = "start"
            self.first_frame = self.render()
            return super().begin(options)

    env = cloudpickle.loads(cloudpickle.dumps(Game()))
    with pytest.raises(gym.error.ResetNeeded):
        env.render()
    env.reset()
    assert env.first_frame == env.render() == "start"
