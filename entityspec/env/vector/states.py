"""What some envs show after a step, as columns for all of them or as a dict for each."""

from functools import cached_property
from itertools import chain

import numpy as np

from entityspec import tree
from entityspec.encoding.encoder import Batch
from entityspec.encoding.ragged import Ragged, offsets_of
from entityspec.env.actions import Ids
from entityspec.env.time_step import Info
from entityspec.env.vector.infos import column_of, each_info, vector_infos
from entityspec.spec.arrays import Array


class States:
    """The observations, infos and ids of the envs `numbers`, with an item for each of them. Do not write to it.

    `batch` has the ragged form, `infos` Gymnasium's vector format, and `ids` a `Ragged` for each entity that has any.
    """

    def __init__(self, numbers: Array, batch: Batch, infos: Info, ids: dict[str, Ragged]) -> None:
        self.numbers, self.batch, self.infos, self.ids = numbers, batch, infos, ids

    @cached_property
    def each_info(self) -> list[Info]:
        """Each env's own info."""
        return each_info(self.infos, len(self.numbers))

    @cached_property
    def each_ids(self) -> list[Ids]:
        """Each env's own ids."""
        if not self.ids:
            return [{} for _ in self.numbers]
        return [{name: tuple(ids.tolist()) for name, ids in each.items()} for each in tree.unbatch(self.ids)]


class SeparateStates(States):
    """The states of envs that each gave their own info and ids."""

    def __init__(self, numbers: Array, batch: Batch, each_info: list[Info], each_ids: list[Ids]) -> None:
        self.numbers, self.batch, self.each_info, self.each_ids = numbers, batch, each_info, each_ids
        self.infos = vector_infos(each_info, np.arange(len(numbers)), len(numbers))

    @cached_property
    def ids(self) -> dict[str, Ragged]:  # type: ignore[override]
        """The ids as columns. An env that gave none for an entity has an empty item."""
        columns = {}
        for name in dict.fromkeys(chain.from_iterable(self.each_ids)):
            items = [ids.get(name, ()) for ids in self.each_ids]
            values = column_of([*chain.from_iterable(items)]) if any(items) else np.empty(0, np.int64)
            columns[name] = Ragged.unchecked(values, offsets_of([*map(len, items)]))
        return columns
