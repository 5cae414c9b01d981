"""The one way to give a policy, for `check_env`, `collect` and the command line."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import gymnasium
import numpy as np

from entityspec.env.batch.batch_env import BatchEnv
from entityspec.env.context import ActionContext
from entityspec.env.makers import Env
from entityspec.env.multi_player import players_of
from entityspec.env.sampling import legal_actions
from entityspec.errors import SpecError, show
from entityspec.spec.spec import Spec

GivenPolicy: TypeAlias = Callable[..., object] | str | Mapping[str, Callable[..., object] | str]
BoundPolicy: TypeAlias = Callable[[Any], object]  # a function of the observation alone

SEEDS = 2**32  # some envs hand their seed to libraries that take no more
_SUPPLIED = ("self", "game", "env", "rng")


class WithExtras(NamedTuple):
    """What a policy may return in place of its action. `collect` stores `extras` beside the action."""

    action: Any
    extras: Mapping[str, Any] | None


class Policy:
    """A policy given as "random", "scripted", "module:function" or a function of the observation.

    A parameter named `game` or `self` gets the unwrapped env, `env` the env, and `rng` the episode's generator.
    The first other one gets the observation. In a game for several players that is one player's view, and a dict
    gives each player a policy of its own. With `extras`, a function's `WithExtras` is passed on, and otherwise
    only its action.
    """

    def __init__(self, given: GivenPolicy, *, extras: bool = False) -> None:
        self.given, self._extras = given, extras
        self._function = _imported(given) if isinstance(given, str) and ":" in given else given
        self._by_player = None
        if isinstance(given, Mapping):
            self._by_player = {name: Policy(each, extras=extras) for name, each in given.items()}
        if callable(self._function):
            self._before, self._after = _supplied_parameters(self._function)
        elif self._by_player is None and (not isinstance(given, str) or given not in ("random", "scripted")):
            raise SpecError(f'policy = {show(given)}: expected "random", "scripted", "module:function" or a function')

    def for_env(self, env: Env | BatchEnv) -> Callable[[int], BoundPolicy]:
        """A function that takes an episode's seed, and gives the policy as a function of the observation alone."""
        if not isinstance(env, BatchEnv) and (players := players_of(env)):
            return partial(_joint, env.unwrapped, self.for_players(env, players))
        return self._for_one(env, partial(_sampler, env.action_space))

    def for_players(self, env: Env, players: Sequence[str]) -> Callable[[int], dict[str, BoundPolicy]]:
        """Like `for_env`, with a function of its own view for each of these players of a game."""
        policies = dict.fromkeys(players, self) if self._by_player is None else self._by_player
        if policies.keys() != set(players):
            raise SpecError(f"there are policies for {show(list(policies))}: expected one for each of {list(players)}")
        sampler = partial(_view_sampler, env.get_wrapper_attr("entity_spec"))
        return partial(_each_bound, {player: policies[player]._for_one(env, sampler) for player in players})

    def _for_one(self, env: Env | BatchEnv, sampler: Callable[[int], BoundPolicy]) -> Callable[[int], BoundPolicy]:
        if callable(self._function):
            return partial(self._bound, self._function, env)
        if self._by_player is not None:
            raise SpecError(f"there are policies for {show(list(self._by_player))}, but one player (give one policy)")
        if self._function == "random":
            return sampler
        if isinstance(env, BatchEnv) and hasattr(env, "scripted_policy"):
            return Policy(env.scripted_policy, extras=self._extras)._for_one(env, sampler)
        if isinstance(env, BatchEnv) or not env.has_wrapper_attr("scripted_policy"):
            raise SpecError(f'{env.unwrapped} has no scripted_policy (use "random" or "module:function")')
        return Policy(env.get_wrapper_attr("scripted_policy"), extras=self._extras)._for_one(env, sampler)

    def _bound(self, function: Callable[..., object], env: Env | BatchEnv, seed: int) -> BoundPolicy:
        def value(name: str) -> object:
            return np.random.default_rng(_own_seed(seed)) if name == "rng" else env if name == "env" else env.unwrapped

        bound = partial(function, *map(value, self._before), **{name: value(name) for name in self._after})
        return bound if self._extras else partial(_action_alone, bound)


def _action_alone(policy: BoundPolicy, observation: object) -> object:
    result = policy(observation)
    return result.action if type(result) is WithExtras else result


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


def _imported(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SpecError(f"the policy {show(name)} cannot be imported: {error}") from error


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
