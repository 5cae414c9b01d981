"""The Gymnasium spaces of a spec's observations and actions."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import utils as vector_utils

from entityspec.encoding.ragged import Ragged
from entityspec.env.fixed_actions import FixedActions, value_space
from entityspec.env.ragged_spaces import RowsSpace, batch_equal_spaces
from entityspec.env.sampling import sample_raw
from entityspec.errors import EncodeError
from entityspec.spec.arrays import Array
from entityspec.spec.entity import Entity
from entityspec.spec.features import Flag
from entityspec.spec.layout import RowLayout
from entityspec.spec.spec import Spec, check_spec_argument


def observation_space(spec: Spec, *, padded: bool = False) -> spaces.Dict:
    """The space of what `encode` gives, or with `padded` of what `pad` gives, made of `Box` spaces only."""
    check_spec_argument(spec)
    if padded:
        return spaces.Dict([(key, _box(*bounds)) for key, bounds in _padded_bounds(spec).items()])
    return ObservationSpace(spec)


def flat_observation_space(spec: Spec) -> spaces.Box:
    """The space of what `flatten` gives."""
    check_spec_argument(spec)
    ends = zip(*_padded_bounds(spec).values(), strict=True)
    dtype = spec.compile().padding.flat_dtype
    return _box(*(np.concatenate([part.ravel().astype(dtype) for part in parts]) for parts in ends))


def action_space(spec: Spec, *, padded: bool = False) -> spaces.Space[Any]:
    """The space of what an env's `step` takes, or with `padded` of what `PadEntities` takes."""
    check_spec_argument(spec)
    if padded:
        return FixedActions(spec).space()
    parts = []
    for name, action in spec.layout.actions.items():
        space = value_space(action)
        parts.append((name, RowsSpace(space, spec.layout.max_count(action.actors)) if action.actors else space))
    return spaces.Dict(parts)


def _box(low: Array, high: Array) -> spaces.Box:
    return spaces.Box(low, high, low.shape, low.dtype.type)


def _row_bounds(spec: Spec) -> dict[str, tuple[Array, Array]]:
    bounds = {
        key: (low[key], high[key]) for low, high in map(RowLayout.bounds, spec.layout.rows.values()) for key in low
    }
    return bounds | {
        each.mask_key: (np.zeros(each.size, bool), np.ones(each.size, bool)) for each in spec.layout.masked
    }


def _padded_bounds(spec: Spec) -> dict[str, tuple[Array, Array]]:
    bounds, rows = {}, _row_bounds(spec)
    for key, field in spec.compile().padding.fields.items():
        low, high = rows.get(key, (np.array(False), np.array(True)))
        if field.entities:
            padding = np.full_like(low, field.padding)
            low, high = np.minimum(low, padding), np.maximum(high, padding)
        bounds[key] = np.full(field.shape, low, field.dtype), np.full(field.shape, high, field.dtype)
    return bounds


class ObservationSpace(spaces.Dict):
    """Encoded observations, or batches of `size`. Unlike a plain `Dict` it holds its keys to each other."""

    def __init__(self, spec: Spec, size: int | None = None) -> None:
        parts: dict[str, spaces.Space[Any]] = {}
        for key, bounds in _row_bounds(spec).items():
            parts[key], entities = _box(*bounds), spec.layout.fields[key].entities
            if entities:
                features = _main_features(spec, key) if key in spec.entities else None
                parts[key] = RowsSpace(parts[key], spec.layout.max_count(entities), features)
            if size is not None:
                parts[key] = vector_utils.batch_space(parts[key], size)
        super().__init__(list(parts.items()))
        self.entity_spec = spec
        self.size = size

    def sample(self, mask: Any = None, probability: Any = None) -> dict[str, Any]:
        if mask is not None or probability is not None:
            return super().sample(mask, probability)
        spec, rng = self.entity_spec, _generator(self)
        if self.size is None:
            return spec.compile().encode(sample_raw(spec.layout, rng))
        return spec.compile().encode_batch(sample_raw(spec.layout, rng) for _ in range(self.size))

    def contains(self, x: Any) -> bool:
        if not isinstance(x, dict) or x.keys() != self.spaces.keys():
            return False
        for key, field in self.entity_spec.layout.fields.items():
            value = x[key]
            kind = Ragged if self.size is not None and field.entities else (np.ndarray, np.generic)
            if not isinstance(value, kind) or not np.can_cast(value.dtype, field.dtype):
                return False
            if not field.entities and x[key].shape != self.spaces[key].shape:
                return False
            if isinstance(value, Ragged) and len(value) != self.size:
                return False
        try:
            self.entity_spec.compile().validate(x)
        except EncodeError:
            return False
        return True

    def __eq__(self, other: object) -> bool:
        if isinstance(other, ObservationSpace):
            return self.size == other.size and _observed(self.entity_spec) == _observed(other.entity_spec)
        return super().__eq__(other)


def _observed(spec: Spec) -> tuple[Any, ...]:
    masked = [(name, action) for name, action in spec.actions.items() if action.masked]
    return list(spec.entities.items()), spec.globals, spec.dtype, masked


def _main_features(spec: Spec, name: str) -> Spec:
    """The columns of an entity's own array. Of a feature that has an array to itself, that is at most a flag."""
    slots = [slot for slot in spec.layout.rows[name].slots if slot.stop > slot.start]
    features = [Flag(f"{slot.name}?") if slot.own else slot.feature for slot in slots]
    return Spec({name: Entity(*features)}, dtype=spec.dtype)


@vector_utils.batch_space.register(ObservationSpace)
def _batch(space: ObservationSpace, n: int = 1) -> ObservationSpace:
    batched = ObservationSpace(space.entity_spec, n)
    batched.seed(int(copy.deepcopy(_generator(space)).integers(2**63)))
    return batched


vector_utils.batch_differing_spaces.register(ObservationSpace, batch_equal_spaces)


def _generator(space: spaces.Space[Any]) -> np.random.Generator:
    """A `Dict`'s own generator is not seeded by every form of `seed`, but its parts' are."""
    return next(iter(space.values())).np_random if isinstance(space, spaces.Dict) and space else space.np_random


Sampler = Callable[[np.random.Generator], Any]


def _blank(kind: type) -> Any:
    """Saved Stable-Baselines3 models name this function in their action space's pickle."""
    return object.__new__(kind)


class _LegalSpace(spaces.Space[Any]):
    """A built-in space whose `sample()` is legal for its env's current observation. A copy is the plain space."""

    sampler: Sampler

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        action = self.sampler(_generator(self)) if mask is None and probability is None else None
        return super().sample(mask, probability) if action is None else action

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        state = {name: value for name, value in vars(self).items() if name != "sampler"}
        return _blank, (type(self).__bases__[1],), state


class LegalDict(_LegalSpace, spaces.Dict): ...


class LegalDiscrete(_LegalSpace, spaces.Discrete): ...


class LegalMultiDiscrete(_LegalSpace, spaces.MultiDiscrete): ...


class LegalBox(_LegalSpace, spaces.Box): ...


_LEGAL_SPACES = {kind.__bases__[1]: kind for kind in (LegalDict, LegalDiscrete, LegalMultiDiscrete, LegalBox)}


def sampling_with(space: spaces.Space[Any], sampler: Sampler) -> Any:
    """`space`, sampled by `sampler`, which gives None while there is no observation yet."""
    if type(space) not in _LEGAL_SPACES:
        return space
    legal = _blank(_LEGAL_SPACES[type(space)])
    vars(legal).update(vars(space), sampler=sampler)
    return legal
