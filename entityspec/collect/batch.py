"""Playing the episodes of a `BatchEnv`: one in each of its games at a time."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Space

from entityspec import tree
from entityspec.encoding.ragged import Ragged
from entityspec.env.batch.batch_env import BatchEnv
from entityspec.env.policies import WithExtras
from entityspec.env.ragged_spaces import RaggedSpace
from entityspec.env.vector.states import States
from entityspec.errors import note_origin
from entityspec.recording import Writer
from entityspec.spec.arrays import Array, as_array

DEFAULT_NUM_ENVS = 256


def play_round(
    envs: BatchEnv, writer: Writer, policy: Callable[[Any], Any], seed: int, ids: dict[int, str], max_steps: int | None
) -> list[tuple[int, Any]]:
    """Reset all games, and write the first episode of each game in `ids`. Returns their lengths and returns.

    Taking whichever episodes end first would favour short ones. The other games play too, so that an episode
    does not depend on which others are wanted.
    """
    playing = games = np.array([*ids])
    terminated = np.zeros(envs.num_envs, bool)
    states, moves = _Columns(), _Columns()
    try:
        observation, _ = envs.reset(seed=seed)
        states.add(playing, _state_of(envs, observation, playing))
        while len(playing) and len(moves.parts) != max_steps:
            chosen = policy(observation)
            actions, extras = chosen if type(chosen) is WithExtras else (chosen, None)
            given, extras = tree.copy((actions, extras))
            observation, rewards, terminations, truncations, _ = envs.step(actions)
            assert envs.last_time_step is not None
            results = tree.take((rewards, envs.last_time_step.discount, extras), playing)
            moves.add(playing, (_actions_of(playing, given, envs.action_space), *results))
            states.add(playing, _state_of(envs, observation, playing))
            terminated[playing] = terminations[playing]
            playing = playing[~(terminations | truncations)[playing]]
    except Exception as error:
        when = f"step {len(states.parts)}" if states.parts else "the reset"
        note_origin(error, f"{when} of {envs.num_envs} games, whose seed is {seed}")
        raise
    outcomes = []
    for game, state, move in zip(games.tolist(), states.by_game(games), moves.by_game(games), strict=True):
        (observations, infos, entity_ids), (actions, rewards, discounts, extras) = state, move
        writer.add_episode(
            observations,
            actions,
            rewards,
            terminated=terminated.item(game),
            truncated=not terminated[game],
            infos=infos,
            discounts=discounts,
            extras=None if extras is None else tree.unbatch(extras),
            ids=entity_ids,
            id=ids[game],
            metadata={"round_seed": seed, "game": game},
        )
        outcomes.append((len(rewards), rewards.sum(0, np.float64)))
    return outcomes


def _state_of(envs: BatchEnv, observation: object, games: Array) -> tuple[object, ...]:
    """The observations of some games, and a list each of their infos and ids."""
    latest = envs.last_states
    some = States(games, {}, *tree.take((latest.infos, latest.ids), games))
    return tree.take(observation, games), some.each_info, some.each_ids


def _actions_of(games: Array, actions: Any, space: Space[Any]) -> object:
    """Some games' part of the actions that `step` has taken, in the form of their space.

    A policy may also give lists or tensors, and anything at all for a game that has ended.
    """
    if isinstance(space, Dict):
        return {name: _actions_of(games, actions[name], part) for name, part in space.items()}
    if isinstance(actions, Ragged):
        return actions[games]
    own = [actions[game] for game in games.tolist()] if isinstance(actions, list | tuple) else as_array(actions)[games]
    return Ragged.from_arrays(own) if isinstance(space, RaggedSpace) else as_array(own)


class _Columns:
    """Batches of the games that were still playing, step after step."""

    def __init__(self) -> None:
        self.games: list[Array] = []
        self.parts: list[object] = []

    def add(self, games: Array, part: object) -> None:
        self.games.append(games)
        self.parts.append(part)

    def by_game(self, games: Array) -> Iterator[Any]:
        """The steps of each of `games`, whose numbers rise."""
        owners = np.concatenate(self.games)
        order = owners.argsort(kind="stable")
        steps, ends = (
            tree.take(tree.concatenate(self.parts), order),
            owners[order].searchsorted(games, "right").tolist(),
        )
        return (tree.take(steps, slice(*bounds)) for bounds in pairwise([0, *ends]))
