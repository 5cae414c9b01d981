"""The one way to give a policy: for `check_env`, `collect`, `OnePlayer`, PPO's opponents and the command line."""

import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias
from urllib.parse import unquote

import gymnasium
import numpy as np

from entityspec.encoding.forms import as_batch
from entityspec.env.batch.batch_env import BatchEnv
from entityspec.env.context import ActionContext
from entityspec.env.fixed_actions import FixedActions
from entityspec.env.makers import Env
from entityspec.env.multi_player import players_of
from entityspec.env.sampling import legal_actions
from entityspec.env.slot_policies import SEEDS, RandomSlots, SlotBySlot, SlotPolicy, WholeBatch, WithExtras, with_extras
from entityspec.env.time_step import MID
from entityspec.errors import SpecError, show
from entityspec.spec.spec import Spec

__all__ = ["PLAYERS_FOLDER", "SEEDS", "BoundPolicy", "GivenPolicy", "OnePolicy", "Policy", "WithExtras", "require_call"]


class Remembering(Protocol):
    """A policy with memory. `for_episode` gives a new function of the observation for each episode of each player."""

    for_episode: Callable[..., Callable[[Any], object]]


OnePolicy: TypeAlias = Callable[..., object] | Remembering | str | os.PathLike[str]
GivenPolicy: TypeAlias = OnePolicy | Mapping[str, OnePolicy]
BoundPolicy: TypeAlias = Callable[[Any], object]  # a function of the observation alone

PLAYERS_FOLDER = "players"  # in the folder of a run in which each player trained a policy of its own

_BUILT_IN = ("random", "scripted")
_SUPPLIED = ("self", "game", "env", "rng")
_KINDS = '"random", "scripted", "module:function", a function, an EntityPolicy, or a folder that holds a policy'
# What plays a folder that has this file. These are in later layers, and are imported only when a folder needs them.
_FOLDER_PLAYERS = {"weights.safetensors": "entityspec.nn:SavedPolicy", "policy.onnx": "entityspec.runtime:Agent"}


class Policy:
    """Any policy: "random", "scripted", "module:function", a function, an `EntityPolicy`, or a folder that holds one.

    A function's parameter named `game` or `self` gets the unwrapped env, `env` the env, and `rng` the episode's
    generator. The first other one gets the observation. In a game for several players that is one player's view, and
    a dict gives each player a policy of its own. With `extras`, a function's `WithExtras` is passed on, and otherwise
    only its action. With `deterministic`, a folder or an `EntityPolicy` takes its likeliest actions.

    An object with memory has a method `for_episode`, which may take `game`, `env` and `rng`, and gives such a function
    of the observation alone. To work on batches it also has `for_slots(spec, size, rng, extras)`, for a `SlotPolicy`.
    """

    def __init__(
        self, given: "GivenPolicy | Mapping[str, Policy]", *, extras: bool = False, deterministic: bool = False
    ) -> None:
        self.given, self._extras = given, extras
        self.by_player: dict[str, Policy] | None = None
        self._function: Any = None
        self._before: list[str] = []  # the parameters that we fill in, before the observation and after it
        self._after: list[str] = []
        if isinstance(given, str | os.PathLike) and given not in _BUILT_IN:
            folders = Path(os.path.expanduser(given)).glob(f"{PLAYERS_FOLDER}/*/")
            given = {unquote(each.name): each for each in folders} or given
        if isinstance(given, Mapping):
            make = partial(Policy, extras=extras, deterministic=deterministic)
            self.by_player = {name: each if isinstance(each, Policy) else make(each) for name, each in given.items()}
        elif not (isinstance(given, str) and given in _BUILT_IN):
            self._function = _resolved(given, deterministic)
            if hasattr(self._function, "for_episode"):
                begin = self._function.for_episode
                self._after = [name for name in inspect.signature(begin).parameters if name in _SUPPLIED]
                require_call(begin, "policy's method", "only game, env or rng", 0, *self._after)
            else:
                self._before, self._after = _supplied_parameters(self._function)

    @property
    def is_batched(self) -> bool:
        """Whether it, or the policy of any of its players, gains from playing many slots at once."""
        return hasattr(self._function, "for_slots") or any(each.is_batched for each in (self.by_player or {}).values())

    def remembers(self, env: Env | BatchEnv) -> bool:
        """Whether it, or the policy of any of its players, must be bound anew for each episode of this env."""
        players = (self.by_player or {}).values()
        return hasattr(self._in(env)._function, "for_episode") or any(each.remembers(env) for each in players)

    def _in(self, env: Env | BatchEnv) -> "Policy":
        """The env's own script if this policy is "scripted", and otherwise this policy."""
        if self._function is not None or self.given != "scripted":
            return self
        if isinstance(env, BatchEnv) and hasattr(env, "scripted_policy"):
            return Policy(env.scripted_policy, extras=self._extras)
        if isinstance(env, BatchEnv) or not env.has_wrapper_attr("scripted_policy"):
            raise SpecError(f'{env.unwrapped} has no scripted_policy (use "random" or "module:function")')
        return Policy(env.get_wrapper_attr("scripted_policy"), extras=self._extras)

    def for_env(self, env: Env | BatchEnv) -> Callable[[int], BoundPolicy]:
        """A function that takes an episode's seed, and gives the policy as a function of the observation alone."""
        if isinstance(env, BatchEnv) and self.remembers(env):
            return lambda seed: partial(self._in_all_slots, env, self.for_slots(env.entity_spec, env, seed))
        if not isinstance(env, BatchEnv) and (players := players_of(env)):
            return partial(_joint, env.unwrapped, self.for_players(env, players))
        return self._for_one(env, partial(_sampler, env.action_space))

    def for_players(self, env: Env, players: Sequence[str]) -> Callable[[int], dict[str, BoundPolicy]]:
        """Like `for_env`, with a function of its own view for each of these players of a game."""
        policies, sampler = self.of_players(players), partial(_view_sampler, env.get_wrapper_attr("entity_spec"))
        return partial(_each_bound, {player: each._for_one(env, sampler) for player, each in policies.items()})

    def of_players(self, players: Sequence[str]) -> dict[str, "Policy"]:
        """The policy of each of these players, in their order."""
        policies = dict.fromkeys(players, self) if self.by_player is None else self.by_player
        if policies.keys() != set(players):
            raise SpecError(f"there are policies for {show(list(policies))}: expected one for each of {list(players)}")
        return {player: policies[player] for player in players}

    def for_slots(self, spec: Spec, games: Sequence[Env | None] | BatchEnv, seed: int) -> SlotPolicy:
        """This one policy for any slots of a vector env. `games` has each slot's env, or None if it is in a worker."""
        size = games.num_envs if isinstance(games, BatchEnv) else len(games)
        rng = np.random.default_rng(_own_seed(seed))
        if self.by_player is not None:
            raise SpecError(f"there are policies for {show(list(self.by_player))}: expected one policy")
        if self._function is None and self.given == "random":
            return RandomSlots(spec, size, rng)
        if hasattr(self._function, "for_slots"):
            return self._function.for_slots(spec, size, rng, self._extras)  # type: ignore[no-any-return]
        if isinstance(games, BatchEnv) and not self.remembers(games):
            return WholeBatch(spec, size, self.for_env(games)(seed))
        each: Sequence[Any] = [games] * size if isinstance(games, BatchEnv) else games
        if each[0] is None and (self._function is None or {*self._before, *self._after} - {"rng"}):
            raise SpecError(f"the policy {show(self.given)} needs its game, which is in a worker (give workers=0)")
        sampler = partial(_view_sampler, spec)
        binders = [self._for_one(game, sampler) for game in each]
        return SlotBySlot(spec, lambda slot, seed: binders[slot](seed), rng)

    def _for_one(self, env: Env | BatchEnv, sampler: Callable[[int], BoundPolicy]) -> Callable[[int], BoundPolicy]:
        if self._function is not None:
            return partial(self._bound, env)
        if self.by_player is not None:
            raise SpecError(f"there are policies for {show(list(self.by_player))}, but one player (give one policy)")
        return sampler if self.given == "random" else self._in(env)._for_one(env, sampler)

    def _bound(self, env: Env | BatchEnv, seed: int) -> BoundPolicy:
        def value(name: str) -> object:
            return np.random.default_rng(_own_seed(seed)) if name == "rng" else env if name == "env" else env.unwrapped

        keywords = {name: value(name) for name in self._after}
        if hasattr(self._function, "for_episode"):
            bound: BoundPolicy = self._function.for_episode(**keywords)
        else:
            bound = partial(self._function, *map(value, self._before), **keywords)
        return bound if self._extras else partial(_action_alone, bound)

    def _in_all_slots(self, env: BatchEnv, playing: SlotPolicy, observations: Any) -> object:
        assert env.last_time_step is not None
        playing.forget(np.flatnonzero(env.last_time_step.step_type != MID))
        batch = as_batch(env.entity_spec, observations)[0]
        actions, extras = playing.act(batch, np.arange(env.num_envs))
        if env.padded:
            context = ActionContext(env.entity_spec.layout, batch, env.num_envs)
            actions = FixedActions(env.entity_spec).pad(actions, context)
        return WithExtras(actions, extras) if self._extras else actions


def _resolved(given: object, deterministic: bool) -> Any:
    """The function or object that plays."""
    found = given
    if isinstance(given, str | os.PathLike) and os.path.isdir(folder := os.path.expanduser(given)):
        for file, player in _FOLDER_PLAYERS.items():
            if os.path.isfile(os.path.join(folder, file)):
                return pkgutil.resolve_name(player)(given, deterministic=deterministic)
        raise SpecError(f"{folder} has no {' or '.join(_FOLDER_PLAYERS)} (give a saved or exported policy)")
    if isinstance(given, str) and ":" in given:
        found = imported(given, "policy")
    if (network := sys.modules.get("entityspec.nn.policy")) and isinstance(found, network.EntityPolicy):
        return pkgutil.resolve_name("entityspec.nn:SavedPolicy")(found, deterministic=deterministic)
    if not (callable(found) or hasattr(found, "for_episode")):
        raise SpecError(f"policy = {show(given)}: expected {_KINDS}")
    return found


def _action_alone(policy: BoundPolicy, observation: object) -> object:
    return with_extras(policy(observation)).action


def _each_bound(for_seed: Mapping[str, Callable[[int], BoundPolicy]], seed: int) -> dict[str, BoundPolicy]:
    """Each player has a seed of its own, or random players would mirror each other."""
    return {player: bind(seed + seat * SEEDS) for seat, (player, bind) in enumerate(for_seed.items())}


def _joint(game: Any, for_seed: Callable[[int], dict[str, BoundPolicy]], seed: int) -> BoundPolicy:
    policies = for_seed(seed)

    def act(views: Mapping[str, object]) -> object:
        results = {player: policies[player](views[player]) for player in game.last_acting}
        annotated = {player: each for player, each in results.items() if type(each) is WithExtras}
        actions = results | {player: each.action for player, each in annotated.items()}
        return (
            WithExtras(actions, {player: each.extras for player, each in annotated.items()}) if annotated else actions
        )

    return act


def _view_sampler(spec: Spec, seed: int) -> BoundPolicy:
    return partial(_sample_for_view, spec, np.random.default_rng(_own_seed(seed)))


def _sample_for_view(spec: Spec, rng: np.random.Generator, view: Any) -> object:
    return legal_actions(spec.layout, ActionContext(spec.layout, view), rng)


def _own_seed(seed: int) -> int:
    """A seed apart from the env's, so that the policy does not draw the same numbers."""
    return seed + SEEDS


def _sampler(space: gymnasium.Space[Any], seed: int) -> Callable[[Any], object]:
    space.seed(_own_seed(seed))
    return lambda observation: space.sample()


def imported(name: str, role: str) -> Any:
    """What "module:attribute" names."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SpecError(f"the {role} {show(name)} cannot be imported: {error}") from error


def _supplied_parameters(function: Callable[..., object]) -> tuple[list[str], list[str]]:
    """The parameters that we fill in: those before the observation, and those after it."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # compiled functions may have no signature
        return [], []
    names = list(signature.parameters)
    position = next((number for number, name in enumerate(names) if name not in _SUPPLIED), len(names))
    before, after = names[:position], [name for name in names[position:] if name in _SUPPLIED]
    expected = "one parameter for the observation, and beside it only game, env or rng"
    require_call(function, "policy", expected, len(before) + 1, *after)
    return before, after


def require_call(function: Callable[..., object], role: str, expected: str, positional: int, *keywords: str) -> None:
    """Raise unless the function takes this many positional arguments and these keywords."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        return
    try:
        signature.bind(*[None] * positional, **dict.fromkeys(keywords))
    except TypeError:
        name = getattr(function, "__qualname__", type(function).__name__)
        raise SpecError(f"the {role} {name} takes ({', '.join(signature.parameters)}): expected {expected}") from None
