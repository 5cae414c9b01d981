"""What a game hands back from `begin` and `act`: one constructor for each event."""

from collections.abc import Mapping
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from attrs import evolve
from numpy.typing import ArrayLike, DTypeLike

from entityspec.encoding.encoder import RawObservation
from entityspec.errors import EncodeError, SpecError, show
from entityspec.spec.arrays import Array, is_numeric
from entityspec.spec.checks import BadValue, check_shape
from entityspec.spec.number_arrays import NumberArray
from entityspec.spec.numbers import number_rule

Shape: TypeAlias = int | tuple[int, ...]
Info: TypeAlias = dict[Any, Any]
EntityRewards: TypeAlias = Mapping[str, Any]


class StepType(IntEnum):
    """Where in its episode a step lies."""

    FIRST = 0
    MID = 1
    LAST = 2


FIRST, MID, LAST = StepType


class TimeStep(NamedTuple):
    """One step's result. `reward` and `discount` are NumPy scalars, or arrays for several agents."""

    step_type: StepType
    reward: Any
    discount: Any
    observation: Any
    info: Info
    truncated: bool = False

    @property
    def terminated(self) -> bool:
        """Whether the game is over, and not merely cut short. A vector env has a bool for each env."""
        return (self.step_type == LAST) > self.truncated

    @property
    def entity_rewards(self) -> EntityRewards | None:
        """What its constructor was given. An env's `last_time_step` has them by row, and the team's as "global"."""
        return None


class RewardedStep(TimeStep):
    """A time step with `entity_rewards`. They are no field, so that every time step unpacks alike."""

    entity_rewards: Any = None

    def _replace(self, **changes: Any) -> Self:
        return rewarded(super()._replace(**changes), self.entity_rewards)  # type: ignore[return-value]


class _NumberFormat:
    """The shape, dtype and range of a reward or a discount."""

    def __init__(self, name: str, option: str, shape: tuple[int, ...], given: Any, bounds: tuple[float, float]):
        try:
            dtype = np.dtype(given)
        except TypeError:
            dtype = np.dtype(object)
        if given is None or dtype.kind not in "biuf" or dtype.itemsize > 8:
            raise SpecError(f"{option} = {show(given)}: expected a float, integer or bool dtype")
        holder, bounds = (np.dtype(np.uint8), (0, 1)) if dtype.kind == "b" else (dtype, bounds)
        rule = number_rule(name, holder, *bounds, integer=dtype.kind != "f")
        self.rule = evolve(rule, remedy=f"change it, or choose another {option}")
        self.name, self.shape, self.dtype, self.numbers = name, shape, dtype, NumberArray([self.rule], shape)
        # NumPy scalars are slow to make and cannot change, so the usual ones are made once.
        self.zero, self.one = dtype.type(0), dtype.type(1)
        self._constants = np.zeros(shape, dtype), np.ones(shape, dtype)
        self._quick_length = shape[0] if len(shape) == 1 and dtype.kind == "f" else None  # of a list of floats

    def typed(self, value: Any) -> Any:
        if (type(value) is int or type(value) is float) and not self.shape:
            if not value:
                return self.zero
            if value == 1:
                return self.one
            if not self.rule.integer and self.rule.accept_low <= value <= self.rule.accept_high:
                return self.dtype.type(float(value))
        elif type(value) is int and 0 <= value <= 1:
            return self._constants[value].copy()
        elif type(value) is list and len(value) == self._quick_length:
            low, high = self.rule.accept_low, self.rule.accept_high
            for each in value:
                if not ((type(each) is float or type(each) is int) and low <= each <= high):
                    break
            else:
                return np.array(value, self.dtype)
        if isinstance(value, Mapping):
            remedy = "the reward comes before the observation" if self.name == "reward" else "give an info as info="
            raise EncodeError(f"{self.name} = {show(value)}: expected a number ({remedy})")
        try:
            if isinstance(value, list | tuple) or np.ndim(value):
                if not self.shape:
                    raise BadValue(value, "one number", "for several agents, give shape=")
                return np.array(self.numbers.check(value), self.dtype).reshape(self.shape)
            number = self.rule.check(value)
            return np.full(self.shape, number, self.dtype) if self.shape else self.dtype.type(number)
        except BadValue as bad:
            raise EncodeError(f"{self.name}{bad}, as it is stored as {self.dtype}") from None

    def typed_batch(self, given: Array, ignored: Array, fill: int) -> Array:
        """`typed` for each env, or for all from one number, in a new array. Envs that are `ignored` get `fill`."""
        size = len(ignored)
        if not given.ndim:
            values = np.full((size, *self.shape), self.typed(given.item()), self.dtype)
            values[ignored] = fill
            return values
        if given.shape == (size,) and self.shape:  # one number serves every agent
            given = np.broadcast_to(given.reshape(size, *[1] * len(self.shape)), (size, *self.shape))
        if given.shape != (size, *self.shape):
            raise EncodeError(f"{self.name} has shape {given.shape}: expected {(size, *self.shape)}, for {size} games")
        given = given.copy()
        if is_numeric(given):
            given[ignored] = fill
            if (checked := self.numbers.convert(given.reshape(size, -1) if self.shape else given)) is not None:
                return checked.astype(self.dtype).reshape(given.shape)
        values = np.full((size, *self.shape), fill, self.dtype)
        for number in np.flatnonzero(~ignored).tolist():
            try:
                values[number] = self.typed(given[number])
            except EncodeError as error:
                raise EncodeError(f"env {number}: {error}") from None
        return values


@lru_cache(maxsize=256, typed=True)
def _cached_formats(shape: Any, dtype: Any, discount_dtype: Any) -> tuple[_NumberFormat, _NumberFormat]:
    shape = () if shape == () else check_shape(shape, "reward")
    reward = _NumberFormat("reward", "dtype", shape, dtype, (-np.inf, np.inf))
    discount_dtype = dtype if discount_dtype is None else discount_dtype
    return reward, _NumberFormat("discount", "discount_dtype", shape, discount_dtype, (0, 1))


_FLOAT32: Any = np.float32
_ONE_AGENT = ()
_DEFAULTS = _cached_formats((), _FLOAT32, None)


def number_formats(shape: Any, dtype: Any, discount_dtype: Any) -> tuple[_NumberFormat, _NumberFormat]:
    if dtype is _FLOAT32 and discount_dtype is None and shape is _ONE_AGENT:
        return _DEFAULTS
    if type(shape) is int:
        return _cached_formats(shape, dtype, discount_dtype)
    return _cached_formats(tuple(shape) if isinstance(shape, (list, np.ndarray)) else shape, dtype, discount_dtype)


_new = tuple.__new__  # skips the Python-level constructor of a NamedTuple


def rewarded(fields: tuple[Any, ...], entity_rewards: EntityRewards) -> TimeStep:
    step = _new(RewardedStep, fields)
    step.entity_rewards = entity_rewards
    return step


def restart(
    observation: RawObservation,
    info: Info | None = None,
    *,
    shape: Shape = (),
    dtype: DTypeLike = np.float32,
    discount_dtype: DTypeLike | None = None,
) -> TimeStep:
    """The first step of an episode: reward 0, discount 1.

    In all four constructors `shape` and `dtype` are those of the reward and the discount, and
    `discount_dtype` gives the discount a dtype of its own. One number serves every agent of a shape.
    Values are rounded to the dtype; one that it cannot hold raises `EncodeError`.

    >>> restart({}, shape=2).discount
    array([1., 1.], dtype=float32)
    """
    rewards, discounts = number_formats(shape, dtype, discount_dtype)
    info = {} if info is None else info
    return _new(TimeStep, (FIRST, rewards.typed(0), discounts.typed(1), observation, info, False))


def transition(
    reward: ArrayLike,
    observation: RawObservation,
    discount: ArrayLike = 1,
    *,
    info: Info | None = None,
    entity_rewards: EntityRewards | None = None,
    shape: Shape = (),
    dtype: DTypeLike = np.float32,
    discount_dtype: DTypeLike | None = None,
) -> TimeStep:
    """A step after which the episode goes on. The discount lies in 0..1.

    If the spec has `rewarded` entities, `reward` is the team's, and `entity_rewards` may have each entity's own: a
    number for each row of the observation that was acted on, or a dict by id. Whatever is left out is 0. A game for
    several players gives such a dict for each player. `termination` and `truncation` take the same.
    """
    rewards, discounts = number_formats(shape, dtype, discount_dtype)
    info = {} if info is None else info
    fields = MID, rewards.typed(reward), discounts.typed(discount), observation, info, False
    return _new(TimeStep, fields) if entity_rewards is None else rewarded(fields, entity_rewards)


def termination(
    reward: ArrayLike,
    observation: RawObservation,
    *,
    info: Info | None = None,
    entity_rewards: EntityRewards | None = None,
    shape: Shape = (),
    dtype: DTypeLike = np.float32,
    discount_dtype: DTypeLike | None = None,
) -> TimeStep:
    """The game is over: discount 0."""
    rewards, discounts = number_formats(shape, dtype, discount_dtype)
    info = {} if info is None else info
    fields = LAST, rewards.typed(reward), discounts.typed(0), observation, info, False
    return _new(TimeStep, fields) if entity_rewards is None else rewarded(fields, entity_rewards)


def truncation(
    reward: ArrayLike,
    observation: RawObservation,
    discount: ArrayLike = 1,
    *,
    info: Info | None = None,
    entity_rewards: EntityRewards | None = None,
    shape: Shape = (),
    dtype: DTypeLike = np.float32,
    discount_dtype: DTypeLike | None = None,
) -> TimeStep:
    """The episode is cut short, by a time limit or the like, though the game could go on."""
    rewards, discounts = number_formats(shape, dtype, discount_dtype)
    info = {} if info is None else info
    fields = LAST, rewards.typed(reward), discounts.typed(discount), observation, info, True
    return _new(TimeStep, fields) if entity_rewards is None else rewarded(fields, entity_rewards)
