"""The kinds of feature that an entity, or the global state, can have. `base.py` has their interface."""

from entityspec.spec.features.angle import Angle
from entityspec.spec.features.categorical import Categorical
from entityspec.spec.features.grid import Grid
from entityspec.spec.features.numbers import Flag, Scalar, Vector
from entityspec.spec.features.ref import Ref
from entityspec.spec.features.tags import Tags

FEATURE_KINDS = (Scalar, Vector, Angle, Flag, Categorical, Tags, Grid, Ref)

__all__ = ["FEATURE_KINDS", "Angle", "Categorical", "Flag", "Grid", "Ref", "Scalar", "Tags", "Vector"]
