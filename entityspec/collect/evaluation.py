"""Judging policies by what they earn on the same seeds, and in a game by how they fare against each other."""

import os
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, TypeAlias, Unpack

import gymnasium
import numpy as np

from entityspec.collect import runs
from entityspec.collect.rounds import OneAtATime, Played, Progress, Rounds, SideBySide, batch_rounds, rounds_of
from entityspec.collect.scores import Evaluation, Match
from entityspec.env.batch.batch_env import BatchEnv
from entityspec.env.makers import Env, batch_maker_of, maker_of
from entityspec.env.policies import SEEDS, GivenPolicy, Policy
from entityspec.env.vector.base import MAX_ENVS, BaseVectorEnv
from entityspec.errors import SpecError, show, suggest
from entityspec.recording import RecordOptions
from entityspec.recording.paths import local_path
from entityspec.recording.writing.options import check_options
from entityspec.spec.checks import check_count

Policies: TypeAlias = GivenPolicy | Sequence[GivenPolicy] | Mapping[str, GivenPolicy]
_Pairing: TypeAlias = tuple[str, str | None, int, tuple[str, ...]]  # a `Match` that is still to be played

_MOST_GAMES, _MOST_BATCH_GAMES = 128, 1024
_EPISODES_FOR_A_GAME = 4  # with fewer, most games would be played only while waiting for the longest episode


def evaluate(
    env: str | Callable[..., Env | BatchEnv] | Env | BaseVectorEnv,
    policies: Policies,
    episodes: int = 100,
    *,
    opponents: Policies | None = None,
    seed: int = 0,
    deterministic: bool = False,
    env_options: Mapping[str, object] | None = None,
    max_steps: int | None = None,
    record: str | os.PathLike[str] | None = None,
    progress: Callable[[float], object] | None = None,
    **recorder_options: Unpack[RecordOptions],
) -> Evaluation:
    """Play each policy for `episodes` whole episodes, whose seeds count up from `seed`, and give its `Score`.

    `policies` is one that `collect` takes, a list of those, or a dict of them by name. `env`, `env_options` and
    `max_steps` are as for `collect`. An env or a vector env that is already made will do too, and is left open.
    With `deterministic`, each folder or `EntityPolicy` takes its likeliest actions, and does not draw them.

    In a game for several players, each policy plays `episodes` games on each side against each of the `opponents`.
    By default those are the other policies, or "random" if there are none. A dict by player plays only those sides.

    `record` is the folder of a dataset that gets the episodes. `progress` is called with the share that is done.

    >>> result = evaluate("CartPole-v1", {"left": lambda observation: 0}, 20)
    >>> result["left"].returns[:3]
    array([11., 10.,  9.])
    """
    episodes = check_count(episodes, "episodes", SEEDS)
    if not isinstance(seed, int | np.integer) or not 0 <= seed <= SEEDS - episodes:
        raise SpecError(f"seed = {show(seed)}: expected an integer from 0 to {SEEDS - episodes}")
    check_options(recorder_options, RecordOptions)
    if recorder_options and record is None:
        raise SpecError(f"{' and '.join(recorder_options)} would go to a recorder (give record= too)")
    with ExitStack() as stack:
        limit = None if max_steps is None else check_count(max_steps, "max_steps", 2**63)
        rounds = _open(stack, env, dict(env_options or {}), episodes, limit)
        judged, rivals = _named(policies, rounds.players, "policies"), _rivals(opponents, rounds.players)
        entrants = _Entrants(judged, rivals, rounds.players, extras=record is not None, deterministic=deterministic)
        pairings, run = entrants.pairings(), secrets.token_hex(6)
        lineups = {lineup: entrants.policy_of(lineup) for *_, lineup in pairings}
        for policy in lineups.values():
            rounds.check(policy)
        if record is not None:
            metadata = {"run": run, "seed": int(seed), **(recorder_options.get("metadata") or {})}
            rounds.record(stack, local_path(record), {**recorder_options, "metadata": metadata})
        played = {}
        for number, (lineup, policy) in enumerate(lineups.items()):
            rounds.metadata = {"policy": dict(zip(rounds.players, lineup, strict=False)) or lineup[0]}
            advance = progress and partial(_advance, progress, number * episodes, len(lineups) * episodes)
            played[lineup] = _play(rounds, policy, int(seed), episodes, f"{run}-{number}", advance)
    return Evaluation([Match(*each, played[each[-1]]) for each in pairings], rounds.players, int(seed))


def _advance(progress: Callable[[float], object], before: int, total: int, done: int) -> None:
    progress((before + done) / total)


def _open(stack: ExitStack, env: Any, options: dict[str, Any], episodes: int, max_steps: int | None) -> Rounds:
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        if options or (max_steps and not isinstance(env, gymnasium.Env)):
            given = "env_options" if options else "max_steps"
            raise SpecError(f"{given} cannot change {env} (give its id, or a function that makes it)")
        if isinstance(env, gymnasium.Env):
            return OneAtATime(env, max_steps)
        if not isinstance(env, BaseVectorEnv):
            raise SpecError(f"{env} is no bare vector env of entities (give an id, or a function that makes one env)")
        return batch_rounds(stack, env, None) if isinstance(env, BatchEnv) else SideBySide(env)
    rounds = -(-episodes // _MOST_BATCH_GAMES)
    if make_batch_env := batch_maker_of(env, options, -(-episodes // rounds)):
        return batch_rounds(stack, stack.enter_context(closing(make_batch_env())), max_steps)
    games = options.pop("num_envs", min(-(-episodes // _EPISODES_FOR_A_GAME), _MOST_GAMES))
    return rounds_of(stack, maker_of(env, options), check_count(games, "num_envs", MAX_ENVS), max_steps)


def _play(rounds: Rounds, policy: Policy, seed: int, episodes: int, run: str, progress: Progress | None) -> Played:
    """The games of a `BatchEnv` share a generator, so only their first episodes begin alike for every policy."""
    size, parts = rounds.env.num_envs if isinstance(rounds.env, BatchEnv) else episodes, []
    for first in range(0, episodes, size):
        ids = {place: runs.episode_id(run, first + place) for place in range(min(size, episodes - first))}
        parts.append(rounds.play(policy, seed + first, ids, progress and partial(_after, progress, first)))
    return Played(*map(np.concatenate, zip(*parts, strict=True)))


def _after(progress: Progress, before: int, done: int) -> None:
    progress(before + done)


def _named(given: Any, players: Sequence[str], role: str) -> dict[str, GivenPolicy]:
    """A dict that has a player among its keys is one policy, and any other gives names."""
    if isinstance(given, Mapping) and not any(name in players for name in given):
        named = {str(name): each for name, each in given.items()}
    else:
        named = {}
        for each in given if isinstance(given, list | tuple) else [given]:
            named[_unused(_name_of(each), named)] = each
    if not named:
        raise SpecError(f"{role} = {show(given)}: expected at least one policy")
    return named


def _rivals(opponents: Any, players: Sequence[str]) -> dict[str, GivenPolicy]:
    if opponents is not None and len(players) < 2:
        raise SpecError(f"opponents = {show(opponents)}: the env has one player (give them among the policies)")
    return {} if opponents is None else _named(opponents, players, "opponents")


def _name_of(policy: object) -> str:
    name = runs.name_of(policy)
    return " ".join(f"{player}={each}" for player, each in name.items()) if isinstance(name, dict) else str(name)


def _unused(name: str, taken: Mapping[str, object]) -> str:
    names = (name, *(f"{name} ({number})" for number in range(2, len(taken) + 2)))
    return next(each for each in names if each not in taken)


class _Entrants:
    """The policies that are judged and their opponents, each loaded once, and who meets whom."""

    def __init__(
        self,
        judged: Mapping[str, GivenPolicy],
        rivals: Mapping[str, GivenPolicy],
        players: Sequence[str],
        **options: bool,
    ) -> None:
        self.players, self.judged, self.rivals = players, [*judged], []
        given = dict(judged)
        for name, each in (rivals or ({"random": "random"} if len(judged) == 1 < len(players) else {})).items():
            self.rivals.append(_unused(name, given))  # so that a policy can meet itself
            given[self.rivals[-1]] = each
        self.policies = {name: Policy(each, **options) for name, each in given.items()}
        for policy in self.policies.values() if players else ():
            for player in policy.by_player or ():
                if player not in players:
                    raise SpecError(f"unknown player {show(player)} ({suggest(player, players)})")

    def pairings(self) -> list[_Pairing]:
        if len(self.players) < 2:
            return [(name, None, 0, (name,)) for name in self.judged]
        pairings: list[_Pairing] = []
        for name in self.judged:
            for rival in [each for each in self.rivals or self.judged if each != name]:
                # The rival takes what it can of the other sides, then the policy itself, and then anyone who can.
                others = [self._first_for(player, [rival, name, *self.policies]) for player in self.players]
                for seat, player in enumerate(self.players):
                    lineup: Any = (*others[:seat], self._first_for(player, [name]), *others[seat + 1 :])
                    if None not in lineup and rival in lineup:
                        pairings.append((name, rival, seat, lineup))
            if not any(each[0] == name for each in pairings):
                sides = show(list(self.players))
                raise SpecError(f"{show(name)} has nobody to play against (give an opponent for the rest of {sides})")
        return pairings

    def _first_for(self, player: str, names: Iterable[str]) -> str | None:
        return next((name for name in names if player in (self.policies[name].by_player or [player])), None)

    def policy_of(self, lineup: Sequence[str]) -> Policy:
        if not self.players:
            return self.policies[lineup[0]]
        seated = zip(self.players, map(self.policies.__getitem__, lineup), strict=True)
        return Policy({player: (each.by_player or {}).get(player, each) for player, each in seated})
