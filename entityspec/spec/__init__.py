"""Declarations: features, entities, actions and the spec that holds them."""

from entityspec.spec.actions import Choice, ChoiceAction, Continuous, ContinuousAction, Select, SelectAction
from entityspec.spec.categories import Codes
from entityspec.spec.entity import Entity
from entityspec.spec.features import Angle, Categorical, Flag, Grid, Ref, Scalar, Tags, Vector
from entityspec.spec.spec import Spec

__all__ = [
    "Angle",
    "Categorical",
    "Choice",
    "ChoiceAction",
    "Codes",
    "Continuous",
    "ContinuousAction",
    "Entity",
    "Flag",
    "Grid",
    "Ref",
    "Scalar",
    "Select",
    "SelectAction",
    "Spec",
    "Tags",
    "Vector",
]
