"""The base class of games in which each of several players has its own view, actions and reward."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import gymnasium
import numpy as np
from gymnasium import spaces

from entityspec.encoding.encoder import Observation
from entityspec.env.actions import ids_of
from entityspec.env.context import ActionContext
from entityspec.env.decisions import Decisions
from entityspec.env.entity_env import ILLEGAL_ACTIONS, EntityEnv, OnIllegal, Options
from entityspec.env.entity_rewards import ENTITY_REWARDS, Ledger, by_name
from entityspec.env.record import StepRecord, row_bytes
from entityspec.env.sampling import legal_actions
from entityspec.env.spaces import action_space, observation_space, sampling_with
from entityspec.env.time_step import FIRST, LAST, TimeStep
from entityspec.env.turns import SITS_OUT
from entityspec.errors import ActionError, EncodeError, SpecError, show, suggest
from entityspec.spec.arrays import Array
from entityspec.spec.checks import check_name, check_sequence
from entityspec.spec.spec import Spec

ByPlayer: TypeAlias = dict[str, Any]
Views: TypeAlias = dict[str, Observation]  # by player

_ndarray = np.ndarray  # looked up once: this is in every step


class MultiPlayerEnv(EntityEnv):
    """A game for several `players` who share one spec. Subclass it with `begin` and `act`, as for an `EntityEnv`.

    The observation of each time step is a dict with a raw view for each player, and its info a dict of the
    players' own infos. Rewards have `shape=len(players)`. `act` gets each acting player's actions, in terms of the
    ids in that player's own view. Override `acting_players` if some sit out, as in a turn-based game.

    As a Gymnasium env it takes and gives dicts by player, with an array of rewards in the order of `players`.
    `last_ids` is by player too. `EntityVectorEnv` gives each player a slot, and `OnePlayer` shows one side.

    >>> spec = Spec({"coin": Entity()}, actions={"side": Choice(["heads", "tails"])})
    >>> class Pennies(MultiPlayerEnv):
    ...     def begin(self, options):
    ...         return restart({"even": {}, "odd": {}}, shape=2)
    ...     def act(self, actions):
    ...         gain = 1 if actions["even"]["side"].label == actions["odd"]["side"].label else -1
    ...         return termination([gain, -gain], {"even": {}, "odd": {}}, shape=2)
    >>> game = Pennies(spec, players=["even", "odd"])
    >>> views, infos = game.reset()
    >>> game.step({"even": {"side": 0}, "odd": {"side": 1}})[1]
    array([-1.,  1.], dtype=float32)
    """

    last_ids: ByPlayer

    def __init__(
        self, spec: Spec, players: Iterable[str], *, on_illegal: OnIllegal = "ignore", render_mode: str | None = None
    ) -> None:
        super().__init__(spec, on_illegal=on_illegal, render_mode=render_mode)
        self.players = tuple(check_name(name, "a player") for name in check_sequence(players, "players", "names"))
        self._names = frozenset(self.players)
        if not self.players or len(self._names) < len(self.players):
            raise SpecError(f"players = {show(players)}: expected one or more different names")
        joint_space = spaces.Dict([(player, action_space(spec)) for player in self.players])
        self.action_space = sampling_with(joint_space, self._sample_actions)
        self.last_acting: Collection[str] = ()  # what `acting_players` said after the latest step
        self._contexts: dict[str, ActionContext] = {}
        self._ledgers = [Ledger(spec.rewarded) for _ in self.players if spec.rewarded]

    @cached_property
    def observation_space(self) -> spaces.Space[Any]:  # type: ignore[override]
        """A `Dict` with each player's view."""
        return views_space(self.entity_spec, self.players)

    @cached_property
    def can_sit_out(self) -> bool:  # type: ignore[override]
        """Whether the game has an `acting_players` of its own."""
        return getattr(self.acting_players, "__func__", None) is not MultiPlayerEnv.acting_players

    def acting_players(self) -> Iterable[str]:
        """The players who act in the next step; by default all. It is asked after each `begin` and `act`.

        The others sit out: their info has "sits_out", their actions are ignored, and `act` has no entry for them.
        """
        return self.players

    def act(self, actions: dict[str, Decisions]) -> TimeStep:
        """Apply each acting player's checked, legal actions, and return a time step with a part for each player."""
        raise NotImplementedError(f"{type(self).__name__} must define act(self, actions)")

    if TYPE_CHECKING:

        def reset(self, *, seed: int | None = None, options: Options | None = None) -> tuple[Views, ByPlayer]: ...  # type: ignore[override]

    def step(self, action: ByPlayer) -> tuple[Views, Array, bool, bool, ByPlayer]:  # type: ignore[override]
        """Check the actions of all acting players, call `act`, and encode each view."""
        if (last := self.last_record) is None:
            raise gymnasium.error.ResetNeeded("call reset before step, and again after the game or its encoding raised")
        if not isinstance(action, Mapping):
            raise ActionError(f"action = {show(action)}: expected a dict with an action for each of {self.players}")
        for name in action:
            if name not in self._names:
                raise ActionError(f"unknown player {show(name)} ({suggest(name, self.players)})")
        actions: ByPlayer = {}
        illegal: ByPlayer = {}
        for player in self.last_acting:
            if player not in action:
                raise ActionError(f"the player {player!r} has no action (give one for each player who acts)")
            self._read(player, action[player], self._contexts[player], 0, actions, illegal)
        record = self._publish(self._act(actions, illegal), last.acting)
        return record.observation, record.reward.copy(), record.terminated, record.truncated, record.info

    def _read(
        self, player: str, given: object, context: ActionContext, number: int, actions: ByPlayer, illegal: ByPlayer
    ) -> None:
        """Check a player's action against its view, the context's observation `number`, and add it to the dicts."""
        try:
            strict = self.on_illegal == "raise"
            actions[player], left_out = self._action_reader.read(given, context, number, self.last_ids[player], strict)
        except ActionError as error:
            raise ActionError(f"{player}: {error}") from None
        if left_out:
            illegal[player] = left_out

    def _begin(self, seed: int | None, options: Options | None) -> TimeStep:
        return self._by_player(super()._begin(seed, options), "begin", {})

    def _act(self, actions: ByPlayer, illegal: ByPlayer) -> TimeStep:
        self.last_record = None
        step = self._act_and_settle(actions) if self._ledgers else self.act(actions)
        if type(step) is not TimeStep or step.step_type == FIRST or type(step.info) is not dict:
            self._check_result(step, "act", "transition, termination or truncation(rewards, views)")
        return self._by_player(step, "act", illegal)

    def _act_and_settle(self, actions: ByPlayer) -> TimeStep:
        for player, ledger in zip(self.players, self._ledgers, strict=True):
            ledger.note(actions.get(player))
        if not isinstance(step := self.act(actions), TimeStep) or np.shape(step.reward)[:1] != (len(self.players),):
            return step  # which is refused next
        given = by_name(step.entity_rewards, self.players, kind="player")
        totals = [
            ledger.settle(team, given.get(player), f"{ENTITY_REWARDS}[{player!r}]")
            for player, ledger, team in zip(self.players, self._ledgers, step.reward, strict=True)
        ]
        return TimeStep(step[0], np.array(totals), *step[2:])

    def _by_player(self, step: TimeStep, method: str, illegal: ByPlayer) -> TimeStep:
        """Check that the step has a part for each player, and note the ids and who acts next.

        The info that it returns lacks the players who have none.
        """
        step_type, rewards, _, views, infos, _ = step
        players = self.players
        if infos or type(views) is not dict or views.keys() != self._names:
            self._check_keys(views, infos, method)
        if type(rewards) is not _ndarray or not rewards.ndim or len(rewards) != len(players):
            raise EncodeError(
                f"{type(self).__name__}.{method} gave a reward of shape {np.shape(rewards)}: expected one for each of "
                f"{players} (give every time step shape={len(players)})"
            )
        self.last_ids = ids = {}
        for player in players:
            ids[player] = ids_of(views[player])
        acting = players if step_type == LAST else self.acting_players()
        if acting is players and not illegal:
            self.last_acting = players
            return step
        acting, infos = self._checked_acting(acting), dict(infos)
        self.last_acting = [player for player in players if player in acting]
        for player in players:
            if player in illegal:
                infos[player] = {**infos.get(player, {}), ILLEGAL_ACTIONS: illegal[player]}
            if player not in acting:
                infos[player] = {**infos.get(player, {}), SITS_OUT: True}
        return step._replace(info=infos)

    def _check_keys(self, views: object, infos: ByPlayer, method: str) -> None:
        place = f"{type(self).__name__}.{method}"
        if not isinstance(views, Mapping) or views.keys() != self._names:
            found = f"views for {show(list(views))}" if isinstance(views, Mapping) else show(views)
            raise EncodeError(f"{place} gave {found}: expected a dict with a view for each of {self.players}")
        if not all(name in self._names and isinstance(info, dict) for name, info in infos.items()):
            raise EncodeError(
                f"{place} gave info = {show(infos)}: expected a dict for each of {self.players}, or for some of them "
                "(an info is part of what a player sees, so give each its own)"
            )

    def _checked_acting(self, given: Iterable[str]) -> set[str]:
        acting: list[Any] = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [None]
        if not all(isinstance(name, str) and name in self._names for name in acting):
            raise EncodeError(
                f"{type(self).__name__}.acting_players returned {show(given)}: expected a list out of {self.players}"
            )
        return set(acting)

    def _view(self, player: str, raw: Any) -> tuple[dict[str, Any], ActionContext]:
        """Encode one player's view."""
        try:
            view = self._encode(raw)
        except EncodeError as error:
            raise EncodeError(f"{player}: {error}") from None
        return view, ActionContext(self.entity_spec.layout, view)

    def _publish(self, raw: TimeStep, acted: Any) -> StepRecord:
        views, infos, rows, parts = {}, {}, {}, None
        for player in self.players:
            views[player], self._contexts[player] = self._view(player, raw.observation[player])
            infos[player] = raw.info.get(player, {})
            if self.last_ids[player] or self._ledgers:
                rows[player] = row_bytes(views[player], self._row_keys)
        outcome = raw.reward, raw.discount, raw.terminated, raw.truncated, raw.step_type != FIRST
        if self._ledgers and raw.step_type != FIRST:
            parts = {player: ledger.parts for player, ledger in zip(self.players, self._ledgers, strict=True)}
        self._latest = StepRecord(views, infos, self.last_ids, *outcome, acted or (), self.last_acting, rows, parts)
        self.last_record = self._latest
        return self._latest

    def _sample_actions(self, rng: np.random.Generator) -> ByPlayer | None:
        if (last := self.last_record) is None:
            return None
        acting = () if last.terminated or last.truncated else set(last.acting)
        return {
            player: legal_actions(self.entity_spec.layout, context, rng, [player not in acting])
            for player, context in self._contexts.items()
        }


def views_space(spec: Spec, players: Iterable[str]) -> spaces.Dict:
    """The space of a dict with an observation for each player."""
    return spaces.Dict([(player, observation_space(spec)) for player in players])


def players_of(env: object) -> tuple[str, ...] | None:
    """The players of a `MultiPlayerEnv`, inside any wrappers that keep its dicts by player. None for other envs."""
    if not isinstance(env, gymnasium.Env) or not isinstance(game := env.unwrapped, MultiPlayerEnv):
        return None
    space = env.observation_space
    return game.players if isinstance(space, spaces.Dict) and set(space) == set(game.players) else None
