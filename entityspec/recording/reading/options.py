"""The options of sampling, and the checks of its arguments."""

from collections.abc import Sequence
from numbers import Real

import numpy as np
from attrs import define
from numpy.typing import ArrayLike

from entityspec.errors import RecordingError, show
from entityspec.recording.reading.catalog import Positions
from entityspec.spec.arrays import Shape


@define
class SampleOptions:
    """What to make of each drawn step."""

    padded: bool = False
    n_step: int = 1
    gamma: float = 1.0
    offsets: Positions | None = None

    def stack_shape(self, count: int) -> Shape:
        """The leading axes of the observations of `count` transitions."""
        return (count,) if self.offsets is None else (count, len(self.offsets))


def checked_options(padded: bool, n_step: int, gamma: float, offsets: Sequence[int] | None) -> SampleOptions:
    require_positive("n_step", n_step)
    if not (type(gamma) is float or isinstance(gamma, Real)) or not 0 <= gamma <= 1:
        raise RecordingError(f"gamma = {show(gamma)}: expected a number from 0 to 1")
    return SampleOptions(padded, n_step, gamma, None if offsets is None else as_integers("offsets", offsets))


def as_integers(name: str, given: ArrayLike) -> Positions:
    array = np.asarray(given)
    if array.ndim != 1 or array.dtype.kind not in "iu" or not array.size:
        raise RecordingError(f"{name} = {show(given)}: expected a list of one or more integers")
    return array.astype(np.int64)


def require_positive(name: str, number: object) -> None:
    if not isinstance(number, (int, np.integer)) or number < 1:
        raise RecordingError(f"{name} = {show(number)}: expected a positive integer")
