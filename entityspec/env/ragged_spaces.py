"""Gymnasium spaces for an array with any number of rows, and for a `Ragged` batch of those."""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import utils as vector_utils

from entityspec.encoding.ragged import Ragged
from entityspec.env.sampling import sample_count, sample_rows
from entityspec.errors import EncodeError, SpecError
from entityspec.spec.arrays import Array
from entityspec.spec.spec import Spec


class RowsSpace(spaces.Sequence):
    """An array of up to `max_count` rows, each in `feature_space`, a `Box` or a `Discrete`.

    `features` is a spec of one entity with these rows, for the rules that a `Box` cannot state.
    """

    feature_space: Any

    def __init__(self, row: spaces.Space[Any], max_count: int | None = None, features: Spec | None = None) -> None:
        super().__init__(row, stack=True)
        self.max_count = max_count
        self.features = features

    def sample(self, mask: Any = None, probability: Any = None) -> Array:
        """As for any `Sequence`, `mask=(count, None)` fixes the number of rows."""
        rng, row = self.np_random, self.feature_space
        lengths, row_mask = (mask if mask is not None else probability) or (None, None)
        count = sample_count(self.max_count, rng) if lengths is None else int(rng.choice(np.atleast_1d(lengths)))
        if self.features is not None and row_mask is None:
            ((name, layout),) = self.features.layout.rows.items()
            return self.features.compile().encode({name: sample_rows(layout, {name: count}, rng)})[name]
        options = {} if row_mask is None else {"probability" if mask is None else "mask": row_mask}
        return np.array([row.sample(**options) for _ in range(count)], row.dtype).reshape(count, *row.shape)

    def contains(self, x: Any) -> bool:
        return self.holds_rows(x) and (self.max_count is None or len(x) <= self.max_count)

    def holds_rows(self, rows: object) -> bool:
        """Like `contains`, for any number of rows."""
        row = self.feature_space
        if not isinstance(rows, np.ndarray) or rows.ndim == 0 or rows.shape[1:] != row.shape:
            return False
        if not np.can_cast(rows.dtype, row.dtype):
            return False
        if self.features is None:
            low, high = (0, row.n - 1) if isinstance(row, spaces.Discrete) else (row.low, row.high)
            return bool(((rows >= low) & (rows <= high) & np.isfinite(rows)).all())
        try:
            self.features.compile().validate(dict.fromkeys(self.features.entities, rows))
        except EncodeError:
            return False
        return True

    def to_jsonable(self, sample_n: Iterable[Any]) -> list[Any]:
        return [rows.tolist() for rows in sample_n]

    def from_jsonable(self, sample_n: list[Any]) -> list[Any]:
        row = self.feature_space
        return [np.array(rows, row.dtype).reshape(len(rows), *row.shape) for rows in sample_n]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, RowsSpace)
            and (self.max_count, self.features) == (other.max_count, other.features)
            and self.feature_space == other.feature_space
        )

    def __repr__(self) -> str:
        return f"RowsSpace({self.feature_space}, max_count={self.max_count})"


class RaggedSpace(spaces.Space[Ragged]):
    """A `Ragged` of `size` items, each in the space `rows`."""

    def __init__(self, rows: RowsSpace, size: int) -> None:
        super().__init__(seed=copy.deepcopy(rows.np_random))
        self.rows = copy.deepcopy(rows)
        self.size = size

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def sample(self, mask: Any = None, probability: Any = None) -> Ragged:
        self.rows.seed(int(self.np_random.integers(2**63)))
        return Ragged.from_arrays(self.rows.sample(mask, probability) for _ in range(self.size))

    def contains(self, x: object) -> bool:
        if not isinstance(x, Ragged) or len(x) != self.size:
            return False
        return self.rows.holds_rows(x.values) and x.lengths.max(initial=0) <= (self.rows.max_count or math.inf)

    def to_jsonable(self, sample_n: Iterable[Ragged]) -> list[Any]:
        return [self.rows.to_jsonable(list(batch)) for batch in sample_n]

    def from_jsonable(self, sample_n: list[Any]) -> list[Ragged]:
        return [Ragged.from_arrays(self.rows.from_jsonable(batch)) for batch in sample_n]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RaggedSpace) and (self.size, self.rows) == (other.size, other.rows)

    def __repr__(self) -> str:
        return f"RaggedSpace({self.rows}, size={self.size})"


def batch_equal_spaces(given: Sequence[spaces.Space[Any]]) -> spaces.Space[Any]:
    if any(space != given[0] for space in given):
        raise SpecError("these envs have different specs, so they share no batch (give all the same caps)")
    return vector_utils.batch_space(given[0], len(given))


def _no_rows(space: RowsSpace, n: int = 1, fn: object = np.zeros) -> Ragged:
    row = space.feature_space
    return Ragged.unchecked(np.empty((0, *row.shape), row.dtype), np.zeros(n + 1, np.int64))


def _refuse_shared_memory(space: RowsSpace, n: int = 1, ctx: object = None) -> None:
    raise SpecError(
        "shared memory has a fixed size, and these observations do not "
        "(wrap each env in PadEntities, or pass shared_memory=False)"
    )


def _flatten_space(space: RowsSpace) -> RowsSpace:
    return RowsSpace(spaces.flatten_space(space.feature_space), space.max_count, space.features)


def _flatten(space: RowsSpace, rows: Array) -> Array:
    row = space.feature_space
    if isinstance(row, spaces.Discrete):
        return np.asarray(np.asarray(rows)[:, None] == np.arange(row.n), row.dtype)
    return np.array(rows, row.dtype).reshape(len(rows), math.prod(row.shape))


def _unflatten(space: RowsSpace, rows: Array) -> Array:
    row = space.feature_space
    if isinstance(row, spaces.Discrete):
        return np.asarray(rows.argmax(1), row.dtype)
    return np.array(rows, row.dtype).reshape(len(rows), *row.shape)


# Gymnasium's vector envs and `flatten` dispatch on the type of a space.
_IMPLEMENTATIONS: list[tuple[Any, type, Any]] = [
    (vector_utils.batch_space, RowsSpace, lambda space, n=1: RaggedSpace(space, n)),
    (vector_utils.batch_differing_spaces, RowsSpace, batch_equal_spaces),
    (vector_utils.concatenate, RowsSpace, lambda space, items, out: Ragged.from_arrays(items)),
    (vector_utils.create_empty_array, RowsSpace, _no_rows),
    (vector_utils.create_shared_memory, RowsSpace, _refuse_shared_memory),
    (vector_utils.iterate, RaggedSpace, lambda space, items: iter(items)),
    (spaces.flatten_space, RowsSpace, _flatten_space),
    (spaces.flatten, RowsSpace, _flatten),
    (spaces.unflatten, RowsSpace, _unflatten),
]
for _function, _kind, _implementation in _IMPLEMENTATIONS:
    _function.register(_kind, _implementation)
