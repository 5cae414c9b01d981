"""What a dataset already holds of a named run. A run is resumed by its ids, so a name must mean one thing."""

import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from entityspec.errors import RecordingError, show
from entityspec.recording import Episode
from entityspec.recording.format.description import recordings_in
from entityspec.recording.format.index import key_of
from entityspec.recording.format.keywords import SECRET, safe_keywords
from entityspec.recording.reading.catalog import Catalog
from entityspec.recording.reading.sources import Source
from entityspec.recording.recorders.opening import PLAYERS
from entityspec.recording.recorders.seats import player_episode_id
from entityspec.tree import difference

_SETTINGS = ("seed", "policy", "env_options", "max_steps")
_HASHES_FOR_A_READ = 20  # about so many ids can be looked up in the time that it takes to read one
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # in a repr, and different in each process


def episode_id(run: str, number: int) -> str:
    return f"{run}-{number}"


def metadata_of(
    run: str,
    seed: int,
    policy: object,
    env: object,
    env_options: Mapping[str, object],
    keep: Collection[str],
    max_steps: int | None,
) -> dict[str, object]:
    safe = {*safe_keywords(env_options, env), *keep}
    options = {key: _ADDRESS.sub("", repr(value)) if key in safe else SECRET for key, value in env_options.items()}
    optional = {"env_options": options, "max_steps": max_steps and int(max_steps)}
    return {"policy": name_of(policy), "seed": seed, "run": run} | {
        key: value for key, value in optional.items() if value
    }


def name_of(policy: object) -> object:
    if isinstance(policy, Mapping):
        return {player: name_of(each) for player, each in policy.items()}
    if isinstance(policy, str | os.PathLike):
        return os.fspath(policy)
    return getattr(policy, "__name__", type(policy).__name__)


class StoredPlay(NamedTuple):
    """What a dataset has of one number of a run: its episode, or in a game one for each of the `players`."""

    episodes: list[Episode]
    players: Sequence[str]  # empty unless it is a game

    @property
    def complete(self) -> bool:
        return len(self.episodes) == len(self.players or [None]) and all(each.complete for each in self.episodes)

    @property
    def length(self) -> int:
        return sum(map(len, self.episodes))

    @property
    def total_reward(self) -> object:
        if not self.players:
            return self.episodes[0].total_reward
        # The first release kept the rewards from before a first turn in the metadata.
        return [each.total_reward + each.metadata.get("reward_on_joining", 0) for each in self.episodes]


def stored_plays(path: Path, run: str, count: int) -> dict[int, StoredPlay]:
    """What the dataset has of this run, by number, for the numbers below `count`.

    A dataset can show several episodes with one id. This takes the first complete one, or else the latest attempt.
    """
    if not recordings_in(path) or not (catalog := Catalog(path, thorough=False)).files:
        return {}
    lineups = dict.fromkeys(tuple(description.metadata.get(PLAYERS, ())) for _, description in catalog.files)
    source, positions = Source(catalog), defaultdict[bytes, list[int]](list)
    for position, key in enumerate(catalog.keys_of(slice(None))):
        positions[key.tobytes()].append(position)
    stored: dict[int, StoredPlay] = {}
    numbers = _possible_numbers(source, len(catalog.lengths), run, count)
    for number, players in ((number, players) for number in numbers for players in lineups):
        name = episode_id(run, number)
        for id in [player_episode_id(name, 0, player) for player in players] if players else [name]:
            if attempts := [Episode(source, position) for position in positions.get(key_of(id), ())]:
                best = next((each for each in attempts if each.complete), attempts[-1])
                stored.setdefault(number, StoredPlay([], players)).episodes.append(best)
    return stored


def _possible_numbers(source: Source, size: int, run: str, count: int) -> Sequence[int]:
    """The numbers below `count` that a dataset of `size` episodes may have. A run can be meant to go on for ever."""
    if count <= _HASHES_FOR_A_READ * size:
        return range(count)
    pattern = re.compile(re.escape(run) + "-([0-9]{1,19})")
    matches = (pattern.match(str(Episode(source, position).id)) for position in range(size))
    return sorted({number for match in matches if match and (number := int(match[1])) < count})


class MissingNumbers(Sequence[int]):
    """The numbers of the episodes that are still to be played. They may be far too many for a list."""

    def __init__(self, places: range, missing_before: list[int]) -> None:
        self._places, self._missing_before = places, missing_before  # the latter has a count for each stored one

    @classmethod
    def below(cls, count: int, stored: Collection[int]) -> "MissingNumbers":
        """The numbers below `count` that are not among those `stored`, which rise."""
        return cls(range(count - len(stored)), [number - place for place, number in enumerate(stored)])

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return MissingNumbers(self._places[index], self._missing_before)
        return (place := self._places[index]) + bisect_right(self._missing_before, place)


def require_same_settings(path: Path, run: str, stored: Episode, metadata: Mapping[str, object]) -> None:
    both: list[dict[str, Any]] = [stored.metadata, dict(metadata)]
    options = [each.get("env_options") or {} for each in both]
    # An option that either side did not keep is neither compared nor shown. Playing again still finds a change.
    shown = {key for key, text in options[1].items() if SECRET not in (text, options[0].get(key))}
    for settings, own in zip(both, options, strict=True):
        settings["env_options"] = {key: own[key] if key in shown else SECRET for key in own} or None
    for name in _SETTINGS:
        if (earlier := both[0].get(name)) != (now := both[1].get(name)):
            raise RecordingError(
                f"{path} has the run {show(run)} with {name} = {show(earlier)}, and this one has "
                f"{show(now)} (give the same {name}, or another name for the run)"
            )


def require_same_play(path: Path, run: str, stored: Episode, again: Episode) -> None:
    """Settings do not show a change in the code of the env, or in the weights of the policy."""
    for name in ("observations", "actions", "rewards"):
        if difference(getattr(again, name), getattr(stored, name), name):
            raise RecordingError(
                f"{path} has the run {show(run)}, whose episode {show(stored.id)} now plays with other {name}: the env "
                "or the policy has changed, or does not follow the seed (give another name for the run)"
            )
