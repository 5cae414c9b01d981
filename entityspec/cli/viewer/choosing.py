"""Which episodes a page includes, and the sentence that says so."""

from collections.abc import Iterable
from itertools import chain, zip_longest

import numpy as np

from entityspec.cli.viewer.packing import Packed, pack_episode
from entityspec.recording import Dataset, Episode
from entityspec.recording.format.index import game_key
from entityspec.spec.arrays import Array

_EPISODE_BYTES = 400  # kept for what the page holds of an episode beside its steps: its element and its facts
_FEW = 3  # of the best episodes, and of the worst
_MAX_PLAYERS = 16  # of one game
_MAX_LISTED = 12


def game_of(episode: Episode) -> str | None:
    """If the episode is one player's part in a game, a key that all players of that game share."""
    return game_key(episode.metadata).hex() or None


class Selection:
    """`required` episodes are included even if they must be cut short, and `optional` ones only whole."""

    def __init__(self, data: Dataset, returns: Array, count: int, pick: list[int] | None) -> None:
        self._data, self._is_picked = data, bool(pick)
        ranked = np.flatnonzero(data.complete & ~np.isnan(returns))
        few = min(_FEW, -(-len(ranked) // 2))
        self._best = ranked[np.argsort(-returns[ranked], kind="stable")[:few]].tolist()
        lowest = ranked[np.argsort(returns[ranked], kind="stable")[: 2 * few]].tolist()
        self._worst = [number for number in lowest if number not in self._best][:few]
        ends = [number for pair in zip_longest(self._best, self._worst) for number in pair if number is not None]
        if pick:
            required = wanted = [number % len(data) for number in pick]
        else:
            wanted = ends[:count] + _spread(np.delete(np.arange(len(data)), ends), count - len(ends))
            required = wanted[: len(ends) or 1]
        self._games: dict[str | None, list[int]] = {}
        if any(game_of(data[number]) for number in wanted):
            for number, episode in enumerate(data):
                self._games.setdefault(game_of(episode), []).append(number)
            self._games.pop(None, None)
        self.required = self._with_players(required)
        self.optional = [number for number in self._with_players(wanted) if number not in self.required]

    def _with_players(self, numbers: list[int]) -> list[int]:
        if self._games:
            games = ([number, *self._games.get(game_of(self._data[number]), [])[:_MAX_PLAYERS]] for number in numbers)
            numbers = list(chain.from_iterable(games))
        return list(dict.fromkeys(numbers))

    def pack(self, room: float) -> dict[int, Packed]:
        """The episodes that fit in `room` bytes, the most wanted first. The first is there whether it fits or not."""
        packed: dict[int, Packed] = {}
        waiting = self.required
        while waiting:  # short episodes leave the rest of their share to the long ones
            tried = {n: pack_episode(self._data, n, room / len(waiting) - _EPISODE_BYTES) for n in waiting}
            whole = [n for n in waiting if self._is_whole(n, tried[n]) and _cost(tried[n]) <= room / len(waiting)]
            for number in whole or waiting:
                if _cost(tried[number]) <= room or number == self.required[0]:
                    packed[number], room = tried[number], room - _cost(tried[number])
            waiting = [number for number in waiting if number not in whole] if whole else []
        for number in self.optional if all(self._is_whole(*each) for each in packed.items()) else ():
            episode = pack_episode(self._data, number, room - _EPISODE_BYTES)
            if not self._is_whole(number, episode) or _cost(episode) > room:
                break
            packed[number], room = episode, room - _cost(episode)
        return {number: packed[number] for number in self.required + self.optional if number in packed}

    def _is_whole(self, number: int, packed: Packed) -> bool:
        return packed.steps == len(self._data[number])

    def sentence(self, packed: dict[int, Packed]) -> str:
        total = len(self._data)
        text = f"It includes all {total:,} episodes." if total > 1 else "It includes the one episode."
        if len(packed) < total:
            groups = {"the best": self._best, "the worst": self._worst}
            ends = {name: [number for number in numbers if number in packed] for name, numbers in groups.items()}
            parts = [f"{name} ({_listed(numbers)})" for name, numbers in ends.items() if numbers]
            parts += ["the other players of each game"] * bool(self._games)
            parts += ["an even spread"] * any(number in packed for number in self.optional)
            which = " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
            which = _listed(packed) if self._is_picked or not any(ends.values()) else which
            text = f"It includes {len(packed):,} of {total:,} episodes: {which}."
        if cut := [number for number, each in packed.items() if not self._is_whole(number, each)]:
            starts = (f"{number} ({packed[number].steps:,} of {len(self._data[number]):,} steps)" for number in cut)
            text += f" It has only the start of {_listed(starts)}."
        lacks_room = bool(cut) or len(packed) < len(self.required) + len(self.optional)
        return text + " --megabytes makes more room, and --pick gives it to the episodes that you name." * lacks_room


def _cost(packed: Packed) -> int:
    return packed.cost + _EPISODE_BYTES


def _spread(numbers: Array, count: int) -> list[int]:
    """Up to `count` of the numbers, evenly spread. They are ordered so that the first few are evenly spread too."""
    positions = np.linspace(0, len(numbers) - 1, max(0, min(len(numbers), count))).round().astype(int)
    return [int(numbers[positions[each]]) for each in sorted(range(len(positions)), key=lambda n: f"{n:032b}"[::-1])]


def _listed(items: Iterable[object]) -> str:
    texts = list(map(str, items))
    return ", ".join(texts[:_MAX_LISTED]) + ", ..." * (len(texts) > _MAX_LISTED)
