"""`check_env` searches for an episode that breaks an env and shrinks it, and `replay` plays it again."""

import copy
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import cycle, islice
from typing import Any, TypeAlias

import gymnasium
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from entityspec import tree
from entityspec.env.batch.batch_env import BatchEnv
from entityspec.env.makers import Env, batch_maker_of, maker_of
from entityspec.env.multi_player import players_of
from entityspec.env.policies import SEEDS, GivenPolicy, Policy, require_call
from entityspec.errors import show
from entityspec.testing.action_drawer import ActionDrawer
from entityspec.testing.batch_checker import NUM_ENVS, check_batch_env
from entityspec.testing.failures import CheckFailure, smallest_failure
from entityspec.testing.script import Script
from entityspec.testing.strategies.arguments import as_invalid_argument, check_names, check_size, check_type
from entityspec.testing.strategies.lists import PRESENCE
from entityspec.testing.trial import SKIPPABLE, CheckSetup, Invariant, Trial, ViewRule

MakeEnv: TypeAlias = Callable[..., Env | BatchEnv] | str | Env | BatchEnv

_DRAWS_FOR_EPISODE = 600  # Hypothesis discards an example of more than about 900 floats
_OFF_POLICY = 10  # the one value of PRESENCE at which a step departs from the policy


def check_env(
    make_env: MakeEnv,
    *,
    invariant: Invariant | None = None,
    view_rule: ViewRule | None = None,
    policy: GivenPolicy | None = None,
    max_steps: int = 200,
    max_examples: int | None = None,
    env_options: Mapping[str, object] | None = None,
    options: dict[str, Any] | None = None,
    skip: Iterable[str] = (),
    seed: int | None = None,
) -> None:
    """Play generated seeds and legal actions, and raise `CheckFailure` with a shrunk episode that fails.

    `make_env` gives a new env at each call; it may also be an id, or an env to copy. It gets `env_options`.
    `invariant(game, observation)` runs after each reset and step, and fails by raising or returning False;
    `game` is `env.unwrapped`. `policy`, as for `collect`, gives most of the actions, to get deep into a game.
    `max_examples` episodes are played, by default as many as the Hypothesis profile says, each for at most
    `max_steps`. `options` go to `reset`. `skip` names checks to leave out, and `seed` fixes the search.

    A `BatchEnv` has checks of its own, and its failures are not shrunk. Its `invariant` and `policy` get batches.

    For a `MultiPlayerEnv`, `view_rule(game, player, view)` runs for each player's view, and fails in the same ways
    if the view holds something that it must not.

    >>> check_env("CartPole-v1", max_examples=2, max_steps=5)
    """
    __tracebackhide__ = True
    max_steps = check_size(max_steps, "max_steps", 1)
    with as_invalid_argument():
        followed = None if policy is None or policy == "random" else Policy(policy)
    if isinstance(make_env, BatchEnv) or batch_maker_of(make_env, None, NUM_ENVS):
        if view_rule is not None:
            raise InvalidArgument("view_rule needs a MultiPlayerEnv (for a BatchEnv, give invariant= instead)")
        check_batch_env(make_env, env_options, invariant, followed, options, skip, max_steps, max_examples, seed)
        return
    setup = _checked_setup(make_env, env_options, invariant, view_rule, options, skip, followed)
    search = _Search(setup, followed, max_steps)
    trials = st.composite(lambda draw: search.trial(draw))()
    if failure := search.simplest_trial() or smallest_failure(trials, max_examples, seed):
        raise _with_reproduction(_cut_short(failure, setup), make_env, env_options, setup)


def replay(
    make_env: MakeEnv,
    *,
    seed: int,
    actions: Sequence[object],
    invariant: Invariant | None = None,
    view_rule: ViewRule | None = None,
    env_options: Mapping[str, object] | None = None,
    options: dict[str, Any] | None = None,
    skip: Iterable[str] = (),
) -> None:
    """Put one episode through the checks of `check_env`. Actions left over when it ends are not played."""
    __tracebackhide__ = True
    check_type(actions, list | tuple, "actions", "a list with an action for each step")
    _replay(
        _checked_setup(make_env, env_options, invariant, view_rule, options, skip), check_size(seed, "seed"), actions
    )


def _replay(setup: CheckSetup, seed: int, actions: Sequence[object]) -> None:
    __tracebackhide__ = True
    with Trial(setup, seed) as trial:
        trial.begin()
        for action in actions:
            if trial.ended:
                break
            trial.step(action)
        trial.finish()


def _cut_short(failure: CheckFailure, setup: CheckSetup) -> CheckFailure:
    """Drop the last actions, as long as it still fails: what a reset leaves behind may come from any of them."""
    seed, actions = failure.seed, failure.actions

    def fails(length: int) -> bool:
        nonlocal failure
        try:
            _replay(setup, seed or 0, actions[:length])
        except CheckFailure as shorter:
            failure = shorter if shorter.check == failure.check else failure
            return failure is shorter
        return False

    if failure.check in ("reset", "recording"):  # the others end the episode where they fail
        least = failure.step or 0
        if least < len(actions) and not fails(least):
            bisect_left(range(len(actions)), True, least + 1, key=fails)
    return failure


def _checked_setup(
    given: Any,
    env_options: Mapping[str, object] | None,
    invariant: Invariant | None,
    view_rule: ViewRule | None,
    options: dict[str, Any] | None,
    skip: Iterable[str],
    policy: Policy | None = None,
) -> CheckSetup:
    check_type(invariant, Callable | None, "invariant", "a function of the game and an observation")
    check_type(view_rule, Callable | None, "view_rule", "a function of the game, a player and its view")
    check_type(given, Callable | str | gymnasium.Env, "make_env", "an env's class or id, or a function that makes one")
    check_type(env_options, Mapping | None, "env_options", "a dict of keywords for the env")
    if isinstance(given, gymnasium.Env) and env_options:
        raise InvalidArgument("env_options cannot reach an env that is already made (give its class or id)")
    make_env = partial(copy.deepcopy, given) if isinstance(given, gymnasium.Env) else maker_of(given, env_options)
    if invariant is not None:
        with as_invalid_argument():
            require_call(invariant, "invariant", "(game, observation)", 2)
    env = make_env()
    check_type(env, gymnasium.Env, "make_env()", "one gymnasium.Env, or for a BatchEnv a function of num_envs")
    with closing(env), closing(second := make_env()):
        if second.unwrapped is env.unwrapped:
            raise InvalidArgument(f"make_env gave the same {show(env.unwrapped)} twice (make a new env at each call)")
        if view_rule is not None:
            if not players_of(env):
                raise InvalidArgument(f"view_rule needs a MultiPlayerEnv, which {env} is not (give invariant= instead)")
            with as_invalid_argument():
                require_call(view_rule, "view rule", "(game, player, view)", 3)
        if policy is not None:
            with as_invalid_argument():
                policy.for_env(env)
        return CheckSetup(
            make_env, ActionDrawer(env), invariant, view_rule, options, check_names(skip, SKIPPABLE, "skip")
        )


class _Search:
    """Draws and plays one episode at a time."""

    def __init__(self, setup: CheckSetup, policy: Policy | None, max_steps: int) -> None:
        self.setup, self.policy, self.max_steps = setup, policy, max_steps
        self._failed_in_play = False

    def simplest_trial(self) -> CheckFailure | None:
        """Play no step and then one, with no help from Hypothesis, whose episodes may all turn out empty."""
        drawn_action = None if self.policy else self.setup.drawer.step.simplest
        return self._attempt(0, iter([])) or self._attempt(0, iter([drawn_action]))

    def trial(self, draw: st.DrawFn) -> CheckFailure | None:
        return self._attempt(draw(st.integers(0, SEEDS - 1)), self._action_draws(draw))

    def _attempt(self, seed: int, action_draws: Iterator[object]) -> CheckFailure | None:
        with Trial(self.setup, seed) as trial:
            try:
                self._play(trial, action_draws)
            except CheckFailure as failure:
                self._failed_in_play = True
                return failure
            try:
                if not self._failed_in_play:  # shrinking such a failure needs none of the costly later checks
                    trial.finish()
            except CheckFailure as failure:
                return failure
        return None

    def _play(self, trial: Trial, action_draws: Iterator[object]) -> None:
        trial.begin()
        follow = self.policy.for_env(trial.env)(trial.seed) if self.policy else None
        for drawn_action in () if trial.ended else islice(action_draws, self.max_steps):
            if follow is not None and drawn_action is None:
                trial.step(tree.copy(follow(tree.copy(trial.results[-1].observation, deep=True)), deep=True))
            else:
                trial.step(trial.make_legal(drawn_action))
            if trial.ended:
                break

    def _action_draws(self, draw: st.DrawFn) -> Iterator[object]:
        """Drawn only as the episode needs them. None follows the policy. A long episode repeats its first ones."""
        drawer, drawn = self.setup.drawer, []
        length = _length_up_to(draw, self.max_steps + self.max_steps // 4 + 1)  # some will be left out
        most_drawn = max(1, _DRAWS_FOR_EPISODE // (drawer.step.size + 1))
        period = length if length <= most_drawn else max(1, _length_up_to(draw, most_drawn))
        for _ in range(period):
            presence = draw(PRESENCE)
            drawn_action = draw(drawer.step.strategy) if self.policy is None or presence == _OFF_POLICY else None
            if presence:
                drawn.append(drawn_action)
                yield drawn_action
        yield from islice(cycle(drawn), length - period)


def _length_up_to(draw: st.DrawFn, most: int) -> int:
    """Draw 0 to `most`, and `most` half the time. One wide range would not do: Hypothesis favours its small end."""
    eighth = -(-most // 8)
    return min(most, eighth * draw(st.integers(0, 15)) + draw(st.integers(0, eighth)))


def _with_reproduction(
    failure: CheckFailure, make_env: MakeEnv, env_options: Mapping[str, object] | None, setup: CheckSetup
) -> CheckFailure:
    if failure.seed is None:
        return failure
    script = Script("from entityspec.testing import replay")
    arguments = [repr(make_env) if isinstance(make_env, str) else script.name_of(make_env, "make_env")]
    arguments += [f"env_options={script.of(env_options)}"] if env_options else []
    arguments.append(f"seed={failure.seed}")
    if failure.check == "invariant":
        arguments.append(f"invariant={script.name_of(setup.invariant, 'invariant')}")
    if failure.check == "views":
        arguments.append(f"view_rule={script.name_of(setup.view_rule, 'view_rule')}")
    arguments += [f"options={script.of(setup.options)}"] if setup.options is not None else []
    arguments += [f"skip={list(setup.skip)}"] if setup.skip else []
    steps = [f"    {script.of(action)}," for action in failure.actions]
    call = f"replay({', '.join(arguments)}, actions=["
    failure.reproduction = script.text([call, *steps, "])"] if steps else [call + "])"])
    return failure
