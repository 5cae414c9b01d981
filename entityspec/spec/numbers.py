"""The rule for numbers: which values a feature takes in a dtype, and what is stored for them."""

import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np
from attrs import frozen

from entityspec.errors import SpecError, show
from entityspec.spec.arrays import Array, DType, Shape
from entityspec.spec.checks import BadValue

FLOAT64_EXACT = 2**53

Scale: TypeAlias = Literal["linear", "log"]


@frozen
class NumberRule:
    """Every encoding path reads these fields, and none decides for itself what fits.

    A value is accepted from `accept_low` to `accept_high`, clamped to `low`..`high`, put on a `log` scale,
    mapped to 0..1 if `normalize`, and rounded to `dtype`. Without `clip` the two ranges differ only by the values
    that round to a bound, which is how value and bounds are compared "as rounded to the dtype".
    """

    dtype: DType
    low: float
    high: float
    accept_low: float
    accept_high: float
    integer: bool
    normalize: bool
    clip: bool
    log: bool
    declared: tuple[float, float]  # the bounds, infinite where only the dtype sets one
    expected: str
    remedy: str

    @property
    def bounded(self) -> bool:
        return self.declared != (-math.inf, math.inf)

    @property
    def is_mapped(self) -> bool:
        """Whether what is stored is computed from the value, and not the value itself."""
        return self.normalize or self.log

    @property
    def ends(self) -> tuple[float, ...]:
        """`low` and `high` on the rule's scale."""
        return tuple(float(signed_log(float(end)) if self.log else end) for end in (self.low, self.high))

    @property
    def span(self) -> float:
        low, high = self.ends
        return high - low

    @property
    def storage(self) -> str:
        """How values are stored, for the end of a description."""
        return ", on a log scale" * self.log + ", stored as 0..1" * self.normalize

    @property
    def fits_float64(self) -> bool:
        """Whether passing through float64 leaves every verdict and stored value the same."""
        return not self.integer or max(-self.low, self.high) < FLOAT64_EXACT

    @property
    def stored_bounds(self) -> tuple[float, float]:
        if self.normalize:
            return 0, 1
        low, high = self.ends if self.log else (self.low, self.high)
        return self.dtype.type(low).item(), self.dtype.type(high).item()

    @property
    def space_bounds(self) -> tuple[float, ...]:
        """`stored_bounds`, but infinite where a float has no declared bound."""
        pairs = zip(self.stored_bounds, self.declared, strict=True)
        return tuple(stored if self.integer or math.isfinite(declared) else declared for stored, declared in pairs)

    @property
    def plain_dtype(self) -> DType:
        """A dtype that holds whatever `check` returns."""
        if not self.integer:
            return np.dtype(np.float64)
        return np.dtype(np.uint64 if self.high >= 2**63 else np.int64)

    def check(self, value: Any) -> float:
        """One value as a Python number, clamped but not yet normalised. Raises `BadValue`."""
        number = value if type(value) is int and self.integer else self._as_number(value)
        if not self.accept_low <= number <= self.accept_high:
            raise BadValue(value, self.expected, self.remedy)
        return self.low if number < self.low else self.high if number > self.high else number

    def sample(self, shape: Shape, rng: np.random.Generator) -> Array:
        """Uniform between two bounds. Where the range is as good as endless, near its end or near zero."""
        low, high = self.low, self.high
        endless = np.inf if self.integer else float(np.finfo(np.float64 if self.is_mapped else self.dtype).max) / 2
        if not self.bounded or max(-low, high) >= endless:
            middle = min(max(0, low), high)
            low, high = max(low, middle - 100), min(high, middle + 100)
        if self.integer:
            return rng.integers(int(low), int(high), shape, self.plain_dtype, endpoint=True)
        values = rng.random(shape)
        values *= high - low
        values += low
        return np.minimum(values, high, out=values)

    def _as_number(self, value: Any) -> float:
        if self.integer and isinstance(value, np.integer) and value.dtype.kind != "m":
            return int(value)
        if isinstance(value, np.ndarray | np.generic) and not np.ma.is_masked(value):
            real = value.ndim == 0 and value.dtype.kind in "biuf"
        else:
            real = hasattr(value, "__float__") and not getattr(value, "shape", ()) and value is not np.ma.masked
        try:
            number = float(value) if real else None
        except OverflowError:
            raise BadValue(value, self.expected, self.remedy) from None
        except (TypeError, ValueError):
            number = None
        if number is None:
            raise BadValue(value, self.expected if self.bounded else "a number", "give a number")
        if not math.isfinite(number):
            expected = self.expected if self.bounded else "a finite number"
            raise BadValue(value, expected, "NaN and infinity are never encoded: mend their source")
        if not self.integer:
            return number
        if int(value) != value:
            raise BadValue(value, self.expected, "round it first")
        return int(value)


def check_scale(scale: object, what: str) -> Scale:
    if not isinstance(scale, str) or scale not in ("linear", "log"):
        raise SpecError(f'{what} scale = {show(scale)}: expected "linear" or "log"')
    return "log" if scale == "log" else "linear"


def signed_log(values: Any) -> Any:
    """sign(x) * log(1 + |x|), in float64."""
    values = np.asarray(values, np.float64)
    return np.copysign(np.log1p(np.abs(values)), values)


def decimal_place(error: Array | float) -> tuple[Array, Array]:
    """The finest decimal place that an error of this size leaves certain, as two exact powers of ten: their ratio."""
    places = np.floor(-np.log10(2 * error)).clip(-22, 22)
    return 10.0 ** np.maximum(places, 0), 10.0 ** np.maximum(-places, 0)


def shortened(values: Array, place: tuple[Array, Array]) -> Array:
    """Values rounded to a `decimal_place`."""
    up, down = place
    short: Array = np.rint(values * up / down) * down / up
    return short


def settled(guesses: Array, reach: Array, side_of: Callable[[Array, Array], Array]) -> Array:
    """Values within `reach` of these that encode to the very bits that are stored, found by bisection.

    `side_of(values, rows)` gives a number for each value of those rows: 0 if it does, and above 0 if it is too large.
    """
    largest, found, rows = np.finfo(np.float64).max, guesses.copy(), np.arange(len(guesses))
    with np.errstate(over="ignore"):
        lows, highs = np.maximum(guesses - reach, -largest), np.minimum(guesses + reach, largest)
    for _ in range(64):
        sides = side_of(guesses, rows)
        if not np.count_nonzero(sides):
            break
        lows, highs = np.where(sides < 0, guesses, lows), np.where(sides > 0, guesses, highs)
        found[rows] = guesses = np.where(sides == 0, guesses, lows + (highs - lows) / 2)
        is_open = (sides != 0).reshape(len(rows), -1).any(1)
        guesses, lows, highs, rows = guesses[is_open], lows[is_open], highs[is_open], rows[is_open]
    return found


def number_rule(
    what: str,
    dtype: DType,
    low: float,
    high: float,
    *,
    integer: bool = False,
    normalize: bool = False,
    clip: bool = False,
    scale: Scale = "linear",
) -> NumberRule:
    """The rule of the declaration `what` in `dtype`. Raises `SpecError` where the dtype cannot hold it."""
    log = scale == "log"
    if dtype.kind != "f" and (normalize or log or not integer):
        raise SpecError(
            f"{what} is not exact in {dtype} (declare it integer=True without normalize or scale, or use a float dtype)"
        )
    declared, has_low, has_high = (low, high), low != -math.inf, high != math.inf
    least, most = _limits(what, dtype, low, high, integer, normalize, log)
    low, high = max(low, least), min(high, most)
    if integer:
        accept_low, accept_high = low, high
    else:
        low, high = float(low), float(high)
        span = high - low if normalize else None
        accept_low, accept_high = -_accepted_up_to(-low, dtype, span), _accepted_up_to(high, dtype, span)
    if clip:
        largest = float(np.finfo(np.float64).max)
        accept_low, accept_high = -largest if has_low else accept_low, largest if has_high else accept_high

    expected = f"{'a whole number' if integer else 'a number'} in {low:.15g}..{high:.15g}"
    if integer:
        expected = f"a whole number in {low}..{high}"
    if not (has_low and has_high):
        expected += f", as far as {dtype} {'is exact' if integer else 'goes'}"
    remedies = [f"widen the bounds of {what}", "declare clip=True"] if has_low or has_high else []
    remedies += [] if has_low and has_high else ["scale the value", "use a wider dtype"]
    remedy = ", or ".join(remedies)
    switches = integer, normalize, clip, log
    rule = NumberRule(dtype, low, high, accept_low, accept_high, *switches, declared, expected, remedy)
    if normalize and not rule.span:
        raise SpecError(f"{what} bounds = {low}..{high}: a log scale cannot tell them apart (leave scale out)")
    return rule


def exact_integers(dtype: DType) -> tuple[int, int]:
    """The widest range in which `dtype` holds every integer."""
    if dtype.kind == "f":
        return -(2 ** (np.finfo(dtype).nmant + 1)), 2 ** (np.finfo(dtype).nmant + 1)
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def _limits(
    what: str, dtype: DType, low: float, high: float, integer: bool, normalize: bool, log: bool
) -> tuple[float, float]:
    """The least and the greatest value that can be stored. Declared bounds must lie within them."""
    # Only 0..1, or a logarithm, reaches the dtype of such a feature; its arithmetic is done in float64.
    holder = np.dtype(np.float64) if normalize or log else dtype
    largest = 0.0 if integer else float(np.finfo(holder).max)
    least, most = exact_integers(holder) if integer else (-largest, largest)
    slack = 0 if integer else _rounds_up_to(most, holder) - most
    if any(math.isfinite(bound) and not least - slack <= bound <= most + slack for bound in (low, high)):
        raise SpecError(
            f"{what} bounds = {low}..{high}: {holder} holds {'every integer of ' if integer else ''}"
            f"{least}..{most} only (narrow the bounds, declare normalize=True, or use a wider dtype)"
        )
    if normalize and integer and not log and high - low > exact_integers(dtype)[1]:
        raise SpecError(
            f"{what} bounds = {low}..{high}: {dtype} cannot keep that many integers apart within 0..1 "
            "(drop integer=True, or use a wider dtype)"
        )
    return least, most


def _accepted_up_to(bound: float, dtype: DType, span: float | None) -> float:
    """The greatest value that counts as an upper bound. `span` is the range of a normalised feature."""
    edge = _rounds_up_to(bound, dtype)
    if span is None or edge == bound:
        return edge
    # A narrow range far from zero is stored much more finely than the dtype holds its bounds. So only what
    # storing would round away may pass, and the bound as a game of this dtype holds it, if that is close.
    rounded = float(dtype.type(bound))
    near = rounded if rounded - bound <= span / 1024 else bound
    return min(edge, max(near, bound + span * float(np.finfo(dtype).eps) / 2))


def _rounds_up_to(bound: float, dtype: DType) -> float:
    """The greatest float64 that is no more than `bound` once both are rounded to `dtype`."""
    if dtype == np.float64:
        return bound
    with np.errstate(over="ignore"):
        rounded = dtype.type(bound)
        if np.isinf(rounded):
            return bound
        above = np.nextafter(rounded, dtype.type(np.inf))
        neighbour = np.nextafter(rounded, dtype.type(0)) if np.isinf(above) else above
        halfway = float(rounded) + abs(float(neighbour) - float(rounded)) / 2
        return halfway if dtype.type(halfway) <= rounded else math.nextafter(halfway, -math.inf)
