"""Where two nested values first differ, and whether a recording holds what was played."""

import copy
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from entityspec.encoding.ragged import Ragged
from entityspec.errors import show
from entityspec.recording.reading.dataset import Dataset
from entityspec.spec.arrays import element_name

_NUMBERS = (bool, int, float, np.generic, np.ndarray)
_ATOMS = frozenset({type(None), bool, int, float, str, bytes, np.bool_, np.int64, np.float32, np.float64})


class Moment(NamedTuple):
    """What `step` returned; or `reset`, with a reward of 0. `ids` are an entity env's `last_ids`."""

    observation: Any
    reward: Any
    terminated: Any
    truncated: Any
    info: Any
    ids: Any = None

    @property
    def ended(self) -> bool:
        return bool(self.terminated or self.truncated)

    def snapshot(self) -> "Moment":
        return Moment._make([*map(snapshot, self[:-1]), self.ids])  # ids are tuples that the env never changes

    def difference(self, expected: "Moment") -> str | None:
        found = next(filter(None, map(difference, self[:-1], expected, self._fields)), None)
        return found or (None if self.ids == expected.ids else difference(self.ids, expected.ids, "ids"))


def snapshot(value: Any) -> Any:
    """As `copy.deepcopy`, and quicker for what envs usually give and take."""
    kind = type(value)
    if kind is dict:
        return {key: snapshot(part) for key, part in value.items()}
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy("K")
    return value if kind in _ATOMS else copy.deepcopy(value)


def _is_plainly_same(actual: Any, expected: Any) -> bool:
    """True only if there is no difference. Nearly all comparisons end here, with no paths spelt out."""
    kind = type(actual)
    if kind is not type(expected):
        return False
    if kind is dict:
        return list(actual) == list(expected) and all(map(_is_plainly_same, actual.values(), expected.values()))
    if kind is np.ndarray:
        return (actual.shape, actual.dtype, actual.tobytes()) == (expected.shape, expected.dtype, expected.tobytes())
    return kind in _ATOMS and bool(actual == expected)


def difference(actual: Any, expected: Any, path: str, *, typed: bool = True) -> str | None:
    """The first difference in words, or None. NaN equals NaN. Unless `typed`, only numbers' values count."""
    if _is_plainly_same(actual, expected):
        return None
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if actual.keys() != expected.keys():
            return f"{path} has the keys {show(list(actual))} instead of {show(list(expected))}"
        parts = [(actual[key], part, f"{path}[{key!r}]") for key, part in expected.items()]
    elif _are_sequences(actual, expected, typed):
        if len(actual) != len(expected):
            return _instead(path, actual, expected)
        parts = [(actual[number], part, f"{path}[{number}]") for number, part in enumerate(expected)]
    elif isinstance(actual, Ragged) and isinstance(expected, Ragged):
        parts = [
            (actual.offsets, expected.offsets, f"{path}.offsets"),
            (actual.values, expected.values, f"{path}.values"),
        ]
    else:
        return _leaf_difference(actual, expected, path, typed)
    return next(filter(None, (difference(*part, typed=typed) for part in parts)), None)


def _are_sequences(actual: Any, expected: Any, typed: bool) -> bool:
    if not typed and isinstance(actual, np.ndarray) and actual.ndim:  # a policy's list is recorded as an array
        return isinstance(expected, list | tuple)
    return any(isinstance(actual, kind) and isinstance(expected, kind) for kind in (list, tuple))


def _leaf_difference(actual: Any, expected: Any, path: str, typed: bool) -> str | None:
    if not typed and isinstance(actual, _NUMBERS) and isinstance(expected, _NUMBERS):
        return _array_difference(np.asarray(actual), np.asarray(expected), path, typed)
    are_scalars = isinstance(actual, np.generic) and isinstance(expected, np.generic)  # one dtype can have two types
    if actual.dtype != expected.dtype if are_scalars else type(actual) is not type(expected):
        return f"{path} is {_with_type(actual)} instead of {_with_type(expected)}"
    if isinstance(actual, np.ndarray):
        return _array_difference(actual, expected, path, typed)
    if not any("__eq__" in vars(base) for base in type(actual).__mro__[:-1]) and not isinstance(actual, Enum):
        return None  # copies of it are never equal, so its type is all there is to go by
    try:
        same = bool(actual == expected or (actual != actual and expected != expected))
    except (ValueError, RuntimeError, TypeError):  # it holds arrays, such as a tensor or a dataclass may
        same = repr(actual) == repr(expected)
    return None if same else _instead(path, actual, expected)


def _array_difference(actual: NDArray[Any], expected: NDArray[Any], path: str, typed: bool) -> str | None:
    if actual.shape != expected.shape:
        return f"{path} has shape {actual.shape} instead of {expected.shape}"
    if actual.dtype != expected.dtype:
        if typed:
            return f"{path} has dtype {actual.dtype} instead of {expected.dtype}"
    elif actual.tobytes() == expected.tobytes():
        return None
    if actual.dtype.kind == "O":
        return difference(actual.tolist(), expected.tolist(), path)
    unequal = np.argwhere((actual != expected) & ((actual == actual) | (expected == expected)))
    if not len(unequal):
        return None
    position = tuple(unequal[0].tolist())
    return _instead(path + element_name(position), actual[position], expected[position])


def _instead(path: str, actual: Any, expected: Any) -> str:
    return f"{path} is {show(actual)} instead of {show(expected)}"


def _with_type(value: Any) -> str:
    return f"{show(value)} ({type(value).__name__})"


def item_of(batch: Any, number: int) -> Any:
    """One observation or action out of a batch of them."""
    if isinstance(batch, Mapping):
        return {key: item_of(part, number) for key, part in batch.items()}
    if type(batch) is tuple:
        return tuple(item_of(part, number) for part in batch)
    return batch[number] if isinstance(batch, list) or getattr(batch, "ndim", 0) != 1 else batch[number, ...]


def recording_difference(dataset: Dataset, seed: int, moments: Sequence[Moment], actions: Sequence[Any]) -> str | None:
    """Compares a dataset that should hold this one episode, of at least one step."""
    if len(dataset) != 1 or len(dataset[0]) != len(actions):
        return f"it has episodes of {list(map(len, dataset))} steps instead of one of {len(actions)}"
    episode, last = dataset[0], moments[-1]
    steps = range(len(actions))
    read = {
        "seed": episode.seed,
        "terminated": episode.terminated,
        "truncated": episode.truncated,
        "observations": [item_of(episode.observations, number) for number in range(len(moments))],
        "actions": [item_of(episode.actions, number) for number in steps],
        "rewards": [episode.rewards[number] for number in steps],
    }
    played = {
        "seed": seed,
        "terminated": bool(last.terminated),
        "truncated": bool(last.truncated),
        "observations": [moment.observation for moment in moments],
        "actions": list(actions),
        "rewards": [moment.reward for moment in moments[1:]],
    }
    # Stacking steps makes arrays of Python's numbers. Infos are not stacked, and keep their types.
    return difference(read, played, "episode", typed=False) or difference(
        list(episode.infos), [moment.info for moment in moments], "episode.infos"
    )
