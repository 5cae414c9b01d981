"""Some games for several players in one process. Each player of each game has a slot in the batch."""

from collections.abc import Iterator
from typing import Any

from entityspec import tree
from entityspec.env.actions import Actions
from entityspec.env.context import ActionContext
from entityspec.env.entity_env import Options
from entityspec.env.multi_player import ByPlayer
from entityspec.env.vector.group import Collector, Group, Outcome, items_by_env
from entityspec.spec.arrays import Array


class _ViewCollector(Collector):
    """Takes each player's view, info and ids from what a game returns."""

    def add(self, place: int, raw: Any, info: ByPlayer, ids: Any) -> None:
        self.places.append(place)
        for player in self.players:
            self.builder.add(raw[player])
            self.infos.append(tree.copy(info[player]) if player in info else {})
            self.ids.append(ids[player])


class PlayerGroup(Group):
    """Its `envs` are games, and seeds and errors go by game. Actions and outcomes have an item for each slot."""

    envs: list[Any]
    unit = "game"
    collector = _ViewCollector

    def reset(self, seeds: dict[int, int | None], options: Options | None) -> Outcome:
        return self._by_slot(super().reset(seeds, options))

    def step(self, given: Actions, context: ActionContext, waiting: list[bool]) -> Outcome:
        return self._by_slot(super().step(given, context, waiting))

    def _turns(self) -> bytearray:
        by_game = (set(game.last_acting) for game in self.envs)
        return bytearray([player in acting for acting in by_game for player in self.players])

    def _by_slot(self, outcome: Outcome) -> Outcome:
        (moved, terminated, truncated), size = outcome.flags, len(self.players)
        moves, restart = (
            pair and (_end_to_end(pair[0]), _end_to_end(pair[1])) for pair in (outcome.moves, outcome.restart)
        )
        flags = moved.repeat(size), terminated.repeat(size), truncated.repeat(size)
        return outcome._replace(flags=flags, moves=moves, restart=restart)

    def _read(self, actions: Actions, context: ActionContext, waiting: list[bool]) -> Iterator[Any]:
        columns, players = [(name, items_by_env(values)) for name, values in actions.items()], self.players
        for place, (game, waits) in enumerate(zip(self.envs, waiting, strict=True)):
            chosen: ByPlayer = {}
            illegal: ByPlayer = {}
            acting, slot = () if waits else set(game.last_acting), place * len(players)
            for player in players:
                given = {}
                for name, items in columns:
                    given[name] = next(items)
                if player in acting:
                    game._read(player, given, context, slot, chosen, illegal)
                slot += 1
            yield None if waits else (chosen, illegal)


def _end_to_end(by_game: Array) -> Array:
    return by_game.reshape(-1, *by_game.shape[2:])
