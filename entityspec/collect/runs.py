"""What a dataset already holds of a named run. A run is resumed by its ids, so a name must mean one thing."""

import re
from collections.abc import Mapping
from pathlib import Path

from entityspec.errors import RecordingError, show
from entityspec.recording import Episode
from entityspec.recording.format.description import recordings_in
from entityspec.recording.format.index import key_of
from entityspec.recording.reading.catalog import Catalog
from entityspec.recording.reading.sources import Source
from entityspec.tree import difference

_SETTINGS = ("seed", "policy", "env_options", "max_steps")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # in a repr, and different in each process


def episode_id(run: str, number: int) -> str:
    return f"{run}-{number}"


def metadata_of(
    run: str, seed: int, policy: object, env_options: Mapping[str, object], max_steps: int | None
) -> dict[str, object]:
    name = policy if isinstance(policy, str) else getattr(policy, "__name__", type(policy).__name__)
    options = {key: _ADDRESS.sub("", repr(value)) for key, value in env_options.items()}
    optional = {"env_options": options, "max_steps": max_steps and int(max_steps)}
    return {"policy": name, "seed": seed, "run": run} | {key: value for key, value in optional.items() if value}


def stored_episodes(path: Path, run: str, episodes: int) -> dict[int, Episode]:
    """The dataset's episodes of this run, by number, for the numbers below `episodes`.

    A dataset can show several episodes with one id. This takes the first complete one, or else the latest attempt.
    """
    if not recordings_in(path) or not (catalog := Catalog(path, thorough=False)).files:
        return {}
    numbers = {key_of(episode_id(run, number)): number for number in range(episodes)}
    stored: dict[int, Episode] = {}
    for position, key in enumerate(catalog.keys_of(slice(None))):
        number = numbers.get(key.tobytes())
        if number is not None and not (number in stored and stored[number].complete):
            stored[number] = Episode(Source(catalog), position)
    return dict(sorted(stored.items()))


def require_same_settings(path: Path, run: str, stored: Episode, metadata: Mapping[str, object]) -> None:
    for name in _SETTINGS:
        if (earlier := stored.metadata.get(name)) != metadata.get(name):
            raise RecordingError(
                f"{path} has the run {show(run)} with {name} = {show(earlier)}, and this one has "
                f"{show(metadata.get(name))} (give the same {name}, or another name for the run)"
            )


def require_same_play(path: Path, run: str, stored: Episode, again: Episode) -> None:
    """Settings do not show a change in the code of the env, or in the weights of the policy."""
    for name in ("observations", "actions", "rewards"):
        if difference(getattr(again, name), getattr(stored, name), name):
            raise RecordingError(
                f"{path} has the run {show(run)}, whose episode {show(stored.id)} now plays with other {name}: the env "
                "or the policy has changed, or does not follow the seed (give another name for the run)"
            )
