"""How the env checker chooses actions: by the env's spec if its spaces are the spec's, and else by its space."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from hypothesis import strategies as st

from entityspec.env.makers import Env
from entityspec.env.multi_player import players_of
from entityspec.env.spaces import ObservationSpace, action_space, flat_observation_space, observation_space
from entityspec.errors import ActionError
from entityspec.spec.arrays import Array
from entityspec.spec.spec import Spec
from entityspec.testing.strategies.actions import STEP_VALUES, LegalChoices, step_draws
from entityspec.testing.strategies.lists import SizedStrategy, sized_tuples
from entityspec.testing.strategies.numbers import floats, whole_numbers

_REACH = 100  # how far a Box's values go on a side that has no bound
_FRACTIONS = floats(-1.0, 1.0)


class ActionDrawer:
    """`step` draws the values for one step's action, whatever the env's state, and `legal_maker` makes them legal."""

    def __init__(self, env: Env) -> None:
        self._players = players_of(env)
        self.spec = env.get_wrapper_attr("entity_spec") if self._players else _acting_spec(env)
        self._padded = not isinstance(env.observation_space, ObservationSpace)
        self._samples = self.spec is None and not _is_builtin(env.action_space)
        if self.spec is not None:
            own = step_draws(self.spec)
            self.step = sized_tuples([own] * len(self._players)) if self._players else own
        else:
            self.step = SizedStrategy(st.integers(0, 2**32 - 1), 1, 0) if self._samples else _members(env.action_space)

    def legal_maker(self, env: Env, observation: Any) -> Callable[[Any], Any]:
        """A function from a draw to an action that is legal now. Raises `ActionError` if an actor has no choice."""
        if self.spec is not None and self._players:
            acting = env.get_wrapper_attr("last_acting")
            makers = {player: _view_maker(self.spec, player, observation[player]) for player in acting}
            return partial(_joint_action, self._players, makers)
        if self.spec is not None:
            choices = LegalChoices(self.spec, observation, self._padded)
            choices.require_any()
            return choices.make_legal
        if self._samples:
            # Under a wrapper that changes our observations, sampling is still legal, or raises.
            env.action_space.sample()
            return partial(_sample, env.action_space)
        return copy.deepcopy


def _view_maker(spec: Spec, player: str, view: Any) -> Callable[[Any], Any]:
    choices = LegalChoices(spec, view)
    try:
        choices.require_any()
    except ActionError as error:
        raise ActionError(f"{player}: {error}") from None
    return choices.make_legal


def _joint_action(players: tuple[str, ...], makers: dict[str, Callable[[Any], Any]], draws: Any) -> dict[str, Any]:
    return {player: makers[player](draw) for player, draw in zip(players, draws, strict=True) if player in makers}


def _sample(space: spaces.Space[Any], seed: int) -> Any:
    space.seed(seed)
    return space.sample()


def _acting_spec(env: Env) -> Spec | None:
    spec = env.get_wrapper_attr("entity_spec") if env.has_wrapper_attr("entity_spec") else None
    if not isinstance(spec, Spec) or not spec.actions:
        return None
    padded = not isinstance(env.observation_space, ObservationSpace)
    if padded and not all(entity.max_count for entity in spec.entities.values()):
        return None
    is_flat = isinstance(env.observation_space, spaces.Box)
    observed = flat_observation_space(spec) if is_flat else observation_space(spec, padded=padded)
    return spec if env.observation_space == observed and env.action_space == action_space(spec, padded=padded) else None


def _is_builtin(space: Any) -> bool:
    """This goes by the exact type, because a subclass may sample in a way of its own."""
    if type(space) in (spaces.Dict, spaces.Tuple):
        return all(map(_is_builtin, space.values() if type(space) is spaces.Dict else space))
    return type(space) in (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Box)


def _members(space: Any) -> SizedStrategy:
    """The members of a built-in space."""
    if type(space) is spaces.Tuple:
        return sized_tuples([_members(child) for child in space])
    if type(space) is spaces.Dict:
        together = sized_tuples([_members(child) for child in space.values()])
        return together.map(lambda values: dict(zip(space.keys(), values, strict=True)))
    if type(space) is spaces.Discrete:
        first, last = int(space.start), int(space.start) + int(space.n) - 1
        return SizedStrategy(whole_numbers(first, last), 1, min(max(0, first), last))
    size = min(math.prod(space.shape), STEP_VALUES)
    if type(space) is spaces.Box:
        return SizedStrategy(st.tuples(*[_FRACTIONS] * size), size, (0.0,) * size).map(partial(_in_box, space))
    counts, start = (space.nvec, space.start) if type(space) is spaces.MultiDiscrete else (2, 0)
    indices = SizedStrategy(st.tuples(*[whole_numbers(0, int(np.max(counts)) - 1)] * size), size, (0,) * size)
    return indices.map(lambda drawn: np.array(np.resize(drawn, space.shape) % counts + start, space.dtype))


def _in_box(box: spaces.Box, drawn: tuple[float, ...]) -> Array:
    """-1 is the lower bound, 1 the upper, and 0 the value nearest to zero."""
    fractions = np.resize(drawn, box.shape)
    middle = np.clip(0, box.low.astype(np.float64), box.high.astype(np.float64))
    low = np.where(box.bounded_below, box.low, middle - _REACH)
    high = np.where(box.bounded_above, box.high, middle + _REACH)
    values = middle + fractions * np.where(fractions < 0, middle - low, high - middle)
    with np.errstate(invalid="ignore"):  # the end of int64 rounds up as a float
        rounded = (values if box.low.dtype.kind == "f" else np.rint(values)).astype(box.dtype)
    return np.array(np.clip(rounded, box.low, box.high))
