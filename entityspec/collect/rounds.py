"""Playing a round of episodes, side by side in a vector env or one at a time, and recording them if asked to."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from entityspec.collect.lineup import Lineup
from entityspec.env.batch.batch_env import BatchEnv
from entityspec.env.driver import play
from entityspec.env.makers import Env
from entityspec.env.multi_player import players_of
from entityspec.env.policies import SEEDS, Policy
from entityspec.env.record import BatchRecord
from entityspec.env.vector.base import BaseVectorEnv
from entityspec.env.vector.unwrapping import unwrap
from entityspec.env.vector.vector_env import EntityVectorEnv
from entityspec.errors import SpecError
from entityspec.recording import VectorRecorder, record
from entityspec.recording.recorders.column_episodes import Starts
from entityspec.recording.recorders.seats import Start
from entityspec.spec.arrays import Array

OUTCOME = "outcome"  # in each player's last info, a number by which the game itself ranks them

Progress = Callable[[int], object]  # called with the number of episodes that are done


class Played(NamedTuple):
    """Episodes along the first axis, and players along the second. An env for one player has one there."""

    lengths: Array  # the player's own decisions, and 1 if it had no turn, as in a recording
    returns: Array
    truncated: Array  # this alone has no axis of players
    outcomes: Array  # NaN where the game gave none


class Rounds:
    """Plays the episodes of one env. `recorder` is None until `record` is called."""

    players: Sequence[str]  # empty unless it is a game

    def __init__(self, env: Any, players: Sequence[str] | None) -> None:
        self.env, self.players = env, players or ()
        self.recorder: Any = None
        self.metadata: dict[str, object] = {}  # for the episodes to come

    def record(self, stack: ExitStack, path: str | os.PathLike[str], options: Mapping[str, Any]) -> None:
        """Write the wanted episodes into a new file, which `stack` closes."""
        self.recorder = self._recorder(path, options)
        stack.callback(self.recorder.writer.close)

    def _recorder(self, path: str | os.PathLike[str], options: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def check(self, policy: Policy) -> None:
        """Raise now if the policy cannot play this env, as "scripted" cannot play one without a script."""
        self._bind(policy, 0)

    def _bind(self, policy: Policy, seed: int) -> Callable[[Any], Any]:
        raise NotImplementedError

    def play(self, policy: Policy, seed: int, ids: Mapping[int, str], progress: Progress | None = None) -> Played:
        """Play the episodes whose places in the round are the keys of `ids`, which rise. Place `n` has `seed + n`."""
        raise NotImplementedError


class OneAtATime(Rounds):
    """For any Gymnasium env."""

    def __init__(self, env: Env, max_steps: int | None) -> None:
        env = env if max_steps is None else TimeLimit(env, max_steps)
        super().__init__(env, players_of(env))
        self._bound: tuple[Policy, Callable[[int], Callable[[Any], Any]]] | None = None

    def _recorder(self, path: str | os.PathLike[str], options: Mapping[str, Any]) -> Any:
        return record(self.env, path, **options)

    def _bind(self, policy: Policy, seed: int) -> Callable[[Any], Any]:
        if self._bound is None or self._bound[0] is not policy:
            self._bound = policy, policy.for_env(self.env)
        return self._bound[1](seed)

    def play(self, policy: Policy, seed: int, ids: Mapping[int, str], progress: Progress | None = None) -> Played:
        episodes = []
        for place, id in ids.items():
            episodes.append(self._episode(policy, (seed + place) % SEEDS, id))
            if progress:
                progress(len(episodes))
        return Played(*map(np.array, zip(*episodes, strict=True)))

    def _episode(self, policy: Policy, seed: int, id: str) -> tuple[Any, ...]:
        players, steps = self.players, list[Any]()

        def is_over(action: Any, reward: Any, terminated: bool, truncated: bool) -> bool:
            own = reward if type(reward) is float else np.array(reward, np.float64)
            steps.append((players and {*action}, own, terminated))
            return terminated or truncated

        named = {"game_id" if players else "episode_id": id, "metadata": self.metadata or None} if self.recorder else {}
        play(self.recorder or self.env, self._bind(policy, seed), seed, f"episode {id}", is_over, **named)
        acted, rewards, terminations = zip(*steps, strict=True)
        if not players:
            return [len(steps)], [sum(rewards)], not terminations[-1], [np.nan]
        lengths = [max(sum(player in each for each in acted), 1) for player in players]
        outcomes = [_outcome(self.env.unwrapped.last_record.info[player]) for player in players]
        return lengths, sum(rewards), not terminations[-1], outcomes


class _Recorder(VectorRecorder):
    """Stores only the episodes that it was told of before they began."""

    def __init__(self, env: BaseVectorEnv, path: str | os.PathLike[str], **options: Any) -> None:
        super().__init__(env, path, **options)
        self.next_starts: dict[int, Start] = {}

    def __del__(self) -> None:
        """Gymnasium 1.2 closes a wrapper's env along with it, and this one may be the caller's."""

    def _starts(self, record: BatchRecord, known: Starts) -> Starts:
        return {slot: self.next_starts.pop(slot, None) for slot in record.began.nonzero()[0].tolist()}


class SideBySide(Rounds):
    """For a vector env of ours. A round's episodes are the first to begin: the first to end would be the short ones.

    Unwanted episodes are played too, so that none depends on which others are wanted. The games of a `BatchEnv` share
    a generator, which gets the round's seed, and it must be in next-step mode.
    """

    env: BaseVectorEnv

    def __init__(self, envs: BaseVectorEnv) -> None:
        super().__init__(envs, envs.players)
        self.seats = len(self.players) or 1
        self.games = envs.num_envs // self.seats

    def _recorder(self, path: str | os.PathLike[str], options: Mapping[str, Any]) -> Any:
        return _Recorder(self.env, path, **options)

    def _bind(self, policy: Policy, seed: int) -> Callable[[Any], Any]:
        return policy.for_env(self.env)(seed) if isinstance(self.env, BatchEnv) else Lineup(self.env, policy, seed)

    def play(self, policy: Policy, seed: int, ids: Mapping[int, str], progress: Progress | None = None) -> Played:
        tally = _Round(self, seed, ids, progress)
        play(self.recorder or self.env, self._bind(policy, seed), seed, f"{self.games} games", tally.is_over)
        return tally.played()


class _Round:
    """Deals a round's places to the games as they begin, and adds up what comes of those that are wanted."""

    def __init__(self, rounds: SideBySide, seed: int, ids: Mapping[int, str], progress: Progress | None) -> None:
        self.envs, self.recorder, self.metadata, self.seats = rounds.env, rounds.recorder, rounds.metadata, rounds.seats
        self.seed, self.ids, self.progress, self.is_batch = seed, ids, progress, isinstance(rounds.env, BatchEnv)
        self.begun = self.done = self.calls = 0
        self.places = np.full(rounds.games, -1)  # of each game's episode, if it is wanted
        shape = max(ids) + 1, self.seats
        self.lengths, self.outcomes = np.zeros(shape, np.int64), np.full(shape, np.nan)
        self.returns, self.truncated = np.zeros(0), np.zeros(shape[0], bool)
        self._deal(np.arange(rounds.games))
        self.calls += 1

    def is_over(self, *unused: object) -> bool:
        """Take in the latest step."""
        last, seats = self.envs.last_record, self.seats
        assert last is not None
        self.calls += 1
        rewards, ended = last.rewards.reshape(-1, seats, *last.rewards.shape[1:]), last.ended[::seats]
        if not len(self.returns):
            self.returns = np.zeros((len(self.lengths), *rewards.shape[1:]))
        games = (last.moved[::seats] & (self.places >= 0)).nonzero()[0]
        places = self.places[games]
        self.lengths[places] += last.acted.reshape(-1, seats)[games]
        self.returns[places] += rewards[games]
        if len(games := games[ended[games]]):
            self.truncated[self.places[games]] = ~last.terminated[games * seats]
            if self.envs.players:
                self.outcomes[self.places[games]] = self._outcomes(last, games)
            self.done += len(games)
            if self.progress:
                self.progress(self.done)
        if self.done < len(self.ids) and ended.any():
            self._restart(ended)
        return self.done == len(self.ids)

    def played(self) -> Played:
        wanted = [*self.ids]
        return Played(*(each[wanted] for each in (self.lengths.clip(1), self.returns, self.truncated, self.outcomes)))

    def _deal(self, games: Array) -> None:
        self.places[games] = -1
        for place, game in enumerate(games.tolist(), self.begun):
            if place in self.ids:
                self.places[game] = place
                if self.recorder:
                    start = self._start(place, game)
                    for slot in range(game * self.seats, (game + 1) * self.seats):
                        self.recorder.next_starts[slot] = start
        self.begun += len(games)

    def _start(self, place: int, game: int) -> Start:
        if not self.is_batch:
            return Start(self.ids[place], self.seed + place, None, self.metadata or None)
        where = {"round_seed": self.seed, "game": game, "round_step": self.calls}
        return Start(self.ids[place], None, None, self.metadata | where)

    def _restart(self, ended: Array) -> None:
        first = self.seed + self.begun
        self._deal(ended.nonzero()[0])
        if not self.is_batch:  # a `BatchEnv` restarts them in its next step
            seeds = np.where(ended, first + ended.cumsum() - 1, 0).tolist()
            (self.recorder or self.envs).reset(seed=seeds, options={"reset_mask": ended.repeat(self.seats)})

    def _outcomes(self, last: BatchRecord, games: Array) -> list[list[float]]:
        states = last.finals or last.states
        firsts = states.numbers.searchsorted(games * self.seats).tolist()
        return [[*map(_outcome, states.each_info[first : first + self.seats])] for first in firsts]


def _outcome(info: Mapping[str, object]) -> float:
    return float(outcome) if isinstance(outcome := info.get(OUTCOME), Real | np.bool_) else np.nan


def batch_rounds(stack: ExitStack, envs: BatchEnv, max_steps: int | None) -> SideBySide:
    """The rounds of a `BatchEnv`, which has its own autoreset mode again when `stack` closes."""
    if envs.autoreset_mode is not AutoresetMode.NEXT_STEP:  # in which a last observation is in the batch
        stack.callback(setattr, envs, "autoreset_mode", envs.autoreset_mode)
        envs.autoreset_mode = AutoresetMode.NEXT_STEP
    if max_steps is not None:
        envs.shorten_episodes(max_steps)
    return SideBySide(envs)


def rounds_of(stack: ExitStack, make_env: Callable[[], Env], games: int, max_steps: int | None) -> Rounds:
    """So many games side by side if a vector env can take them, and otherwise one. `stack` closes them."""
    made = [make_env()]
    stack.callback(made[0].close)
    inner, limits = _without_passive_wrappers(made[0])
    if games == 1 or not _is_bare(inner):
        return OneAtATime(made[0], max_steps)
    while len(made) < games:
        if (env := make_env()).unwrapped is inner.unwrapped:  # the function has only this one to give
            return OneAtATime(made[0], max_steps)
        made.append(env)
        stack.callback(env.close)
    limit = min(filter(None, [*limits, max_steps]), default=None)
    makers = [lambda env=env: _without_passive_wrappers(env)[0] for env in made]
    envs = EntityVectorEnv(makers, max_episode_steps=limit)
    envs.spec = made[0].spec and replace(made[0].spec, max_episode_steps=limit)  # for a recording
    return SideBySide(envs)


def _without_passive_wrappers(env: Any) -> tuple[Env, list[int]]:
    """The env inside what `gymnasium.make` puts around it, and the time limits that were among that."""
    limits = []
    while type(env) in (TimeLimit, OrderEnforcing, PassiveEnvChecker):
        limits += [env._max_episode_steps] if type(env) is TimeLimit else []
        env = env.env
    return env, limits


def _is_bare(env: Env) -> bool:
    try:
        return unwrap(env)[1].own_action_space is None
    except SpecError:
        return False
