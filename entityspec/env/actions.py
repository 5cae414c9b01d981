"""Reading actions: from the arrays that `step` takes to what `act` gets, in the author's own terms."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from entityspec.encoding.arrays import as_array, as_objects, extremes, is_numeric, positions_in
from entityspec.encoding.entity import check_array
from entityspec.encoding.ragged import Ragged
from entityspec.env.decisions import ChoiceAction, ContinuousAction, SelectAction
from entityspec.env.scene import Scene
from entityspec.errors import ActionError, show, suggest
from entityspec.spec.actions import Choice, Continuous, Select
from entityspec.spec.categories import Categories
from entityspec.spec.checks import Misfit
from entityspec.spec.layout import ActionLayout, Layout

Ids: TypeAlias = dict[str, tuple[Any, ...]]
Illegal: TypeAlias = dict[str, list[Any]]  # by action, the actors whose choice was masked out

_ndarray = np.ndarray  # looked up once: this is in every step


class _Reader:
    """Reads one action for the observation `number` of a scene."""

    def __init__(self, layout: ActionLayout) -> None:
        self.layout = layout
        self.name = layout.name
        self.size = layout.size
        self.actors = layout.action.actors
        self.masked = layout.action.masked

    def read(self, given: Any, scene: Scene, number: int, ids: Ids, illegal: Illegal) -> Any:
        raise NotImplementedError

    def plainly_fits(self, given: Any, scene: Scene) -> bool:
        """Whether `read` is sure to take each env's part of a batch whole. False settles nothing."""
        if self.actors:
            if type(given) is not Ragged or given.offsets.tolist() != scene.starts[self.actors]:
                return False
            given = given.values
        return type(given) is _ndarray and is_numeric(given) and self._values_fit(given, scene)

    def _values_fit(self, values: NDArray[Any], scene: Scene) -> bool:
        indices = positions_in(range(self.size), values) if values.ndim == 1 else None
        if indices is None:
            return False
        legal = scene.legal_table(self.layout)
        return legal is None or bool(legal.table[legal.rows, indices].all())

    def _indices(self, given: Any, count: int) -> list[int]:
        indices: Any = given
        if type(given) is _ndarray and given.dtype.kind in "iu":
            indices = given.tolist()
        elif type(given) is list:
            indices = given.copy()
        elif type(given) is np.int64:
            indices = int(given)
        if type(indices) is int and self.actors is None:
            indices = [indices]
        if type(indices) is list and len(indices) == count:
            size = self.size
            for index in indices:
                if type(index) is not int or index < 0 or index >= size:
                    break
            else:
                return indices
        return self._indices_carefully(given, count)

    def _indices_carefully(self, given: Any, count: int) -> list[int]:
        array = self._as_array(given, 1)
        if array.shape != (count,) and (self.actors or array.ndim):
            raise self._wrong_count(array, (count,) if self.actors else ())
        positions, indices = Categories(range(self.size)), []
        for row, value in enumerate(array.ravel()):
            try:
                indices.append(positions.position(value))
            except Misfit:
                place = f"{self.name}[{row}]" if self.actors else self.name
                kind = "a target's number" if self.layout.targets else "the index of a choice"
                raise ActionError(f"{place} = {show(value)}: expected {positions} (give {kind})") from None
        return indices

    def _as_array(self, given: Any, axes: int) -> NDArray[Any]:
        return as_array(given) if hasattr(given, "__array__") else as_objects(given, axes)

    def _wrong_count(self, array: NDArray[Any], shape: tuple[int, ...]) -> ActionError:
        remedy = f"an entry for each {self.actors} in the last observation" if self.actors else "one, for the whole env"
        return ActionError(f"{self.name} has shape {array.shape}: expected {shape} (give {remedy})")

    def _first_bit(self, scene: Scene, number: int) -> int:
        return self.size * (scene.starts[self.actors][number] if self.actors else number)

    def _masked_in(self, indices: list[int], scene: Scene, number: int) -> list[int]:
        mask, first, size = scene.masks[self.name], self._first_bit(scene, number), self.size
        return [mask[first + row * size + index] for row, index in enumerate(indices)]

    def _leave_out(
        self, legal: Sequence[int], actors: list[Any], indices: list[int], illegal: Illegal
    ) -> tuple[list[Any], list[int]]:
        illegal[self.name] = [actor for actor, allowed in zip(actors, legal, strict=True) if not allowed]
        return list(compress(actors, legal)), list(compress(indices, legal))


class _ChoiceReader(_Reader):
    def __init__(self, layout: ActionLayout) -> None:
        super().__init__(layout)
        assert isinstance(layout.action, Choice)
        # Held here, so that an env's pickle carries the very Enum that its game compares with.
        self.labels = layout.action.choices.values

    def read(self, given: Any, scene: Scene, number: int, ids: Ids, illegal: Illegal) -> ChoiceAction:
        actors: list[Any] = [None]
        if self.actors:
            actors = [*(ids.get(self.actors) or range(scene.counts[self.actors][number]))]
        indices = self._indices(given, len(actors))
        if self.masked and not all(legal := self._masked_in(indices, scene, number)):
            actors, indices = self._leave_out(legal, actors, indices, illegal)
        action = ChoiceAction()
        action.actors, action.indices, action.labels = actors, indices, []
        for index in indices:  # for a few actors, quicker than a comprehension
            action.labels.append(self.labels[index])
        return action


class _SelectReader(_Reader):
    def __init__(self, layout: ActionLayout) -> None:
        super().__init__(layout)
        assert isinstance(layout.action, Select)
        self.optional = layout.action.optional

    def read(self, given: Any, scene: Scene, number: int, ids: Ids, illegal: Illegal) -> SelectAction:
        assert self.actors
        actors = [*(ids.get(self.actors) or range(scene.counts[self.actors][number]))]
        indices = self._indices(given, len(actors))
        targets: dict[int, tuple[str, Any] | None] = {self.size - 1: None} if self.optional else {}
        present = 0
        for entity, first in self.layout.targets.items():
            count = scene.counts[entity][number]
            names, stop = ids.get(entity) or range(count), first + count
            targets |= {index: (entity, names[index - first]) for index in indices if first <= index < stop}
            present += count
        legal = self._masked_in(indices, scene, number) if self.masked else [index in targets for index in indices]
        if not all(legal):
            for row in range(0 if self.optional else len(actors)):
                start = self._first_bit(scene, number) + row * self.size
                if not (1 in scene.masks[self.name][start : start + self.size] if self.masked else present):
                    raise nothing_legal(self.layout, row)
            actors, indices = self._leave_out(legal, actors, indices, illegal)
        return SelectAction(actors, [*map(targets.__getitem__, indices)])


class _ContinuousReader(_Reader):
    def __init__(self, layout: ActionLayout) -> None:
        super().__init__(layout)
        assert isinstance(layout.action, Continuous)
        assert layout.rule
        self.shape, self.rule = layout.action.shape, layout.rule
        self.low, self.high = layout.rule.stored_bounds

    def _values_fit(self, values: NDArray[Any], scene: Scene) -> bool:
        if values.shape[1:] != self.shape:
            return False
        if not values.size:
            return True
        least, most = extremes(values)
        return self.rule.accept_low <= least and most <= self.rule.accept_high

    def read(self, given: Any, scene: Scene, number: int, ids: Ids, illegal: Illegal) -> ContinuousAction:
        rule = self.rule
        actors = ids.get(self.actors) or range(scene.counts[self.actors][number]) if self.actors else None
        shape = self.shape if actors is None else (len(actors), *self.shape)
        array = self._as_array(given, len(shape))
        if array.shape != shape and not (array.shape == (0,) == shape[:1]):
            raise self._wrong_count(array, shape)
        if not array.size:
            return ContinuousAction(actors, np.empty(shape, rule.dtype))
        if is_numeric(array):
            least, most = extremes(array)
            if self.low <= least and most <= self.high:
                return ContinuousAction(actors, array.astype(rule.dtype, "C"))
            if rule.accept_low <= least and most <= rule.accept_high:  # past a bound only by rounding
                clipped = array.astype(np.float64).clip(self.low, self.high)
                return ContinuousAction(actors, clipped.astype(rule.dtype, "C"))
        try:
            values = check_array(rule, shape, array.reshape(shape))
        except Misfit as misfit:
            raise ActionError(f"{self.name}{misfit}") from None
        return ContinuousAction(actors, np.array(values, rule.dtype).reshape(shape))


def nothing_legal(layout: ActionLayout, row: int, prefix: str = "") -> ActionError:
    who = f"{layout.action.actors}[{row}]" if layout.action.actors else "the env"
    remedy = "declare the Select optional=True" if layout.targets else "leave one unmasked, such as a wait"
    kind = "target" if layout.targets else "choice"
    return ActionError(f"{prefix}{who} has no legal {kind} for {layout.name!r} ({remedy})")


class ActionReader:
    """Reads all of a spec's actions. It raises `ActionError` before anything reaches the game."""

    def __init__(self, layout: Layout) -> None:
        kinds: dict[type, type[_Reader]] = {Choice: _ChoiceReader, Select: _SelectReader, Continuous: _ContinuousReader}
        self._readers = {name: kinds[type(each.action)](each) for name, each in layout.actions.items()}

    def read(self, given: Any, scene: Scene, number: int, ids: Ids, strict: bool) -> tuple[dict[str, Any], Illegal]:
        """The actions for `act`, and the actors left out of them. If `strict`, there may be none of those."""
        if type(given) is not dict or len(given) != len(self._readers):
            self.check_names(given)
        actions: dict[str, Any] = {}
        illegal: Illegal = {}
        for name, reader in self._readers.items():
            if name not in given:
                self.check_names(given)
            actions[name] = reader.read(given[name], scene, number, ids, illegal)
        if illegal and strict:
            name, actors = next(iter(illegal.items()))
            who = "the choice" if actors == [None] else f"the choice of the actors {show(actors)}"
            raise ActionError(f'{name}: {who} is masked out (follow the mask, or use on_illegal="ignore")')
        return actions, illegal

    def plainly_fit(self, batch: Mapping[str, Any], scene: Scene) -> bool:
        return all(reader.plainly_fits(batch[name], scene) for name, reader in self._readers.items())

    def check_names(self, given: Any) -> None:
        names = list(self._readers)
        if not isinstance(given, Mapping):
            remedy = "a vector env takes one dict of batches; only padded envs take one array"
            raise ActionError(f"action = {show(given)}: expected a dict with {names} ({remedy})")
        for name in given:
            if name not in self._readers:
                raise ActionError(f"unknown action {show(name)} ({suggest(name, names)})")
        for name in names:
            if name not in given:
                raise ActionError(f"the action {name!r} is missing (give [] when it has no actors)")
