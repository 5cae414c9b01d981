"""One side of a game for several players, as an ordinary env."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
from gymnasium.core import RenderFrame
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from entityspec.env.actions import Actions, Illegal
from entityspec.env.entity_env import EntityEnv, Options, require_bare
from entityspec.env.fixed_actions import FixedActions
from entityspec.env.makers import Env
from entityspec.env.multi_player import ByPlayer, MultiPlayerEnv
from entityspec.env.policies import SEEDS, GivenPolicy, Policy
from entityspec.env.time_step import FIRST, LAST, TimeStep, rewarded
from entityspec.env.turns import SITS_OUT, Tally
from entityspec.errors import SpecError, show, suggest
from entityspec.spec.layout import GLOBAL

Form: TypeAlias = Literal["ragged", "padded", "flat"]

MAX_STEPS_SITTING_OUT = 100_000


class OnePlayer(EntityEnv):
    """The `game` as `player` sees it, while the policy `others` plays the rest. It is an `EntityEnv` like any other.

    `others` is "random", "scripted", "module:function", a function of one view, or a dict of those by player.
    With `others_form="padded"` or `"flat"` a function sees and acts as under `PadEntities` or `FlattenEntities`,
    which a frozen copy of a trained model needs.

    While `player` sits out the game plays on, and the rewards add up to that of its last action. A game that ends
    before its first turn is an episode of one step, whose action is ignored.

    >>> from entityspec_envs.outposts import Outposts
    >>> observation, info = OnePlayer(Outposts(), "blue", others="scripted").reset(seed=0)
    >>> len(observation["worker"]), len(observation["enemy"])
    (2, 0)
    """

    can_sit_out = True

    def __init__(
        self,
        game: Env,
        player: str,
        others: GivenPolicy = "random",
        *,
        others_form: Form = "ragged",
    ) -> None:
        while isinstance(game, OrderEnforcing | PassiveEnvChecker):  # `gymnasium.make` adds these passive ones
            game = game.env
        if not isinstance(game, MultiPlayerEnv):
            raise SpecError(f"OnePlayer({show(game)}): expected a bare MultiPlayerEnv (put wrappers around OnePlayer)")
        require_bare(game, MultiPlayerEnv, "OnePlayer", "move the logic into begin and act")
        if player not in game.players:
            raise SpecError(f"unknown player {show(player)} ({suggest(player, game.players)})")
        if others_form not in ("ragged", "padded", "flat"):
            raise SpecError(f'others_form = {show(others_form)}: expected "ragged", "padded" or "flat"')
        self.metadata = game.metadata
        super().__init__(game.entity_spec, on_illegal=game.on_illegal, render_mode=game.render_mode)
        self.game, self.player, self.others_form = game, player, others_form
        self._seat = game.players.index(player)
        policy = Policy(others)
        self._for_seed = policy.for_players(game, [name for name in game.players if name != player])
        self._others_remember = policy.remembers(game)
        self._policies: Mapping[str, Callable[[Any], object]] | None = None
        self._fixed_actions = None if others_form == "ragged" else FixedActions(game.entity_spec)
        # Our own policies take the ragged form, whatever a function of the user's beside them takes.
        by_player = others if isinstance(others, Mapping) else dict.fromkeys(game.players, others)
        self._built_in = {name for name, policy in by_player.items() if policy in ("random", "scripted")}
        self._seed: int | None = None
        self._views: ByPlayer = {}  # encoded, with their contexts, of the others who act next
        self._tally = Tally()
        self._ending: TimeStep | None = None  # of a game that was over before the player's first turn
        if hasattr(game, "scripted_policy"):
            self.scripted_policy = game.scripted_policy

    def _begin(self, seed: int | None, options: Options | None) -> TimeStep:
        self._seed = seed
        return super()._begin(seed, options)

    def begin(self, options: Options) -> TimeStep:
        """Start a game, and play up to the player's first turn."""
        seed, self._seed = self._seed, None
        if seed is not None or self._policies is None or self._others_remember:
            self._policies = self._for_seed(int(self.np_random.integers(SEEDS)))
        first, self._tally = self.game._begin(seed, dict(options)), Tally()
        step = self._until_own_turn(first, False)
        self._ending, self._has_turn = (step, False) if step.step_type == LAST else (None, True)
        view, info = step.observation, step.info
        if not self._has_turn:  # the caller's policy still needs something to choose
            masked = self.entity_spec.layout.masked
            masks = {each.mask_key: np.asarray(view[each.mask_key], bool) for each in masked if each.mask_key in view}
            view = {**view, **{key: mask | ~mask.any(-1, keepdims=True) for key, mask in masks.items()}}
            info = {SITS_OUT: True}
        return TimeStep(FIRST, first.reward[self._seat], first.discount[self._seat], view, info)

    def act(self, actions: Actions) -> TimeStep:
        """Move the game with these actions and those of the others, and play on up to the player's next turn."""
        step = self._ending or self._until_own_turn(self._move({self.player: actions}), True)
        self._ending, self._has_turn, (reward, discount, parts) = None, True, self._tally.take()
        step = step._replace(reward=reward, discount=step.discount if discount is None else discount)
        if parts is None:
            return step
        return rewarded(step._replace(reward=parts.pop(GLOBAL).astype(reward.dtype)), parts)

    def _move(self, own: ByPlayer) -> TimeStep:
        assert self._policies is not None
        actions: ByPlayer = {}
        illegal: dict[str, Illegal] = {}
        for name in self.game.last_acting:
            if name == self.player:
                actions[name] = own[name]
                continue
            (view, context), policy = self._views[name], self._policies[name]
            if self._fixed_actions is None or name in self._built_in:
                given = policy(view)
            else:
                encoder = self.entity_spec.compile()
                shown = encoder.pad(view) if self.others_form == "padded" else encoder.flatten(view)
                given = self._fixed_actions.unpad(policy(shown), context)
            self.game._read(name, given, context, 0, actions, illegal)
        return self.game._act(actions, illegal)

    def _until_own_turn(self, step: TimeStep, has_acted: bool) -> TimeStep:
        """The player's part of the first step, from this one on, after which it acts. The tally gets all of them."""
        game, seat = self.game, self._seat
        for _ in range(MAX_STEPS_SITTING_OUT):
            reward, discount = step.reward[seat], step.discount[seat]
            if step.step_type != FIRST:
                parts = game._ledgers[seat].parts if game._ledgers else None
                self._tally.add(reward, discount if has_acted else None, parts)
            if step.step_type != LAST:  # encoded now, since games in a vector env may share their buffers
                others = (name for name in game.last_acting if name != self.player)
                self._views = {name: game._view(name, step.observation[name]) for name in others}
            if self.player in game.last_acting:
                view, info = step.observation[self.player], step.info.get(self.player, {})
                return TimeStep(step.step_type, reward, discount, view, info, step.truncated)
            step = self._move({})
        raise SpecError(f"{self.player!r} sat out for {MAX_STEPS_SITTING_OUT:,} steps (end the game at some point)")

    def render(self) -> RenderFrame | list[RenderFrame] | None:
        """What the game renders, which may show more than the player's view."""
        frame: RenderFrame | list[RenderFrame] | None = self.game.render()
        return frame

    def close(self) -> None:
        """Close the game."""
        self.game.close()
