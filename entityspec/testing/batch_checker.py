"""The checks of a `BatchEnv`. Its usual faults are that one game reaches into another, or that a reset does."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from itertools import count, islice, product
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode
from hypothesis.errors import InvalidArgument

from entityspec import tree
from entityspec.env.actions import Actions
from entityspec.env.batch.batch_env import BatchEnv
from entityspec.env.entity_env import Options
from entityspec.env.makers import batch_maker_of
from entityspec.env.policies import SEEDS, Policy
from entityspec.errors import ActionError, describe, place_of
from entityspec.spec.arrays import Array
from entityspec.testing.failures import CheckFailure, example_count, search_random
from entityspec.testing.script import Script
from entityspec.testing.strategies.arguments import check_names, check_size, check_type
from entityspec.testing.trial import Invariant

BATCH_SKIPPABLE = ("observe", "isolation", "reset", "replay")
NUM_ENVS = 7  # a prime, so that an axis of games is seldom mistaken for another without an error

_OFF_POLICY = 0.1
# A part of a step that chance decides comes out the same in this many tries, and then the same other way in as
# many, once in 4**16 at most.
_TRIES = 16

Result = dict[str, Any]  # a step's parts by name, each with an item for each game


class BatchSetup(NamedTuple):
    make_env: Callable[[], BatchEnv]
    invariant: Invariant | None
    policy: Policy | None
    options: Options | None
    skip: Collection[str]
    max_steps: int


def check_batch_env(
    given: object,
    env_options: Mapping[str, object] | None,
    invariant: Invariant | None,
    policy: Policy | None,
    options: Options | None,
    skip: Iterable[str],
    max_steps: int,
    max_examples: int | None,
    seed: int | None,
) -> None:
    """`check_env` for a `BatchEnv`. Each round plays an episode in every game, and counts as that many examples."""
    __tracebackhide__ = True
    check_type(env_options, Mapping | None, "env_options", "a dict of keywords for the env")
    if isinstance(given, BatchEnv) and env_options:
        raise InvalidArgument("env_options cannot reach an env that is already made (give its class or id)")
    make_env: Any = batch_maker_of(given, env_options, NUM_ENVS) or partial(copy.deepcopy, given)
    setup = BatchSetup(make_env, invariant, policy, options, check_names(skip, BATCH_SKIPPABLE, "skip"), max_steps)
    examples, first_seed = example_count(max_examples), search_random(seed).randrange(SEEDS) if seed is None else seed
    for round_seed in count(check_size(first_seed, "seed")):
        with closing(make_env()) as envs:
            check_type(envs, BatchEnv, "make_env(num_envs)", "a BatchEnv with no wrapper")
            if envs.padded:
                raise InvalidArgument("check_env plays a BatchEnv in the ragged form (leave padded out)")
            # Both modes call `begin` and `observe` for some of the games. Next-step mode also moves ended ones.
            envs.autoreset_mode = AutoresetMode.SAME_STEP if round_seed % 2 else AutoresetMode.NEXT_STEP
            try:
                _Round(setup, envs, round_seed).play()
            except CheckFailure as failure:
                failure.reproduction = _reproduction(given, env_options, setup, round_seed)
                raise
        if (examples := examples - envs.num_envs) <= 0:
            break


def _reproduction(given: object, env_options: Mapping[str, object] | None, setup: BatchSetup, seed: int) -> str:
    script = Script("from entityspec.testing import check_env")
    arguments = [repr(given) if isinstance(given, str) else script.name_of(given, "make_env")]
    values = {"env_options": env_options, "options": setup.options, "skip": setup.skip, "max_steps": setup.max_steps}
    arguments += [f"{name}={script.of(value)}" for name, value in values.items() if value]
    for name, function in ("invariant", setup.invariant), ("policy", setup.policy and setup.policy.given):
        if function is not None:
            arguments.append(
                f"{name}={repr(function) if isinstance(function, str) else script.name_of(function, name)}"
            )
    return script.text([f"check_env({', '.join(arguments)}, seed={seed}, max_examples=1)"])


class _Round:
    def __init__(self, setup: BatchSetup, envs: BatchEnv, seed: int) -> None:
        self.setup, self.envs, self.seed = setup, envs, seed
        self.rng = np.random.default_rng([seed, 1])
        self.actions: list[Actions] = []
        self.results: list[Result] = []

    def failure(self, check: str, problem: str) -> CheckFailure:
        when = f"at step {len(self.actions)}" if self.actions else "at the reset"
        return CheckFailure(check, f"{when}, {problem}", seed=self.seed, step=len(self.actions))

    @contextmanager
    def guard(self, check: str, what: str) -> Iterator[None]:
        try:
            yield
        except CheckFailure:
            raise
        except Exception as error:
            raise self.failure(check, f"{what} raised {describe(error)} at {place_of(error)}") from error

    def play(self) -> None:
        envs, setup, has_ended = self.envs, self.setup, np.zeros(self.envs.num_envs, bool)
        with self.guard("reset", "reset"):
            batch, _ = envs.reset(seed=self.seed, options=setup.options)
        follow = setup.policy and setup.policy.for_env(envs)(self.seed)
        envs.action_space.seed(self.seed)
        self.results.append(_result_of(envs, was_reset=True))
        self.check_state()
        early: tuple[int, BatchEnv] | None = None
        while len(self.actions) < setup.max_steps and not has_ended.all():
            before = len(self.actions), self.copy_of(envs)
            early = before if len(self.actions) <= 1 + self.seed % 3 else early
            with self.guard("step", "the game"):
                chosen = envs.action_space.sample() if not follow or self.rng.random() < _OFF_POLICY else follow(batch)
                self.actions.append(tree.copy(chosen))  # type: ignore[arg-type]
                batch, _, terminated, truncated, _ = envs.step(chosen)  # type: ignore[arg-type]
            has_ended |= terminated | truncated
            self.results.append(_result_of(envs))
            self.check_state()
            self.check_isolation(*before)
        if early:  # what a reset does to state that is not observed, such as a timer, shows only much later
            self.check_isolation(*early)
        self.check_replay()

    def copy_of(self, envs: BatchEnv) -> BatchEnv:
        if "isolation" in self.setup.skip:
            return envs
        shared = envs.entity_spec, envs.observation_space, envs.single_observation_space, envs.single_action_space
        with self.guard("isolation", "copy.deepcopy of the env, which this check needs,"):
            return copy.deepcopy(envs, {id(part): part for part in shared})

    def some_games(self) -> Array:
        """Bools for a random part of the games: never none, nor all unless there is only one."""
        size = self.envs.num_envs
        return self.rng.permutation(size) < self.rng.integers(1, max(size, 2))

    def check_state(self) -> None:
        envs, latest = self.envs, self.envs.last_states.batch
        if self.setup.invariant is not None:
            with self.guard("invariant", "the invariant"):
                verdict = self.setup.invariant(envs, tree.copy(latest))
            if isinstance(verdict, bool | np.bool_ | np.ndarray) and not np.all(verdict):
                raise self.failure("invariant", "the invariant returned False")
        if "observe" not in self.setup.skip:
            games, generator = self.some_games().nonzero()[0], copy.deepcopy(envs.np_random)
            with self.guard("observe", f"observe of the games {games.tolist()}"):
                some = envs.entity_spec.compile().encode_columns(envs.observe(games.copy()), len(games)).batch
            if generator.bit_generator.state != envs.np_random.bit_generator.state:
                raise self.failure("observe", "observe drew from np_random (draw noise in begin and act, and keep it)")
            if found := tree.difference(some, tree.take(latest, games), "batch"):
                problem = f"observe of the games {games.tolist()} is not their part of observe of all: {found}"
                raise self.failure("observe", problem)

    def check_isolation(self, start: int, origin: BatchEnv) -> None:
        """From `origin`, a copy made after `start` steps, reset some games and play the others as before."""
        if "isolation" in self.setup.skip or origin.num_envs < 2:
            return
        disturbed, seed = self.some_games(), int(self.rng.integers(SEEDS))
        watched, expected = np.flatnonzero(~disturbed), self.results[start:]
        for steps, result in enumerate(self.replay(origin, start, disturbed, seed)):
            suspects = _differences(result, expected[steps], watched)
            if suspects and not steps and "reset" not in self.setup.skip:
                (game, _), found = next(iter(suspects.items()))
                problem = f"a reset of the games {disturbed.nonzero()[0].tolist()} changed game {game}: {found}"
                raise self.failure("reset", f"{problem} (in begin, index every array with games)")
            if suspects and steps:
                self.rule_out_chance(origin, start, disturbed, seed, steps, suspects)
                return

    def replay(
        self, origin: BatchEnv, start: int, disturbed: Array, seed: int, chance: int | None = None
    ) -> Iterator[Result]:
        """The results after resetting the `disturbed` games, and after each later step. Those play at random.

        The steps draw what they drew the first time, or with `chance` other numbers.
        """
        envs = self.copy_of(origin)
        with self.guard("reset", "a reset of some games"):
            if disturbed.any():
                envs.reset(seed=seed, options={**(self.setup.options or {}), "reset_mask": disturbed})
        envs.np_random = copy.deepcopy(origin.np_random) if chance is None else np.random.default_rng([seed, chance])
        envs.action_space.seed(seed)
        yield _result_of(envs, was_reset=True)
        for actions in self.actions[start:]:
            with self.guard("step", "the game, after a reset of some games,"):
                own = envs.action_space.sample()
                try:
                    envs.step({name: [*map(_choose, disturbed, own[name], actions[name])] for name in own})
                except ActionError:  # chance has given a game other actors than it had
                    return
            yield _result_of(envs)

    def rule_out_chance(
        self,
        origin: BatchEnv,
        start: int,
        disturbed: Array,
        seed: int,
        steps: int,
        suspects: dict[tuple[int, str], str],
    ) -> None:
        """Games share one generator, so each one's draws depend on the others. A fault must show whatever is drawn."""
        watched, firsts = np.flatnonzero(~disturbed), dict[bool, Result]()
        for chance, is_disturbed in product(range(_TRIES), (False, True)):
            result = next(islice(self.replay(origin, start, disturbed & is_disturbed, seed, chance), steps, None), None)
            if result is None:
                return
            noisy = _differences(result, firsts.setdefault(is_disturbed, result), watched)
            if not (suspects := {part: found for part, found in suspects.items() if part not in noisy}):
                return
        for (game, name), found in _differences(firsts[True], firsts[False], watched).items():
            if (game, name) in suspects:
                others = f"the games {disturbed.nonzero()[0].tolist()} are reset {steps} steps earlier"
                problem = f"game {game} plays otherwise if {others}: {found}"
                remedy = "keep the axis of games in every reduction and index, and draw only from np_random"
                del self.actions[start + steps :]
                raise self.failure("isolation", f"{problem} ({remedy})")

    def check_replay(self) -> None:
        """A new env must play the same again, and then so must the one that has been used."""
        with closing(self.setup.make_env()) as new:
            new.autoreset_mode = self.envs.autoreset_mode
            for check, envs, which in ("replay", new, "a new env"), ("reset", self.envs, "an env that has played"):
                if check in self.setup.skip or "replay" in self.setup.skip:
                    continue
                for steps, expected in enumerate(self.results):
                    with self.guard(check, f"with the same seed and actions, {which}"):
                        if steps:
                            envs.step(tree.copy(self.actions[steps - 1]))
                        else:
                            envs.reset(seed=self.seed, options=self.setup.options)
                    result = _result_of(envs, was_reset=not steps)
                    for (game, _), found in _differences(result, expected, range(envs.num_envs)).items():
                        problem = f"{which} differs after {steps} steps of the same seed and actions, in game {game}"
                        raise self.failure(check, f"{problem}: {found}")


def _choose(is_disturbed: bool, own: object, earlier: object) -> object:
    return own if is_disturbed else earlier


def _result_of(envs: BatchEnv, was_reset: bool = False) -> Result:
    """After a reset of some games, the others have only an observation and ids."""
    record = envs.last_record
    assert record is not None
    states, finals = record.states, envs.final_steps
    result: Result = {f"observation[{key!r}]": value for key, value in states.batch.items()} | {"ids": states.each_ids}
    if was_reset:
        return result
    result |= {"reward": record.rewards, "discount": record.discounts, "info": states.each_info}
    result |= {"terminated": record.terminated, "truncated": record.truncated}
    result |= {f"entity_rewards[{name!r}]": part for name, part in (record.entity_rewards or {}).items()}
    return result | {"final step": [*map(finals.get, states.numbers)]}


def _differences(actual: Result, expected: Result, games: Iterable[int]) -> dict[tuple[int, str], str]:
    """What differs, by game and by the name of the part."""
    found = {
        (game, name): tree.difference(actual[name][game], expected[name][game], name)
        for game in map(int, games)
        for name in actual
    }
    return {part: text for part, text in found.items() if text}
