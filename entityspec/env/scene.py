"""What actions refer to in an observation: how many actors and targets there are, and what is legal."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from entityspec.encoding.masks import targets_present
from entityspec.spec.layout import ActionLayout, Layout, mask_key


class Legal(NamedTuple):
    """Actor `i` may choose what is true in `table[rows[i]]`. Without a mask, an observation's actors share a row."""

    table: NDArray[np.bool_]
    rows: NDArray[np.int64]


class Scene:
    """A snapshot, which later changes to the observation do not reach. One observation is a batch of one."""

    __slots__ = ("counts", "masks", "size", "starts")

    size: int | None  # of a batch
    counts: dict[str, list[int]]  # of the rows of each acting or targeted entity
    starts: dict[str, list[int]]  # of each observation's rows in the batch
    masks: dict[str, bytes]  # by action; bytes are the quickest snapshot, and the quickest to index

    def actor_counts(self, layout: ActionLayout) -> list[int]:
        """How many values the action takes in each observation."""
        actors = layout.action.actors
        return [1] * (1 if self.size is None else self.size) if actors is None else self.counts[actors]

    def legal(self, layout: ActionLayout) -> NDArray[np.bool_] | None:
        """(all actors, choices), or None where everything is legal."""
        legal = self.legal_table(layout)
        return None if legal is None else legal.table[legal.rows]

    def legal_table(self, layout: ActionLayout) -> Legal | None:
        """`legal`, in a form that does not grow with actors times targets unless a mask does."""
        if layout.action.masked:
            table = np.frombuffer(self.masks[layout.name], bool).reshape(-1, layout.size)
            return Legal(table, np.arange(len(table)))
        if not layout.targets:
            return None
        present = targets_present(layout, {name: np.array(self.counts[name], np.int64) for name in layout.targets})
        return Legal(present, np.arange(len(present)).repeat(self.actor_counts(layout)))


class SceneTaker:
    def __init__(self, layout: Layout) -> None:
        actions = layout.actions.values()
        involved = (name for each in actions for name in (each.action.actors, *each.targets))
        self._entities = list(dict.fromkeys(filter(None, involved)))
        self._masks = [(each.name, mask_key(each.name), each.action.actors) for each in actions if each.action.masked]
        self._single_starts = {name: [0] for name in self._entities}

    def single(self, observation: Mapping[str, NDArray[Any]]) -> Scene:
        scene = Scene()
        scene.size, scene.starts = None, self._single_starts
        scene.counts, scene.masks = counts, masks = {}, {}
        for name in self._entities:
            counts[name] = [len(observation[name])]
        for name, key, _ in self._masks:
            masks[name] = observation[key].tobytes()
        return scene

    def batch(self, batch: Mapping[str, Any], size: int) -> Scene:
        scene = Scene()
        scene.size = size
        scene.counts = {name: batch[name].lengths.tolist() for name in self._entities}
        scene.starts = {name: batch[name].offsets.tolist() for name in self._entities}
        scene.masks = {
            name: (batch[key].values if actors else batch[key]).tobytes() for name, key, actors in self._masks
        }
        return scene
