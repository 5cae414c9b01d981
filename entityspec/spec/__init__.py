"""Declarations: features, entities, actions and the spec that holds them."""

from entityspec.spec.actions import Choice, Continuous, Select
from entityspec.spec.entity import Entity
from entityspec.spec.features import Categorical, Flag, Scalar, Vector
from entityspec.spec.spec import Spec

__all__ = ["Categorical", "Choice", "Continuous", "Entity", "Flag", "Scalar", "Select", "Spec", "Vector"]
