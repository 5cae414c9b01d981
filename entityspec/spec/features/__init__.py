"""The kinds of feature that an entity, or the global state, can have. `base.py` has their interface."""

from entityspec.spec.features.categorical import Categorical
from entityspec.spec.features.numbers import Flag, Scalar, Vector

FEATURE_KINDS = (Scalar, Vector, Flag, Categorical)

__all__ = ["FEATURE_KINDS", "Categorical", "Flag", "Scalar", "Vector"]
