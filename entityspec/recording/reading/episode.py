"""One recorded episode, read when it is first looked into."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from entityspec import tree
from entityspec.encoding.ragged import RecordedBatch
from entityspec.recording.format.description import Description
from entityspec.recording.format.index import ENDED, TERMINATED, TRUNCATED, VECTOR_REWARDS
from entityspec.recording.reading.infos import Infos
from entityspec.recording.reading.previews import episode_table
from entityspec.recording.reading.sources import Source
from entityspec.spec.arrays import Array

_Value = TypeVar("_Value")


class _lazy(Generic[_Value]):
    """`functools.cached_property` without Python 3.11's lock, under which threads would read one at a time."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, episode: Episode | None, owner: type | None = None) -> _Value:
        if episode is None:
            return self  # type: ignore[return-value]
        value = episode.__dict__[self._name] = self._compute(episode)
        return value


class Episode:
    """`len(episode)` is its number of steps, T. Its length, ending and return are known without reading it.

    `observations`, `infos` and `ids` have T+1 items; `actions`, `rewards`, `discounts` and `extras` have T.
    The arrays belong to this object alone.
    """

    def __init__(self, source: Source, number: int) -> None:
        self._source, self._catalog, self._number = source, source.catalog, number

    def __len__(self) -> int:
        return self._catalog.lengths.item(self._number)

    def __eq__(self, other: object) -> bool:
        """Whether both are one episode of one opened dataset, or of its views."""
        return isinstance(other, Episode) and (other._catalog, other._number) == (self._catalog, self._number)

    def __hash__(self) -> int:
        return hash(self._number)

    @property
    def terminated(self) -> bool:
        """Whether its last step reached a terminal state."""
        return bool(self._catalog.flags.item(self._number) & TERMINATED)

    @property
    def truncated(self) -> bool:
        """Whether the env or a wrapper cut it off, as a time limit does."""
        return bool(self._catalog.flags.item(self._number) & TRUNCATED)

    @property
    def complete(self) -> bool:
        """Whether the env ended it. If not, a reset, a close, a refused step or a crash cut it short."""
        return bool(self._catalog.flags.item(self._number) & ENDED)

    @property
    def total_reward(self) -> float | Array:
        """The rewards summed in float64: a float, or an array for vector rewards."""
        if self._catalog.flags.item(self._number) & VECTOR_REWARDS:
            return np.asarray(self.rewards.sum(axis=0, dtype=np.float64))
        return self._catalog.returns.item(self._number)

    def _read(self, name: str) -> tree.Tree:
        return self._source.read_episode(self._number, name)

    @_lazy
    def observations(self) -> RecordedBatch:
        """The T+1 observations. Arrays gain a time axis, entity rows are `Ragged`, and other values are in lists."""
        return self._read("observations")

    @_lazy
    def actions(self) -> RecordedBatch:
        """The T actions, as a batch like `observations`."""
        return self._read("actions")

    @_lazy
    def rewards(self) -> Array:
        """The T rewards. Vector rewards add an axis."""
        return self._read("rewards")  # type: ignore[no-any-return]

    @_lazy
    def entity_rewards(self) -> dict[str, RecordedBatch] | None:
        """For each `rewarded` entity, a `Ragged` with the rewards of the rows at each step. "global" is the team's."""
        return self._read("entity_rewards")  # type: ignore[no-any-return]

    @_lazy
    def following_rows(self) -> dict[str, RecordedBatch] | None:
        """For each of those rows, its row in the next observation, or -1 if it has ended."""
        return self._read("following_rows")  # type: ignore[no-any-return]

    @_lazy
    def discounts(self) -> Array:
        """The T discounts. Where the env gave none, they are 1, and 0 at a termination."""
        return self._read("discounts")  # type: ignore[no-any-return]

    @_lazy
    def infos(self) -> Infos:
        """The info of the reset, and then that of each step."""
        return self._read("infos")  # type: ignore[no-any-return]

    @_lazy
    def ids(self) -> Infos:
        """For each observation, the ids of each entity's rows, where the env gave them."""
        return self._read("ids")  # type: ignore[no-any-return]

    @_lazy
    def extras(self) -> Infos:
        """The dict that was recorded beside each action, such as a policy's log-probability."""
        return self._read("extras")  # type: ignore[no-any-return]

    @property
    def _description(self) -> Description:
        return self._catalog.files[int(self._catalog.file_numbers[self._catalog.bounds[self._number]])][1]

    @_lazy
    def _start(self) -> dict[str, Any]:
        return self._catalog.start_of(self._number)

    @property
    def id(self) -> str | int:
        """The id that its writer was given, or else 32 hex digits. It stays the same in every copy."""
        given: str | int | None = self._start.get("id")
        return self._catalog.keys_of(self._number).tobytes().hex() if given is None else given

    @property
    def seed(self) -> int | None:
        """The seed that `reset` was given, if any."""
        return self._start.get("seed")

    @property
    def options(self) -> dict[Any, Any] | None:
        """The options that `reset` was given, if any."""
        return self._start.get("options")

    @property
    def metadata(self) -> dict[Any, Any]:
        """The writer's metadata, overridden by this episode's."""
        return self._description.metadata | self._start.get("metadata", {})  # type: ignore[no-any-return]

    @property
    def env_spec(self) -> dict[str, Any] | None:
        """The id, plain keywords, wrappers and library versions of the env that played it, if they were kept."""
        return tree.copy(self._description.env_spec)

    @property
    def _ending(self) -> str:
        return "terminated" if self.terminated else "truncated" if self.truncated else "incomplete"

    def __repr__(self) -> str:
        return f"<Episode of {len(self)} steps, {self._ending}>"

    def _repr_html_(self) -> str:
        return episode_table(f"{repr(self)[1:-1]}, with the id {self.id!r}", self._source, self._number)
