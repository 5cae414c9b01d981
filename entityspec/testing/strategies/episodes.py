"""Infos, and whole episodes of a spec, with an env that plays one back."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from attrs import field, frozen
from hypothesis import strategies as st
from hypothesis.extra import numpy as array_strategies

from entityspec.encoding import Observation, Rows
from entityspec.env.entity_env import EntityEnv
from entityspec.env.time_step import Info, TimeStep, restart, termination, transition, truncation
from entityspec.errors import ActionError
from entityspec.spec.spec import Spec
from entityspec.testing.strategies.actions import LegalChoices, step_draws
from entityspec.testing.strategies.arguments import check_size, check_type
from entityspec.testing.strategies.lists import stretched_lists
from entityspec.testing.strategies.observations import (
    DRAWN_OBSERVATIONS,
    Counts,
    Features,
    ObservationDrawer,
    Raw,
    reporting_bad_overrides,
)

# Few keys, so that steps share some; and among them those that a careless format would confuse.
_KEYS = st.sampled_from(["a", "b", "reward", "reward/dist", "0", 0, "", "größe"])
_DTYPES = st.sampled_from([np.dtype(np.dtype(code).name) for code in "qf?bhiBHIQed"])
_SHAPES = array_strategies.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3)
# The default alphabet has the same characters, and takes Hypothesis seconds to work out.
_TEXTS = st.text(st.characters(exclude_categories=["Cs"]), max_size=8)
_LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    _TEXTS,
    st.binary(max_size=8),
    _DTYPES.flatmap(array_strategies.from_dtype),
    array_strategies.arrays(_DTYPES, _SHAPES),
)


def infos(*, max_keys: int = 4, max_depth: int = 2) -> st.SearchStrategy[Info]:
    """Info dicts of plain data: None, numbers (NaN too), text, bytes, NumPy scalars and arrays.

    Values nest in lists, tuples and dicts up to `max_depth` deep. Keys recur, with values of other types.
    """
    max_keys, values = check_size(max_keys, "max_keys"), _LEAVES
    for _ in range(check_size(max_depth, "max_depth", 0, 8)):
        lists = st.lists(values, max_size=3)
        values = st.one_of(_LEAVES, lists, lists.map(tuple), _dicts(values, 3))
    return _dicts(values, max_keys)


def _dicts(values: st.SearchStrategy[Any], max_keys: int) -> st.SearchStrategy[Info]:
    keys = _KEYS if max_keys <= 4 else _KEYS | _TEXTS
    return st.lists(st.tuples(keys, values), max_size=max_keys).map(dict)


_DEFAULT_INFOS = infos(max_keys=3, max_depth=1)


@frozen(eq=False)
class GeneratedEpisode:
    """An episode of T steps: T+1 `raw_observations`, `observations` and `infos`, and T `actions` and `rewards`."""

    spec: Spec = field(repr=False)
    seed: int
    raw_observations: list[Raw]
    observations: list[Observation] = field(repr=False)
    actions: list[dict[str, Any]]
    rewards: list[float]
    infos: list[Info]
    terminated: bool

    @property
    def truncated(self) -> bool:
        """Whether it was cut off. Every generated episode ends in one of the two ways."""
        return not self.terminated

    def __len__(self) -> int:
        return len(self.actions)

    def make_env(self) -> EntityEnv:
        """An env that plays this episode after each reset, to test whatever takes an env."""
        return _Playback(self)


class _Playback(EntityEnv):
    def __init__(self, episode: GeneratedEpisode) -> None:
        super().__init__(episode.spec)
        self.episode = episode
        self.steps = 0

    def begin(self, options: dict[str, Any]) -> TimeStep:
        self.steps = 0
        return restart(self._raw(0), info=copy.deepcopy(self.episode.infos[0]))

    def act(self, actions: dict[str, Any]) -> TimeStep:
        episode, step = self.episode, self.steps + 1
        if step > len(episode):
            raise ActionError(f"the episode ended after {len(episode)} steps (call reset)")
        self.steps = step
        event: Callable[..., TimeStep] = transition
        if step == len(episode):
            event = termination if episode.terminated else truncation
        return event(episode.rewards[step - 1], self._raw(step), info=copy.deepcopy(episode.infos[step]))

    def _raw(self, step: int) -> Raw:
        """Rewarded rows that come and go need ids."""
        raw, encoded = self.episode.raw_observations[step], self.episode.observations[step]
        for name in raw.keys() & self.entity_spec.rewarded:
            if not isinstance(rows := raw[name], Rows) or rows.ids is None:
                raw = {**raw, name: Rows(rows.rows if isinstance(rows, Rows) else rows, range(len(encoded[name])))}
        return raw


def episodes(
    spec: Spec,
    *,
    min_steps: int = 1,
    max_steps: int | None = None,
    counts: Counts = None,
    features: Features = None,
    infos: st.SearchStrategy[Info] = _DEFAULT_INFOS,
) -> st.SearchStrategy[GeneratedEpisode]:
    """Finished episodes with legal actions and float32 rewards, of up to 8 steps more than `min_steps` by default.

    No game links one observation to the next. `counts` and `features` are those of `raw_observations`.
    """
    drawer = ObservationDrawer(spec, counts, features, playable=True, in_example=DRAWN_OBSERVATIONS)
    least = check_size(min_steps, "min_steps", 1)
    most = least + 8 if max_steps is None else check_size(max_steps, "max_steps", least)
    check_type(infos, st.SearchStrategy, "infos", "a strategy, such as st.just({})")
    encode = reporting_bad_overrides(spec.compile().encode)
    action_draws = step_draws(spec).strategy
    rewards = st.floats(allow_nan=False, allow_infinity=False, width=32)

    @st.composite
    def states(draw: st.DrawFn) -> tuple[Any, ...]:
        raw = drawer.draw(draw)
        return raw, LegalChoices(spec, encode(raw)).make_legal(draw(action_draws)), draw(rewards), draw(infos)

    @st.composite
    def whole_episodes(draw: st.DrawFn) -> GeneratedEpisode:
        drawn = draw(stretched_lists(states(), least + 1, most + 1, DRAWN_OBSERVATIONS))
        raws, actions, step_rewards, step_infos = map(list, zip(*drawn, strict=True))
        return GeneratedEpisode(
            spec,
            draw(st.integers(0)),
            raws,
            list(map(encode, raws)),
            list(map(copy.deepcopy, actions[:-1])),
            step_rewards[:-1],
            list(map(copy.deepcopy, step_infos)),
            draw(st.booleans()),
        )

    return whole_episodes()
