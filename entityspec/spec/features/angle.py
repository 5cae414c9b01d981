"""`Angle`: a direction, stored as its cosine and sine, so that it has no seam."""

import math
import numbers
from typing import ClassVar

import numpy as np
from attrs import frozen

from entityspec.errors import SpecError, show
from entityspec.spec.arrays import Array, Arrays, Shape, is_numeric
from entityspec.spec.categories import Column
from entityspec.spec.checks import BadValue
from entityspec.spec.features.base import (
    NO_DEFAULT,
    NOT_ENCODED,
    Converter,
    Feature,
    Place,
    Recipe,
    Renamed,
    Slot,
    TableColumn,
    struct_code,
)
from entityspec.spec.features.numbers import NumberSlot
from entityspec.spec.numbers import decimal_place, number_rule, settled, shortened

_PERIODS = 1e-300, 1e300  # within which a turn can be rescaled with no overflow


@frozen(init=False, repr=False)
class Angle(Feature):
    """Any finite number, of which a whole turn is `period`. It is stored in two columns: its cosine and its sine.

    Decoding gives a number from 0 up to `period`.

    >>> encoder = Spec({"ship": Entity(Angle("heading", period=360))}).compile()
    >>> observation = encoder.encode({"ship": [(-90,)]})
    >>> encoder.columns("ship"), encoder.decode(observation)["ship"]["heading"].tolist()
    (('cos(heading)', 'sin(heading)'), [270.0])
    """

    period: float
    shape: ClassVar[Shape] = ()
    width: ClassVar[int] = 2

    def __init__(
        self, name: str = "", period: float = math.tau, *, optional: bool = False, default: object = NO_DEFAULT
    ) -> None:
        if isinstance(period, bool) or not isinstance(period, numbers.Real) or not _PERIODS[0] < period < _PERIODS[1]:
            raise SpecError(f"{self.title(name)} period = {show(period)}: expected a positive number, such as 360")
        self._declare(name, optional, default, float(period))

    def lay_out(self, place: Place) -> Slot:
        if place.dtype.kind != "f":
            raise SpecError(f"{self.title()} is not exact in {place.dtype} (use a float dtype, or a Categorical)")
        return AngleSlot(self, place)


class AngleSlot(Slot):
    def __init__(self, feature: Angle, place: Place) -> None:
        super().__init__(feature, place)
        self.period, self.dtype, self._radians = feature.period, place.dtype, math.tau / feature.period
        self.rule = number_rule(feature.title(), np.dtype(np.float64), -math.inf, math.inf)
        self._precision = float(np.finfo(self.dtype).eps)
        self._place = decimal_place((self._precision / 2 + 4e-15) / self._radians)

    def check(self, value: object) -> float:
        return self.rule.check(value)

    def plain(self, value: object) -> object:
        return self.check(value)

    def column_of(self, checked: list[object]) -> Column:
        return np.array(checked, np.float64)

    def write(self, column: Column, arrays: Arrays) -> bool:
        if type(column) is not np.ndarray or column.ndim != 1 or not is_numeric(column):
            return False
        if np.count_nonzero(np.isfinite(column)) < len(column):
            return False
        self._store(column, arrays[self.key][self.where])
        return True

    def _store(self, angles: Array, out: Array) -> Array:
        # Whole turns come off first, which is exact, so that 0 and 360 are stored alike.
        radians = np.fmod(angles, self.period, dtype=np.float64)
        radians += self.period * (radians < 0)
        radians *= self._radians * (radians < self.period)  # a tiny negative angle has just become a whole turn
        out[:, 0], out[:, 1] = np.cos(radians), np.sin(radians)
        return out

    def recipe(self) -> Recipe:
        source = np if self.dtype == np.float64 else math  # the two may differ in float64's last bit
        radians = f"(${{value}}_radians := $value % {self.period!r} % {self.period!r} * {self._radians!r})"
        code = struct_code(self.dtype)
        pieces: list[tuple[str, str | None]] = [(code, f"$cos({radians})"), (code, "$sin(${value}_radians)")]
        return Recipe(pieces, {"cos": source.cos, "sin": source.sin}, reals=["$value"])

    def is_sound(self, arrays: Arrays) -> bool:
        stored = arrays[self.key][self.where].astype(np.float64)
        is_on_circle = np.abs(np.hypot(*stored.T) - 1) <= 4 * self._precision
        return bool(is_on_circle.all() and np.abs(stored).max(initial=0) <= 1)

    def read(self, arrays: Arrays) -> Array | None:
        if not self.is_sound(arrays):
            return None
        stored = arrays[self.key][self.where]
        cosines, sines = stored.astype(np.float64).T

        def side_of(angles: Array, rows: Array) -> Array:
            found, cos, sin = self._store(angles, np.empty((len(rows), 2), self.dtype)), cosines[rows], sines[rows]
            sides: Array = np.sign(found[:, 1] - sin) * np.copysign(1, cos) - np.sign(found[:, 0] - cos) * np.copysign(
                1, sin
            )
            return sides

        angles = np.arctan2(sines, cosines) / self._radians % self.period
        error = self._precision * np.abs(cosines * sines) + float(np.finfo(self.dtype).smallest_subnormal)
        reach = 2 * error / self._radians + 8 * np.spacing(angles)
        # 30 degrees must come back as 30, and not as nearly 30.
        short = shortened(angles, self._place)
        np.copyto(angles, short, where=side_of(short, np.arange(len(short))) == 0)
        return settled(angles, reach, side_of) % self.period % self.period

    def fault(self, arrays: Arrays) -> BadValue:
        return BadValue(arrays[self.key][self.where][0].tolist(), "a cosine and a sine", NOT_ENCODED)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        return rng.random(count) * self.period

    def set_bounds(self, low: Arrays, high: Arrays) -> None:
        low[self.key][self.where] = -1

    def converter(self, old: Slot, renamed: Renamed) -> Converter:
        """Another period is another unit for the same direction. A plain number is taken to be in this unit."""
        if isinstance(old, AngleSlot):
            return np.asarray if old.period == self.period else lambda column: column / old.period * self.period
        if not isinstance(old, NumberSlot) or old.shape:
            raise self.cannot_convert(old)
        return np.asarray

    def manifest(self) -> dict[str, object]:
        return {"kind": "angle", "period": self.period, "radians": self._radians, "tolerance": 2 * self._precision}

    def edge_values(self) -> list[object]:
        return [turns * self.period for turns in (0, 1, -0.25, 1000.4)]

    def describe(self) -> str:
        return f"angle in 0..{self.period:g}, stored as cosine and sine"

    def column_names(self) -> list[str]:
        return [f"cos({self.name})", f"sin({self.name})"]

    def table_columns(self) -> list[TableColumn]:
        return [TableColumn(self.name, low=0, high=self.period)]
