"""The manual's table of Gymnasium's wrappers, cell by cell."""

import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import entityspec as es

MANUAL = (Path(__file__).parents[2] / "docs/environments.md").read_text("utf-8")
TABLE = re.findall(r"^\| `(\w+)` \| (.*) \|$", MANUAL.partition("## Gymnasium's wrappers")[2], re.MULTILINE)
SPEC = es.Spec({"unit": es.Entity("x", max_count=4)}, globals=["time"], actions={"go": es.Choice(2)})
REASONS = r"padded=True|observation space|only usable with|requires a Box|axis 0"
ARGUMENTS = {
    "ClipReward": (0, 1),
    "TimeLimit": (2,),
    "FrameStackObservation": (2,),
    "DelayObservation": (1,),
    "FilterObservation": (["unit"],),
    "DtypeObservation": (np.float64,),
}


class Crowd(es.EntityEnv):
    def __init__(self):
        super().__init__(SPEC)

    def begin(self, options):
        self.time = 0
        return es.restart({"global": [0]})

    def act(self, actions):
        self.time += 1
        raw = {"unit": self.np_random.random((self.time, 1)), "global": [self.time]}
        return (es.termination if self.time == 3 else es.transition)(2, raw, info={"time": self.time})


FORMS = {
    "ragged": Crowd,
    "padded": lambda: es.PadEntities(Crowd()),
    "flat": lambda: es.FlattenEntities(Crowd()),
    "vector": lambda: es.EntityVectorEnv(Crowd, 2),
    "padded vector": lambda: es.EntityVectorEnv(Crowd, 2, padded=True),
}
CELLS = [(name, *cell) for name, row in TABLE for cell in zip(FORMS, row.split(" | "), strict=True)]


def play(wrapper, form):
    env = wrapper(FORMS[form](), *ARGUMENTS.get(wrapper.__name__, ()))
    env.reset(seed=0)
    for _ in range(5):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        if "vector" not in form and (terminated or truncated):
            env.reset()
    return observation, env.observation_space


def test_the_table_is_found():
    assert len(TABLE) >= 13


@pytest.mark.parametrize(("name", "form", "verdict"), CELLS)
def test_a_stock_wrapper_does_what_the_manual_says(name, form, verdict):
    if name == "NumpyToTorch":
        pytest.importorskip("array_api_compat")
        pytest.importorskip("torch")
        pytest.importorskip("numpy", "2.1")
    if name in ("NormalizeObservation", "DtypeObservation") and verdict == "no":
        pytest.importorskip("gymnasium", "1.4")  # before that, they refuse with a bare assert
    wrapper = getattr(gym.wrappers.vector if "vector" in form else gym.wrappers, name, None)
    if verdict == "-":
        assert wrapper is None
    elif verdict == "no":
        with pytest.raises((ValueError, TypeError), match=REASONS):
            play(wrapper, form)
    else:
        observation, space = play(wrapper, form)
        if name == "NumpyToTorch":
            assert type(observation if form == "flat" else observation["unit"]).__name__ == "Tensor"
        else:
            assert observation in space
