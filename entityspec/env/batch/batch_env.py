"""The base class of envs that hold all their games as arrays."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike, DTypeLike

from entityspec import tree
from entityspec.encoding.batch_rows import BatchRows
from entityspec.env.actions import Actions
from entityspec.env.batch.actions import BatchAction, report_illegal
from entityspec.env.context import ActionContext
from entityspec.env.entity_env import ILLEGAL_ACTIONS, OnIllegal, Options, check_on_illegal, check_render_mode
from entityspec.env.entity_rewards import require_ids, settle_batch
from entityspec.env.infos import as_flags, merge_columns
from entityspec.env.record import States
from entityspec.env.time_step import EntityRewards, Info, number_formats
from entityspec.env.vector.base import BaseVectorEnv, Seeds, VectorStep, check_time_limit, different_reward_shapes
from entityspec.errors import EncodeError, SpecError, show
from entityspec.spec.arrays import Array, Shape, as_array
from entityspec.spec.spec import Spec, check_spec_argument


class BatchStep(NamedTuple):
    """What a `BatchEnv`'s `act` returns. Each part has an item for each game, or is one value for all.

    `reward` may have more axes, for several agents. `discount` lies in 0..1, and is 0 wherever a game has
    terminated. They are stored as `dtype`, or the discount as `discount_dtype`. `info` is a dict of columns,
    with bools under `_key` if only some games have `key`.

    `entity_rewards` has a column for each `rewarded` entity, laid out as those that `observe` gave before this move.
    `reward` is then the team's, and `step` returns the sum.
    """

    reward: ArrayLike
    terminated: ArrayLike
    truncated: ArrayLike = False
    discount: ArrayLike = 1
    info: Info | None = None
    dtype: DTypeLike = np.float32
    discount_dtype: DTypeLike | None = None
    entity_rewards: EntityRewards | None = None


class BatchEnv(BaseVectorEnv):
    """A vector env that keeps all games in arrays. Subclass it with `begin`, `act` and `observe`.

    To its user it looks like an `EntityVectorEnv`, and it takes the same options but for `workers`. All games
    draw from the one generator `np_random`, which a seed for any of them seeds anew.

    >>> class Walk(BatchEnv):
    ...     def __init__(self, num_envs, **options):
    ...         super().__init__(Spec({}, globals=["x"], actions={"step": Choice(3)}), num_envs, **options)
    ...         self.x = np.zeros(num_envs)
    ...     def begin(self, games, options):
    ...         self.x[games] = 0
    ...     def act(self, actions):
    ...         self.x += actions["step"].values
    ...         return BatchStep(reward=-1, terminated=self.x >= 2)
    ...     def observe(self, games):
    ...         return {"global": {"x": self.x[games]}}
    >>> envs = Walk(3)
    >>> _ = envs.reset()
    >>> batch, rewards, terminated, truncated, infos = envs.step({"step": np.array([0, 1, 2])})
    >>> batch["global"].tolist(), terminated.tolist()
    ([[0.0], [1.0], [2.0]], [False, False, True])
    """

    def __init__(
        self,
        spec: Spec,
        num_envs: int | None,
        *,
        padded: bool = False,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        on_illegal: OnIllegal = "ignore",
        render_mode: str | None = None,
    ) -> None:
        check_spec_argument(spec)
        check_on_illegal(on_illegal)
        check_render_mode(render_mode, self.metadata)
        if num_envs is None:
            raise SpecError(f"{type(self).__name__} holds many games (use gymnasium.make_vec, or give num_envs)")
        super().__init__(spec, num_envs, padded=padded, autoreset_mode=autoreset_mode)
        self.on_illegal, self.render_mode = on_illegal, render_mode
        self._time_limit = check_time_limit(max_episode_steps)  # a game may have its own `max_episode_steps`
        self._episode_steps = np.zeros(self.num_envs, np.int64)
        self._reward_shape: Shape | None = None
        self._latest_rows: dict[str, BatchRows] = {}  # whose each row is, in the latest observation of all games

    def begin(self, games: Array, options: Options) -> Info | None:
        """Start new episodes in `games`, an array of rising numbers, and leave the other games as they are.

        It draws from `self.np_random`, and may return an info whose columns have an item for each of `games`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define begin(self, games, options)")

    def act(self, actions: dict[str, BatchAction]) -> BatchStep:
        """Move all games by checked, legal actions.

        In next-step mode a game that has just ended is moved once more. That move counts for nothing, and
        `begin` follows it.
        """
        raise NotImplementedError(f"{type(self).__name__} must define act(self, actions)")

    def observe(self, games: Array) -> Mapping[str, Any]:
        """The columns of `games`, as `Encoder.encode_batch` takes them. It must not change the games."""
        raise NotImplementedError(f"{type(self).__name__} must define observe(self, games)")

    def shorten_episodes(self, max_steps: int) -> None:
        """From now on, truncate episodes after `max_steps` steps, unless the time limit is shorter already."""
        self._time_limit = min(filter(None, (self._time_limit, check_time_limit(max_steps))), default=None)

    def _reset_envs(self, chosen: Array, seeds: Seeds, options: Options | None) -> tuple[VectorStep, Info]:
        infos: Info = {}
        self._begin_games(chosen.nonzero()[0], tree.copy(options or {}), infos)
        states, nobody = self._observe_games(np.arange(self.num_envs), infos), np.zeros(self.num_envs, bool)
        zeros, last = np.zeros(self.num_envs, np.float32), self._latest
        rewards, discounts = (zeros, zeros) if last is None else (last.rewards, last.discounts)
        return VectorStep(states, np.zeros_like(rewards), np.ones_like(discounts), nobody, nobody), {**infos}

    def _begin_games(self, games: Array, options: Options, infos: Info) -> None:
        if len(games):
            self._episode_steps[games] = 0
            if (info := self.begin(games.copy(), options)) is not None:
                merge_columns(infos, self.num_envs, games, info, len(games), np.arange(len(games)), "info")

    def _observe_games(self, games: Array, infos: Info) -> States:
        raw = self.observe(games.copy())
        observed = self._encoder.encode_columns(raw, len(games), lambda position: f"env {games[position]}: ")
        if len(games) == self.num_envs:
            self._latest_rows = observed.rows
        ids = {
            name: rows.ragged(rows.names)  # a rewarded row without an id is followed by its slot
            for name, rows in observed.rows.items()
            if rows.ids is not None or (name in self.entity_spec.rewarded and rows.width is not None)
        }
        return States(games, observed.batch, infos, ids, infos)

    def _check_actions(self, actions: Actions, context: ActionContext) -> tuple[Actions, Info]:
        rows, size, strict = self._latest_rows, self.num_envs, self.on_illegal == "raise"
        legal: Actions = {}
        illegal: Info = {}
        for action, values, acting, refused in self._read_actions(actions, context):
            if refused is not None:
                illegal |= report_illegal(action, BatchAction(action, rows, size, values, refused), size, strict)
            legal[action.name] = BatchAction(action, rows, size, values, acting)
        return legal, illegal

    def _step_envs(self, actions: tuple[Actions, Info]) -> VectorStep:
        (legal, illegal), size, waiting = actions, self.num_envs, self._autoreset.waiting
        step = self.act(legal)
        if not isinstance(step, BatchStep):
            raise EncodeError(f"{type(self).__name__}.act returned {show(step)}: expected a BatchStep")
        terminated = as_flags(step.terminated, size, "terminated") > waiting
        truncated = as_flags(step.truncated, size, "truncated") > terminated
        self._episode_steps += 1
        if self._time_limit is not None:
            truncated |= self._episode_steps >= self._time_limit
        truncated &= ~waiting
        rewards, discounts = self._checked_rewards(step, terminated)
        acted_on, parts = {name: self._latest_rows[name] for name in self.entity_spec.rewarded}, None
        if acted_on or step.entity_rewards is not None:
            rewards, parts = settle_batch(rewards, step.entity_rewards, acted_on, ~waiting)
        given = [] if step.info is None else [step.info]
        if illegal:
            has_any = reduce(np.logical_or, [illegal[f"_{name}"] for name in legal if name in illegal])
            given.append({ILLEGAL_ACTIONS: illegal, f"_{ILLEGAL_ACTIONS}": has_any})
        restarting, has_finals = self._autoreset.restarting(terminated | truncated), self._autoreset.is_immediate
        games, others = restarting.nonzero()[0], (~restarting).nonzero()[0]
        infos: Info = {}
        final_infos: Info = {}
        for info in given:
            merge_columns(infos, size, others, info, size, others, "info")
            if has_finals:
                merge_columns(final_infos, len(games), np.arange(len(games)), info, size, games, "info")
        finals = self._observe_games(games, final_infos) if has_finals and len(games) else None
        self._begin_games(games, {}, infos)
        states = self._observe_games(np.arange(size), infos)
        for name in acted_on.keys() - states.ids.keys():
            require_ids(name, acted_on[name], self._latest_rows[name], ~(restarting | terminated))
        return VectorStep(states, rewards, discounts, terminated, truncated, finals, None, parts)

    def _checked_rewards(self, step: BatchStep, terminated: Array) -> tuple[Array, Array]:
        """Rewards and discounts. A game that was only waiting for its reset gets 0 and 1."""
        reward = as_array(step.reward)
        shape = reward.shape[1:] if reward.ndim else self._reward_shape or ()
        if self._reward_shape not in (None, shape):
            raise different_reward_shapes(self._reward_shape or (), shape)
        self._reward_shape = shape
        reward_format, discount_format = number_formats(shape, step.dtype, step.discount_dtype)
        rewards = reward_format.typed_batch(reward, self._autoreset.waiting, 0)
        discounts = discount_format.typed_batch(as_array(step.discount), self._autoreset.waiting, 1)
        discounts[terminated] = 0
        return rewards, discounts
