"""The kinds of action. `base.py` has their interface."""

from entityspec.spec.actions.choice import Choice, ChoiceAction
from entityspec.spec.actions.continuous import Continuous, ContinuousAction
from entityspec.spec.actions.select import Select, SelectAction

ACTION_KINDS = (Choice, Select, Continuous)

__all__ = ["ACTION_KINDS", "Choice", "ChoiceAction", "Continuous", "ContinuousAction", "Select", "SelectAction"]
